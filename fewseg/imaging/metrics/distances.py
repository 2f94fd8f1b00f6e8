"""The surfaces of all the classes of a label map, and the distances from one map's surfaces to another's."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

_CACHED = 1 << 18  # voxels that stay in the processor's cache
_NEARBY = 2500  # about how many offsets are tried around a voxel before a tree is asked
# What each step costs, counted in looks at one neighbour of one voxel.
_PER_QUERY, _PER_TREE_POINT, _PER_TRANSFORMED_VOXEL, _PER_CALL = 500, 60, 25, 2000
_PAIRS = 2_000_000  # up to this many, comparing every pair is quicker than loading a tree


@dataclass(frozen=True)
class Surfaces:
    """`image` has the class of each voxel that shares a face with another class, and 0 elsewhere."""

    image: np.ndarray
    places: np.ndarray
    """The flat indices of those voxels, class by class."""
    starts: np.ndarray
    """Where each class starts in `places`."""

    def of(self, index: int) -> slice:
        return slice(self.starts[index], self.starts[index + 1])


@lru_cache(64)
def _neighbours(spacing: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Every offset within some radius, nearest first, and its length."""
    radius = min((_NEARBY * np.prod(spacing)) ** (1 / len(spacing)) / 2, 12 * min(spacing))
    reach = (radius / np.array(spacing)).astype(int)
    offsets = np.indices(2 * reach + 1).reshape(len(spacing), -1).T - reach
    lengths = np.linalg.norm(offsets * spacing, axis=1)
    order = np.argsort(lengths, kind="stable")[: np.count_nonzero(lengths < radius)]
    return offsets[order], lengths[order]


def padded(labels: np.ndarray, spacing: tuple[float, ...]) -> np.ndarray:
    """With a margin of background, so that a look at any neighbour of a voxel is one addition to its flat index."""
    margin = _neighbours(spacing)[0].max(axis=0) + 1
    whole = np.zeros(labels.shape + 2 * margin, np.uint8)
    whole[*map(slice, margin, -margin)] = labels
    return whole


def surfaces(labels: np.ndarray) -> Surfaces:
    """Of `padded` class indices."""
    flat, image, found = labels.reshape(-1), np.zeros(labels.size, np.uint8), [np.empty(0, np.intp)]
    for start in range(labels.strides[0], flat.size - labels.strides[0], _CACHED):
        stop = min(start + _CACHED, flat.size - labels.strides[0])
        part = flat[start:stop]
        if not part.max():
            continue
        exposed = np.zeros(len(part), bool)
        for step in (*labels.strides, *(-stride for stride in labels.strides)):
            exposed |= part != flat[start + step : stop + step]
        np.multiply(part, exposed.view(np.uint8), out=image[start:stop])
        found.append(start + np.flatnonzero(image[start:stop] > 0))
    places = np.concatenate(found)
    classes = image[places]
    starts = np.append(0, np.bincount(classes, minlength=256).cumsum())
    return Surfaces(image.reshape(labels.shape), places[np.argsort(classes, kind="stable")], starts)


def _far(sources: np.ndarray, goals: np.ndarray, shape: tuple[int, ...], spacing: tuple[float, ...]) -> np.ndarray:
    """From each of the flat indices `sources` to the nearest of `goals`, however far."""
    start, goal = (np.column_stack(np.unravel_index(places, shape)) for places in (sources, goals))
    if len(start) * len(goal) <= _PAIRS:
        squares = sum(np.subtract.outer(a * mm, b * mm) ** 2 for a, b, mm in zip(start.T, goal.T, spacing, strict=True))
        return np.sqrt(np.min(squares, axis=1))
    low, high = np.minimum(start.min(axis=0), goal.min(axis=0)), np.maximum(start.max(axis=0), goal.max(axis=0))
    if len(start) * _PER_QUERY > np.prod(high - low + 1) * _PER_TRANSFORMED_VOXEL:
        from scipy.ndimage import distance_transform_edt

        outside = np.ones(high - low + 1, bool)
        outside[*(goal - low).T] = False
        nearest = distance_transform_edt(outside, spacing, return_distances=False, return_indices=True)
        return np.linalg.norm((nearest[:, *(start - low).T].T + low - start) * spacing, axis=1)
    from scipy.spatial import cKDTree

    return cKDTree(goal * spacing, leafsize=32, balanced_tree=False, compact_nodes=False).query(start * spacing)[0]


def distances(start: Surfaces, goal: Surfaces, spacing: tuple[float, ...]) -> np.ndarray:
    """For each of `start.places`, how far the surface of its class is in `goal`; infinite if there is none.

    Most voxels of a fair prediction lie next to the true surface. So their neighbours are looked at, nearest first
    and for all classes at once, for as long as that settles voxels faster than a tree would.
    """
    result, image = np.full(len(start.places), np.inf), goal.image.reshape(-1)
    sizes = np.diff(goal.starts)
    classes = start.image.reshape(-1)[start.places]
    rows = np.flatnonzero(sizes[classes])
    places, classes = start.places[rows], classes[rows]
    offsets, lengths = _neighbours(spacing)
    steps, tried = offsets @ goal.image.strides, 0
    credit = _PER_TREE_POINT * len(goal.places) + _PER_QUERY * len(rows) // 8
    while len(rows) and tried < len(steps) and credit > 0:
        batch = slice(tried, tried + max(1, min(tried // 2, _CACHED // len(rows))))
        hits = image.take(steps[batch, None] + places) == classes
        left = ~hits.any(axis=0)
        settled = np.flatnonzero(~left)
        result[rows[settled]] = lengths[batch][hits[:, settled].argmax(axis=0)]
        credit += _PER_QUERY * len(settled) // 8 - hits.size - _PER_CALL
        rows, places, classes, tried = rows[left], places[left], classes[left], batch.stop
    for index in np.unique(classes).tolist():
        part = slice(np.searchsorted(classes, index), np.searchsorted(classes, index, "right"))
        result[rows[part]] = _far(places[part], goal.places[goal.of(index)], goal.image.shape, spacing)
    return result
