"""What label maps show about their classes: which are one piece, and which belong to one side of the body."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import ndimage

from fewseg.imaging.classes import IGNORE
from fewseg.imaging.geometry import bounding_box

Boxes = dict[int, np.ndarray | None]

_TOUCHING = np.ones((3, 3, 3), bool)


def class_boxes(labels: np.ndarray) -> dict[int, tuple[slice, ...]]:
    found = enumerate(ndimage.find_objects(labels, IGNORE - 1) if labels.size else (), start=1)
    return {index: box for index, box in found if box is not None}


def connected_pieces(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The connected pieces of `mask`, numbered from 1, and the size of each."""
    pieces, _ = ndimage.label(mask, _TOUCHING)
    return pieces, np.bincount(pieces[mask])[1:]


def lone_pieces(labels: np.ndarray) -> Boxes:
    """For each class present, its box as (2, 3) shares of the scan; None unless it is one piece but for specks."""
    around = bounding_box(labels)
    drawn, corner = labels[around], [part.start for part in around]
    found: Boxes = {}
    for index, box in class_boxes(drawn).items():
        sizes = connected_pieces(drawn[box] == index)[1]
        ends = np.array([[part.start for part in box], [part.stop for part in box]]) + corner
        found[index] = ends / labels.shape if sizes.max() >= 0.98 * sizes.sum() else None
    return found


def single_organs(cases: Sequence[tuple[str, Boxes]], flat: bool) -> tuple[int, ...]:
    """The classes that can be trusted to be one piece, given each case's patient and `lone_pieces`.

    A few scans may each hold one lesion by chance. So a class must also keep its place from patient to patient, as an
    organ does; or, if there is one patient, be too large for a lesion. `flat` scans have no depth to judge by.
    """

    def meet(a: np.ndarray | None, b: np.ndarray | None) -> bool:
        return a is not None and b is not None and bool((np.minimum(a[1], b[1]) > np.maximum(a[0], b[0])).all())

    def trusted(index: int) -> bool:
        boxes = [pieces[index] for _, pieces in cases if index in pieces]
        if any(box is None for box in boxes):
            return False
        pairs = [meet(a.get(index), b.get(index)) for (one, a), (other, b) in combinations(cases, 2) if one != other]
        return bool(np.mean(pairs) >= 0.5 if pairs else np.ptp(np.array(boxes), axis=1)[:, int(flat) :].max() >= 0.4)

    return tuple(filter(trusted, sorted({index for _, pieces in cases for index in pieces})))


@dataclass(frozen=True)
class _Outline:
    size: int
    centre: np.ndarray
    spread: np.ndarray
    exposed: float
    """The share of its in-plane rim that is background."""


def _outline(labels: np.ndarray, index: int) -> _Outline:
    mask = labels == index
    points = np.argwhere(mask)
    rim = ndimage.binary_dilation(mask, _TOUCHING[:1]) & ~mask
    return _Outline(len(points), points.mean(0), points.std(0) + 0.5, float((labels[rim] == 0).sum() / (rim.sum() + 1)))


def _mirror_each_other(a: _Outline, b: _Outline, axis: int, spacing: np.ndarray) -> bool:
    apart = np.abs(a.centre - b.centre) * spacing
    return bool(
        0.5 < a.size / b.size < 2
        and (np.abs(np.log(a.spread / b.spread)) < 0.45).all()
        and apart[axis] > 2 * max(np.delete(apart, axis).max(), a.spread[axis] * spacing[axis])
        and abs(a.exposed - b.exposed) < 0.35
    )


def _may_have_twin(image: np.ndarray, mask: np.ndarray, axis: int, upright: bool) -> bool:
    """Does the class lie on one side of the midline, with perhaps the like of it on the other?

    Twins can lie at different heights, as kidneys do. So the image is asked only if the midline is a guess.
    """
    mass = (image > image.mean()).sum(tuple(other for other in range(3) if other != axis)) + 1e-9
    positions = np.arange(len(mass))
    across = np.clip(np.rint(2 * np.average(positions, weights=mass) - positions).astype(int), 0, len(mass) - 1)
    if (mask & mask.take(across, axis)).sum() > 0.1 * mask.sum():
        return False
    if upright:
        return True
    around = ndimage.binary_dilation(mask, _TOUCHING[:1], iterations=3)
    here, there = image[around], image.take(across, axis)[around]
    return bool(here.std() > 0 and there.std() > 0 and np.corrcoef(here, there)[0, 1] > 0.55)


def sided(
    image: np.ndarray, labels: np.ndarray, spacing: tuple[float, ...], dims: int, upright: bool
) -> dict[int, bool]:
    """For each class present: could a flip make it look like something else?

    That is so for a left and a right hip, and for a left hip alone whose twin counts as background. In an
    `upright` scan the last axis runs from right to left; in any other, each of the last `dims` may.
    """
    axes = (2,) if upright else (0, 1, 2)[-dims:]
    strides = [max(1, side // 64) for side in labels.shape]
    coarse = tuple(slice(None, None, stride) for stride in strides)
    labels, step = np.ascontiguousarray(labels[coarse]), np.multiply(spacing, strides)
    image = np.clip(image[coarse], *np.percentile(image[coarse], [1, 99])).astype(np.float32)
    image = ndimage.gaussian_filter(image, (0, 1, 1))
    outlines = {index: _outline(labels, index) for index in class_boxes(labels)}
    verdict = {index: any(_may_have_twin(image, labels == index, axis, upright) for axis in axes) for index in outlines}
    for a, b in combinations(outlines, 2):
        if any(_mirror_each_other(outlines[a], outlines[b], axis, step) for axis in axes):
            verdict[a] = verdict[b] = True
    return verdict
