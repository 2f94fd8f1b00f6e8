"""Overlap and surface distance per class and case; docs/metrics.md defines them."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Literal, TypedDict, cast

import numpy as np

from fewseg.imaging.classes import IGNORE, ClassTable, runs
from fewseg.imaging.geometry import bounding_box
from fewseg.imaging.metrics.distances import distances, padded, surfaces
from fewseg.imaging.naming import counted, some

METRICS = ("dice", "hd95", "asd", "iou", "recall", "accuracy")
ROUNDING = 1 + 1e-5  # headers keep a spacing in single precision, so two steps of 1 mm may come to 2.0000002
MARKED_DICE = (
    "The truth is only partly labelled. Marked Dice counts just its marked voxels: it is not a scan's Dice, and may "
    "be far higher."
)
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
    undrawn: list[str]
    """The values of the classes that were not drawn in its truth, and so have no scores."""


class SetScores(TypedDict):
    """Cases whose truths are all whole, or all partial."""

    partial: bool
    """Whether the truths are partial. Only their marked voxels then count: no Dice is a scan's, and no distance is
    given."""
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


class Scores(SetScores):
    """A set of label maps against the ground truth."""

    partly_labelled: SetScores | None
    """Where some truths are whole and others partial, the others. They are in none of the figures above."""


@dataclass(frozen=True)
class CaseScore:
    unit: Unit
    classes: tuple[ClassScores, ...]
    """Of classes 1, 2, ..."""
    surface_dice: tuple[float | None, ...] = ()
    """Likewise, if a tolerance was given."""
    partial: bool = False
    """Whether some voxels of the truth are not labelled."""
    undrawn: tuple[int, ...] = ()


def _sizes(prediction: np.ndarray, truth: np.ndarray) -> list[list[int]]:
    """For each class, how many voxels it has in the prediction, in the truth and in both."""
    sizes = np.zeros((3, 256))
    for start in range(0, truth.size, _SLAB):
        found, true = (labels.reshape(-1)[start : start + _SLAB] for labels in (prediction, truth))
        sizes += [np.bincount(*runs(part), 256) for part in (found, true, true * (found == true).view(np.uint8))]
    return sizes.T.astype(int).tolist()


def _score_class(sizes: Sequence[int], voxels: int, hd95: float | None, asd: float | None) -> ClassScores:
    predicted, present, both = sizes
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


def without_classes(labels: np.ndarray, undrawn: Collection[int]) -> np.ndarray:
    """With background for the classes that the truth says nothing of."""
    return labels * np.isin(labels, list(undrawn), invert=True) if undrawn else labels


def score_case(
    prediction: np.ndarray,
    truth: np.ndarray,
    spacing: Sequence[float] | None,
    classes: int,
    tolerance: float | None = None,
    undrawn: Collection[int] = (),
) -> CaseScore:
    """Score class indices below `classes`, but for the `undrawn`.

    Voxels where `truth` is IGNORE are left out. It then does not show where a class ends, and gives no distances.
    """
    if prediction.shape != truth.shape:
        raise ValueError(f"prediction is {prediction.shape} and truth {truth.shape}")
    steps = np.ones(truth.ndim) if spacing is None else np.array(spacing, float)
    if truth.size > 1:  # A lone slice is scored in 2D: in 3D every voxel of it would be surface.
        steps, prediction, truth = steps[np.array(truth.shape) > 1], prediction.squeeze(), truth.squeeze()
    penalty = float(np.linalg.norm(steps * truth.shape))
    prediction, truth = prediction.astype(np.uint8, copy=False), truth.astype(np.uint8, copy=False)
    unit: Unit = "voxels" if spacing is None else "mm"
    prediction, truth = without_classes(prediction, undrawn), without_classes(truth, undrawn)
    if truth.max() == IGNORE:
        known = truth != IGNORE
        sizes = _sizes(prediction[known], marked := truth[known])
        overlaps = tuple(_score_class(sizes[index], marked.size, None, None) for index in range(1, classes))
        return CaseScore(unit, overlaps, (None,) * len(overlaps), True, tuple(undrawn))
    voxels = truth.size
    boxes = zip(bounding_box(prediction), bounding_box(truth), strict=True)
    box, mm = tuple(slice(min(a.start, b.start), max(a.stop, b.stop)) for a, b in boxes), tuple(steps.tolist())
    prediction, truth = padded(prediction[box], mm), padded(truth[box], mm)
    sizes = _sizes(prediction, truth)
    ours, theirs = surfaces(prediction), surfaces(truth)
    outward, inward = distances(ours, theirs, mm), distances(theirs, ours, mm)
    scores, surface_dice = [], []
    for index in range(1, classes):
        predicted, present, _ = sizes[index]
        # To a surface that does not exist, they are infinite.
        apart = np.append(outward[ours.of(index)], inward[theirs.of(index)])
        hd95 = asd = penalty
        if predicted and present:
            hd95, asd = float(np.percentile(apart, 95)), float(outward[ours.of(index)].mean())
        scores.append(_score_class(sizes[index], voxels, hd95, asd))
        if tolerance is not None:
            surface_dice.append(float(np.mean(apart <= tolerance * ROUNDING)) if len(apart) else None)
    return CaseScore(unit, tuple(scores), tuple(surface_dice), undrawn=tuple(undrawn))


def _means(rows: Sequence[Mapping[str, Any]]) -> Metrics:
    columns = {metric: [row[metric] for row in rows if row[metric] is not None] for metric in METRICS}
    return cast(Metrics, {metric: fmean(values) if values else None for metric, values in columns.items()})


def _overlaps(scores: ClassScores) -> ClassScores:
    return {**scores, "hd95": None, "asd": None}


def summarise(scores: Iterable[tuple[str, str, CaseScore]], classes: ClassTable) -> Scores:
    """The report for (case, patient, score) triples: each class averaged over cases, then the classes."""
    scores = list(scores)
    whole, partial = ([row for row in scores if row[2].partial == kind] for kind in (False, True))
    apart = _summary(partial, classes) if whole and partial else None
    return {**_summary(whole or partial, classes), "partly_labelled": apart}


def case_scores(scores: Scores) -> list[tuple[str, str, CaseScore]]:
    """What `summarise` was given, but for surface Dice."""
    rows = []
    for part in filter(None, (scores, scores["partly_labelled"])):
        for case in part["cases"]:
            undrawn = tuple(index for index, value in enumerate(case["classes"], 1) if value in case["undrawn"])
            score = CaseScore(case["unit"], tuple(case["classes"].values()), (), part["partial"], undrawn)
            rows.append((case["case"], case["patient"], score))
    return rows


def dice_name(partial: bool) -> str:
    return "marked Dice" if partial else "Dice"


def undrawn_note(scores: Mapping[str, Any]) -> list[str]:
    """A sentence, if any class was left out of some cases. Releases before 0.3.0 stored no `undrawn`."""
    counts = Counter(value for case in scores["cases"] for value in case.get("undrawn", ()))
    each = [f"{scores['classes'][value]['name']} in {counted(count, 'case')}" for value, count in counts.items()]
    return [f"Left out, as it was not drawn: {some(each)}."] if each else []


def _summary(scores: list[tuple[str, str, CaseScore]], classes: ClassTable) -> SetScores:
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
            "undrawn": [keys[index - 1] for index in score.undrawn],
        }
        for case, patient, score in scores
    ]
    return {
        "partial": any(score.partial for *_, score in scores),
        "mean": _means(list(per_class.values())),
        "missed": sum(row["missed"] for row in per_class.values()),
        "spurious": sum(row["spurious"] for row in per_class.values()),
        "unit": unit,
        "classes": per_class,
        "cases": cases,
    }
