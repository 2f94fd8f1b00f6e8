"""Neighbourhood arithmetic on the last `ndim` axes of an array, and cutting an image into blocks."""

from collections.abc import Iterator
from itertools import product
from math import prod

import numpy as np

Window = tuple[slice, ...]

UNCLASSIFIED = -1


def pair(axis: int, lag: int = 1) -> tuple[tuple, tuple]:
    """Indices of the first and second pixel of every pair `lag` apart along the negative `axis`."""
    rest = (slice(None),) * (-axis - 1)
    return (..., slice(None, -lag), *rest), (..., slice(lag, None), *rest)


def box_sum(values: np.ndarray, ndim: int) -> np.ndarray:
    """The sum over each pixel and its 8 (or 26) neighbours, with zeros beyond the border."""
    for axis in range(-ndim, 0):
        first, second = pair(axis)
        total = values.copy()
        total[first] += values[second]
        total[second] += values[first]
        values = total
    return values


def beside(values: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """The previous and the next pixel along `axis`, mirrored at the border."""
    widths = [(0, 0)] * values.ndim
    widths[axis] = (1, 1)
    padded = np.pad(values, widths, mode="reflect")
    first, second = pair(axis, 2)
    return padded[first], padded[second]


def median(values: np.ndarray, ndim: int) -> np.ndarray:
    """A median of three along each axis in turn: it drops spikes, keeps edges and passes over NaN."""
    for axis in range(-ndim, 0):
        before, after = beside(values, axis)
        values = np.fmax(np.fmin(before, after), np.fmin(np.fmax(before, after), values))
    return values


def denoised(values: np.ndarray, ndim: int) -> np.ndarray:
    """The median above, then a 1-2-1 blur."""
    values = median(values, ndim)
    for axis in range(-ndim, 0):
        before, after = beside(values, axis)
        values = (before + after + 2 * values) / 4
    return values


def interior(labels: np.ndarray, ndim: int, depth: int = 1) -> np.ndarray:
    """Classified pixels more than `depth` steps from any other class."""
    near = np.zeros(labels.shape, bool)
    known = labels >= 0
    for axis in range(-ndim, 0):
        first, second = pair(axis)
        differs = (labels[first] != labels[second]) & known[first] & known[second]
        near[first] |= differs
        near[second] |= differs
    for _ in range(depth - 1):
        near = box_sum(near, ndim)
    return known & ~near


def contacts(labels: np.ndarray, ndim: int, count: int) -> np.ndarray:
    """(count, count): the length of the border between each two classes."""
    table = np.zeros((count, count))
    for axis in range(-ndim, 0):
        a, b = (labels[side] for side in pair(axis))
        border = (a != b) & (a >= 0) & (b >= 0)
        np.add.at(table, (a[border], b[border]), 1)
    return table + table.T


def largest(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`argmax` and `max` along the first axis, several times faster."""
    best = scores.max(0)
    where = np.zeros(best.shape, np.int16)
    for index in range(1, len(scores)):
        np.maximum(where, (scores[index] == best) * np.int16(index), out=where)
    return where, best


def grown(window: Window, halo: int, shape: tuple[int, ...]) -> tuple[Window, Window]:
    """`window` with a margin of `halo` pixels, and where the window lies within that."""
    outer = tuple(slice(max(s.start - halo, 0), min(s.stop + halo, n)) for s, n in zip(window, shape, strict=True))
    return outer, tuple(slice(s.start - o.start, s.stop - o.start) for s, o in zip(window, outer, strict=True))


def block_shape(shape: tuple[int, ...], pixels: int) -> tuple[int, ...]:
    """The most nearly cubic block of about `pixels` pixels that fits in `shape`."""
    sides: dict[int, int] = {}
    for axis in np.argsort(shape):
        even = (pixels / prod(sides.values())) ** (1 / (len(shape) - len(sides)))
        sides[axis] = min(shape[axis], max(4, 4 * round(even / 4)))
    return tuple(sides[axis] for axis in range(len(shape)))


def blocks(shape: tuple[int, ...]) -> Iterator[Window]:
    """Windows that cover `shape`: small enough for the processor's cache, large enough for halos to cost little."""
    sides = block_shape(shape, 256**2 if len(shape) == 2 else 64**3)
    cuts = [[slice(i, min(i + side, n)) for i in range(0, n, side)] for n, side in zip(shape, sides, strict=True)]
    return product(*cuts)


def regions(mask: np.ndarray, corners: bool = True) -> np.ndarray:
    """Number the connected parts of a (tiles, *tile) mask from 1. None reaches from one tile to the next."""
    from scipy import ndimage

    joined = np.zeros((3,) * mask.ndim, bool)
    joined[1] = ndimage.generate_binary_structure(mask.ndim - 1, mask.ndim - 1 if corners else 1)
    return ndimage.label(mask, joined)[0]


def faces(labels: np.ndarray, ndim: int) -> np.ndarray:
    """How many of each pixel's 4 (or 6) neighbours have another label."""
    count = np.zeros(labels.shape, np.uint8)
    for axis in range(-ndim, 0):
        first, second = pair(axis)
        differs = labels[first] != labels[second]
        count[first] += differs
        count[second] += differs
    return count
