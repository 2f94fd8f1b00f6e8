"""Overlap and surface distance per class and case; docs/metrics.md defines them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from fewseg.imaging.classes import IGNORE, ClassTable

METRICS = ("dice", "hd95", "asd", "iou", "recall", "accuracy")
_COUNTS = ("missed", "spurious")
# One tree query costs about as much as this many voxels of a distance transform.
_VOXELS_PER_QUERY = 20


@dataclass(frozen=True)
class CaseScore:
    unit: str
    classes: tuple[dict[str, Any], ...]
    """The metrics and counts of classes 1, 2, ...; a metric that is undefined is None."""


def bounding_box(mask: np.ndarray) -> tuple[slice, ...]:
    """The smallest box around the non-zero voxels; it is empty if there are none."""
    box: list[slice] = []
    for axis in range(mask.ndim):
        others = tuple(other for other in range(mask.ndim) if other != axis)
        used = np.flatnonzero(mask[tuple(box)].max(others, initial=0))
        box.append(slice(int(used[0]), int(used[-1]) + 1) if len(used) else slice(0, 0))
    return tuple(box)


def _border(mask: np.ndarray) -> np.ndarray:
    """The voxels of `mask` that share a face with the outside."""
    inner = mask.copy()
    for axis in range(mask.ndim):
        inside, whole = np.moveaxis(inner, axis, 0), np.moveaxis(mask, axis, 0)
        inside[1:] &= whole[:-1]
        inside[:-1] &= whole[1:]
        inside[[0, -1]] = False
    return mask ^ inner


def _distances(start: np.ndarray, goal: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """From each voxel of `start` to the nearest one of `goal`."""
    from scipy import ndimage, spatial

    def points(flat: np.ndarray) -> np.ndarray:
        return np.column_stack(np.unravel_index(flat, start.shape)) * spacing

    sources = np.flatnonzero(start)
    apart = ~goal.ravel()[sources]
    if np.count_nonzero(apart) * _VOXELS_PER_QUERY > start.size:
        nearest = ndimage.distance_transform_edt(~goal, spacing, return_distances=False, return_indices=True)
        return np.linalg.norm(nearest.reshape(start.ndim, -1)[:, sources].T * spacing - points(sources), axis=1)
    distances = np.zeros(len(sources))
    tree = spatial.cKDTree(points(np.flatnonzero(goal)), leafsize=32, balanced_tree=False)
    distances[apart] = tree.query(points(sources[apart]))[0]
    return distances


def _score_class(found: np.ndarray, true: np.ndarray, spacing: np.ndarray, voxels: int, penalty: float) -> dict:
    predicted, present, both = (int(np.count_nonzero(mask)) for mask in (found, true, found & true))
    counts = {"missed": int(present > 0 == predicted), "spurious": int(predicted > 0 == present)}
    if not predicted and not present:
        return dict.fromkeys(METRICS) | counts
    hd95 = asd = penalty
    if predicted and present:
        ours, theirs = _border(found), _border(true)
        outward = _distances(ours, theirs, spacing)
        hd95 = float(np.percentile(np.append(outward, _distances(theirs, ours, spacing)), 95))
        asd = float(outward.mean())
    return {
        "dice": 2 * both / (predicted + present),
        "hd95": hd95,
        "asd": asd,
        "iou": both / (predicted + present - both),
        "recall": both / present if present else None,
        "accuracy": 1 - (predicted + present - 2 * both) / voxels,
    } | counts


def score_case(prediction: np.ndarray, truth: np.ndarray, spacing: Sequence[float] | None, classes: int) -> CaseScore:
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
    box = bounding_box(prediction | truth)
    prediction, truth = np.ascontiguousarray(prediction[box]), np.ascontiguousarray(truth[box])
    scores = []
    for index in range(1, classes):
        found, true = prediction == index, truth == index
        box = bounding_box(found | true)
        scores.append(_score_class(found[box], true[box], steps, voxels, penalty))
    return CaseScore("voxels" if spacing is None else "mm", tuple(scores))


def _means(rows: Sequence[dict[str, Any]]) -> dict[str, float | None]:
    columns = {metric: [row[metric] for row in rows if row[metric] is not None] for metric in METRICS}
    return {metric: fmean(values) if values else None for metric, values in columns.items()}


def summarise(scores: Iterable[tuple[str, str, CaseScore]], classes: ClassTable) -> dict[str, Any]:
    """The report for (case, patient, score) triples: each class averaged over cases, then the classes."""
    scores = list(scores)
    unit = "mm" if any(score.unit == "mm" for *_, score in scores) else "voxels"
    keys = [str(value) for value in classes.values[1:]]
    per_class: dict[str, dict[str, Any]] = {}
    for index, key in enumerate(keys):
        # Voxels cannot be averaged with mm: in a mixed set, such a case keeps its distances to its own row.
        rows: list[dict[str, Any]]
        rows = [s.classes[index] | dict.fromkeys(() if s.unit == unit else ("hd95", "asd")) for *_, s in scores]
        counts = {count: sum(row[count] for row in rows) for count in _COUNTS}
        per_class[key] = {"name": classes.names[index + 1], **_means(rows), **counts}
    cases = [
        {
            "case": case,
            "patient": patient,
            "unit": score.unit,
            "mean": _means(score.classes),
            "classes": dict(zip(keys, score.classes, strict=True)),
        }
        for case, patient, score in scores
    ]
    totals = {count: sum(row[count] for row in per_class.values()) for count in _COUNTS}
    return {"mean": _means(list(per_class.values())), **totals, "unit": unit, "classes": per_class, "cases": cases}
