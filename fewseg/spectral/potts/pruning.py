"""Undoing the splits that found shading, streaks or the rims of objects rather than materials."""

from itertools import combinations

import numpy as np

from fewseg.spectral import grid
from fewseg.spectral.potts.field import Field, at, unit
from fewseg.spectral.potts.noise import steps

EDGE = 1.6  # a border is an edge if it is this many times as steep as the classes are within
SHADING = 0.08  # of the image's range: classes further apart than this need no edge between them
STREAKS = 0.04  # of the image's range: classes nearer than this need a clearer one,
CLEAR = 2.4  # this many times as steep


def _edges(field: Field, means: np.ndarray) -> np.ndarray:
    """For touching classes, the step at their border over the usual step within the smoother one. Else infinity."""
    count = field.count
    pairs = [grid.pair(axis, 3) for axis in range(-field.ndim, 0)]
    first, second = (np.hstack([field.labels[pair[side]].ravel() for pair in pairs]) for side in (0, 1))
    rises = steps(field.smooth, field.ndim, 3)
    within = [rises[:, np.flatnonzero((first == label) & (second == label))[::3]] for label in range(count)]
    border = np.flatnonzero((first != second) & (first >= 0) & (second >= 0))
    first, second, rises = first[border], second[border], rises[:, border]
    result = np.full((count, count), np.inf)
    for a, b in combinations(range(count), 2):
        direction = unit(means[b] - means[a])
        across = direction @ rises[:, ((first == a) & (second == b)) | ((first == b) & (second == a))]
        usual = [np.sqrt(np.mean((direction @ within[label]) ** 2)) for label in (a, b) if within[label].shape[1] > 5]
        if across.size >= 20 and usual:
            result[a, b] = np.median(np.abs(across)) / (min(usual) + 1e-6)
    return result


def _twins(field: Field) -> tuple[int, int] | None:
    """Two classes that are parts of one: their spectra overlap, or they shade into each other without an edge."""
    groups = [at(field.smooth, core[:: 1 + core.size // 2000]) for core in field.cores()]
    means = np.array([group.mean(1) for group in groups])
    largest = [field.largest_region(field.labels == label) for label in range(field.count)]
    distinct, extent = _edges(field, means) / (field.rigour * EDGE), np.linalg.norm(np.ptp(means, axis=0))
    for a, b in combinations(range(field.count), 2):
        line = means[b] - means[a]
        spread = min(np.std(unit(line) @ groups[label]) for label in (a, b))
        if np.linalg.norm(line) > max(8, SHADING * extent):
            distinct[a, b] = np.inf
        elif np.linalg.norm(line) < STREAKS * extent:
            distinct[a, b] *= EDGE / CLEAR
        distinct[a, b] = min(
            distinct[a, b], np.linalg.norm(line) / field.least_gap(spread, min(largest[a], largest[b]))
        )
    a, b = divmod(int(distinct.argmin()), field.count)
    return (a, b) if distinct[a, b] < 1 else None


def rim(field: Field) -> int | None:
    """A class that is only the thin rim where two others mix."""
    count, means = field.count, field.gaussians().means
    sizes = field.sizes
    deep = np.bincount(field.labels[grid.interior(field.labels, field.ndim, 2)], minlength=count) / sizes
    touching = grid.contacts(field.labels, field.ndim, count)
    for label in np.flatnonzero(deep < 0.03):
        for a, b in combinations(np.flatnonzero(touching[label] > 0.2 * touching[label].sum()), 2):
            line, offset = means[b] - means[a], means[label] - means[a]
            share = offset @ line / (line @ line + 1e-12)
            if 0 < share < 1 and np.linalg.norm(offset - share * line) < 1 + 0.15 * np.linalg.norm(line):
                return int(label)
    return None


def prune(field: Field) -> None:
    while field.count > 1:
        if twins := _twins(field):
            field.labels[field.labels == twins[1]] = twins[0]
            field.drop_small(1)
        elif (label := rim(field)) is not None:
            field.labels[field.labels == label] = grid.UNCLASSIFIED
            field.settle(1)
        else:
            return
