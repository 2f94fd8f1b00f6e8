"""Overlap and surface distance per class and case; docs/metrics.md defines them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Literal, TypedDict, cast

import numpy as np

from fewseg.imaging.classes import IGNORE, ClassTable, runs
from fewseg.imaging.metrics.distances import distances, padded, surfaces

METRICS = ("dice", "hd95", "asd", "iou", "recall", "accuracy")
ROUNDING = 1 + 1e-5  # headers keep a spacing in single precision, so two steps of 1 mm may come to 2.0000002
_SLAB = 1 << 18  # voxels that stay in the processor's cache

Unit = Literal["mm", "voxels"]


class Metrics(TypedDict):
    """Overlaps are in 0..1. A metric that is undefined, as for a class on neither side, is None."""

    dice: float | None
    hd95: float | None
    """The 95th percentile of the distances between the two surfaces."""
    asd: float | None
    """The mean distance from the predicted surface to the true one."""
    iou: float | None
    recall: float | None
    accuracy: float | None


class ClassScores(Metrics):
    missed: int
    """Cases that have the class, where none of it was predicted."""
    spurious: int
    """Cases that lack the class, where it was predicted."""


class ClassSummary(ClassScores):
    """One class, averaged over the cases."""

    name: str


class CaseSummary(TypedDict):
    case: str
    patient: str
    unit: Unit
    mean: Metrics
    """Over the case's classes."""
    classes: dict[str, ClassScores]
    """By label value."""


class Scores(TypedDict):
    """A set of label maps against the ground truth."""

    mean: Metrics
    """Each class averaged over the cases, then the classes."""
    missed: int
    """Summed over the classes."""
    spurious: int
    """Summed over the classes."""
    unit: Unit
    """Of `hd95` and `asd`."""
    classes: dict[str, ClassSummary]
    """By label value."""
    cases: list[CaseSummary]


@dataclass(frozen=True)
class CaseScore:
    unit: Unit
    classes: tuple[ClassScores, ...]
    """Of classes 1, 2, ..."""
    surface_dice: tuple[float | None, ...] = ()
    """Likewise, if a tolerance was given."""


def bounding_box(mask: np.ndarray) -> tuple[slice, ...]:
    """The smallest box around the non-zero voxels; it is empty if there are none."""
    box: list[slice] = []
    for axis in range(mask.ndim):
        others = tuple(other for other in range(mask.ndim) if other != axis)
        used = np.flatnonzero(mask[tuple(box)].max(others, initial=0))
        box.append(slice(int(used[0]), int(used[-1]) + 1) if len(used) else slice(0, 0))
    return tuple(box)


def _sizes(prediction: np.ndarray, truth: np.ndarray) -> list[list[int]]:
    """For each class, how many voxels it has in the prediction, in the truth and in both."""
    sizes = np.zeros((3, 256))
    for start in range(0, truth.size, _SLAB):
        found, true = (labels.reshape(-1)[start : start + _SLAB] for labels in (prediction, truth))
        sizes += [np.bincount(*runs(part), 256) for part in (found, true, true * (found == true).view(np.uint8))]
    return sizes.T.astype(int).tolist()


def _score_class(predicted: int, present: int, both: int, voxels: int, hd95: float, asd: float) -> ClassScores:
    if not predicted and not present:
        return {**_means([]), "missed": 0, "spurious": 0}
    return {
        "dice": 2 * both / (predicted + present),
        "hd95": hd95,
        "asd": asd,
        "iou": both / (predicted + present - both),
        "recall": both / present if present else None,
        "accuracy": 1 - (predicted + present - 2 * both) / voxels,
        "missed": int(not predicted),
        "spurious": int(not present),
    }


