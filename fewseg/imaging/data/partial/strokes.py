"""Whether a label is strokes, and the values that fill it."""

import math
from typing import Literal

import numpy as np

from fewseg.imaging.classes import runs
from fewseg.imaging.data.partial.slices import others
from fewseg.imaging.geometry import bounding_box
from fewseg.imaging.io.labels import LabelMap

_WIDEST, _PENCIL = 12, 1.5  # voxels
_LONG = 10  # length over width; a disc has 5 by this measure
_REACH = 2  # voxels, to get past the blur of an edge
_SAMPLED = 50_000

Form = Literal["slices", "strokes", "thin", "solid"]


def counts_of(label: LabelMap) -> dict[int, int]:
    values, lengths = runs(label.array.ravel("K"))
    distinct, places = np.unique(values, return_inverse=True)
    return dict(zip(distinct.tolist(), np.bincount(places, lengths).astype(int).tolist(), strict=True))


def ground_of(label: LabelMap) -> int:
    """The value that the rest is drawn on."""
    if 0 in label.values:
        return 0
    counts = counts_of(label)
    return max(counts, key=counts.__getitem__)


def _joins(mask: np.ndarray) -> list[int]:
    """Along each axis, how many voxels have a next one."""
    views = (np.moveaxis(mask, axis, 0) for axis in range(3))
    return [int(np.count_nonzero(view[1:] & view[:-1])) for view in views]


def drawn_across(marked: np.ndarray) -> int:
    """The axis along which strokes go on least."""
    return int(np.argmin(_joins(marked)))


def _fills_slices(marked: np.ndarray, box: tuple[slice, ...], voxels: int) -> bool:
    if np.count_nonzero(np.equal(marked[box].shape, marked.shape)) < 2:
        return False
    full = [np.count_nonzero(marked.all(others(axis))) for axis in range(3)]
    return voxels == marked.size - math.prod(np.subtract(marked.shape, full).tolist())


def form_of(marked: np.ndarray) -> Form:
    """Of a mask in canonical order. Unlike "strokes", what is "thin" forms rings or goes on from slice to slice."""
    from scipy import ndimage

    if not marked.any():
        return "solid"
    mask = marked[box := bounding_box(marked)]
    voxels = int(np.count_nonzero(mask))
    if len(marked) > 1 and _fills_slices(marked, box, voxels):
        return "slices"
    joins = _joins(mask)
    axis = int(np.argmin(joins))
    rim = 2 * (2 * voxels - sum(joins) + joins[axis])
    if (width := 2 * voxels / rim) > _WIDEST or rim / 2 < _LONG * width:
        return "solid"
    planes = np.moveaxis(mask, axis, 0)
    some = [plane for plane in planes if plane.any()]
    some = some[:: math.ceil(len(some) / 16)]
    pieces = sum(ndimage.label(plane, np.ones((3, 3)))[1] for plane in some)
    if sum(map(np.count_nonzero, some)) / width / pieces < _LONG * width:
        return "solid"
    rings = sum(ndimage.label(np.pad(~plane, 1, constant_values=True))[1] - 1 for plane in some)
    return "strokes" if width <= _PENCIL or (joins[axis] < voxels / 2 and rings < pieces / 2) else "thin"


def contrast(image: np.ndarray, label: LabelMap) -> float:
    """From 0 to 1: how steadily each value is brighter or darker than what lies beside it, in the best channel.

    A vessel stands out from its surroundings. A stroke lies inside its structure, and does not.
    """
    ground = ground_of(label)
    marked = label.array != ground
    points = np.argwhere(marked)
    points = points[:: math.ceil(len(points) / _SAMPLED)]
    owners = np.unique(label.array[tuple(points.T)], return_inverse=True)[1]
    signed, total = np.zeros((len(image), owners.max() + 1)), np.zeros(len(image))
    for step in _REACH * np.eye(3, dtype=int)[list(others(drawn_across(marked)))]:
        for beside in (np.clip(points + way * step, 0, np.subtract(marked.shape, 1)) for way in (-1, 1)):
            outside = ~marked[tuple(beside.T)]
            changes = (image[:, *points.T].astype(float) - image[:, *beside.T]) * outside
            signed += [np.bincount(owners, channel) for channel in changes]
            total += np.abs(changes).sum(1)
    return float((np.abs(signed).sum(1) / np.maximum(total, 1e-30)).max())