def score_case(
    prediction: np.ndarray,
    truth: np.ndarray,
    spacing: Sequence[float] | None,
    classes: int,
    tolerance: float | None = None,
) -> CaseScore:
    """Score class indices below `classes`, leaving out voxels where `truth` is IGNORE."""
    if prediction.shape != truth.shape:
        raise ValueError(f"prediction is {prediction.shape} and truth {truth.shape}")
    steps = np.ones(truth.ndim) if spacing is None else np.array(spacing, float)
    if truth.size > 1:  # A lone slice is scored in 2D: in 3D every voxel of it would be surface.
        steps, prediction, truth = steps[np.array(truth.shape) > 1], prediction.squeeze(), truth.squeeze()
    penalty = float(np.linalg.norm(steps * truth.shape))
    prediction, truth = prediction.astype(np.uint8, copy=False), truth.astype(np.uint8, copy=False)
    voxels = truth.size
    if truth.max() == IGNORE:
        known = truth != IGNORE
        prediction, truth, voxels = prediction * known, truth * known, int(np.count_nonzero(known))
    boxes = zip(bounding_box(prediction), bounding_box(truth), strict=True)
    box, mm = tuple(slice(min(a.start, b.start), max(a.stop, b.stop)) for a, b in boxes), tuple(steps.tolist())
    prediction, truth = padded(prediction[box], mm), padded(truth[box], mm)
    sizes = _sizes(prediction, truth)
    ours, theirs = surfaces(prediction), surfaces(truth)
    outward, inward = distances(ours, theirs, mm), distances(theirs, ours, mm)
    scores, surface_dice = [], []
    for index in range(1, classes):
        predicted, present, both = sizes[index]
        # To a surface that does not exist, they are infinite.
        apart = np.append(outward[ours.of(index)], inward[theirs.of(index)])
        hd95 = asd = penalty
        if predicted and present:
            hd95, asd = float(np.percentile(apart, 95)), float(outward[ours.of(index)].mean())
        scores.append(_score_class(predicted, present, both, voxels, hd95, asd))
        if tolerance is not None:
            surface_dice.append(float(np.mean(apart <= tolerance * ROUNDING)) if len(apart) else None)
    return CaseScore("voxels" if spacing is None else "mm", tuple(scores), tuple(surface_dice))


def _means(rows: Sequence[Mapping[str, Any]]) -> Metrics:
    columns = {metric: [row[metric] for row in rows if row[metric] is not None] for metric in METRICS}
    return cast(Metrics, {metric: fmean(values) if values else None for metric, values in columns.items()})


def _overlaps(scores: ClassScores) -> ClassScores:
    return {**scores, "hd95": None, "asd": None}


def summarise(scores: Iterable[tuple[str, str, CaseScore]], classes: ClassTable) -> Scores:
    """The report for (case, patient, score) triples: each class averaged over cases, then the classes."""
    scores = list(scores)
    unit: Unit = "mm" if any(score.unit == "mm" for *_, score in scores) else "voxels"
    keys = [str(value) for value in classes.values[1:]]
    per_class: dict[str, ClassSummary] = {}
    for index, key in enumerate(keys):
        # Voxels cannot be averaged with mm: in a mixed set, such a case keeps its distances to its own row.
        rows = [score.classes[index] if score.unit == unit else _overlaps(score.classes[index]) for *_, score in scores]
        per_class[key] = {
            "name": classes.names[index + 1],
            **_means(rows),
            "missed": sum(row["missed"] for row in rows),
            "spurious": sum(row["spurious"] for row in rows),
        }
    cases: list[CaseSummary] = [
        {
            "case": case,
            "patient": patient,
            "unit": score.unit,
            "mean": _means(score.classes),
            "classes": dict(zip(keys, score.classes, strict=True)),
        }
        for case, patient, score in scores
    ]
    return {
        "mean": _means(list(per_class.values())),
        "missed": sum(row["missed"] for row in per_class.values()),
        "spurious": sum(row["spurious"] for row in per_class.values()),
        "unit": unit,
        "classes": per_class,
        "cases": cases,
    }
