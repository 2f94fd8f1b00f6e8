"""From contours to the pixels of one slice, and back. A contour is an (n, 2) array of rows and columns."""

from collections.abc import Sequence

import numpy as np
from skimage.measure import find_contours

_ON_A_CENTRE = 0.02  # pixels; files round their coordinates

Vertex = tuple[float, float]


def _numbered(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each index, `counts` times over, and 0, 1, 2 and so on along each of those runs."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]


def _enclosed(starts: np.ndarray, ends: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The pixels to whose left an odd number of edges cross their row."""
    # A keyhole's channel is one edge run both ways, and cancels only if both are computed alike.
    rising = (starts[:, 0] < ends[:, 0])[:, None]
    low, high = np.where(rising, starts, ends), np.where(rising, ends, starts)
    first, stop = (np.ceil(end[:, 0]).clip(0, shape[0]).astype(int) for end in (low, high))
    edges, steps = _numbered(stop - first)
    rows, low, span = first[edges] + steps, low[edges], (high - low)[edges]
    columns = np.ceil(low[:, 1] + (rows - low[:, 0]) * span[:, 1] / span[:, 0]).clip(0, shape[1]).astype(int)
    crossings = np.zeros((shape[0], shape[1] + 1), bool)
    np.logical_xor.at(crossings, (rows, columns), True)
    return np.logical_xor.accumulate(crossings, axis=1)[:, :-1]


def _centres_on(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The pixel centres that lie on edges between centres."""
    spans = (ends - starts).astype(int)
    counts = np.gcd(*spans.T).clip(1)
    edges, steps = _numbered(counts)
    return starts.astype(int)[edges] + spans[edges] // counts[edges, None] * steps[:, None]


def is_traced(contours: Sequence[np.ndarray], shape: tuple[int, ...]) -> bool:
    """Whether every vertex is the centre of a pixel, as when a program has traced the outermost pixels of a mask."""
    vertices = np.concatenate(contours)
    centres = np.rint(vertices)
    return bool(np.abs(vertices - centres).max() < _ON_A_CENTRE and (centres >= 0).all() and (centres < shape).all())


def filled(contours: Sequence[np.ndarray], shape: tuple[int, ...], traced: bool = False) -> np.ndarray:
    """The pixels whose centres lie inside an odd number of contours, which gives holes by keyhole or by nesting.

    Those on a `traced` contour are inside too.
    """
    contours = list({contour.tobytes(): contour for contour in contours}.values())  # a repeat would cancel itself
    starts, ends = (np.concatenate([np.roll(contour, -step, axis=0) for contour in contours]) for step in (0, 1))
    if not traced:
        return _enclosed(starts, ends, shape)
    starts, ends = np.rint(starts), np.rint(ends)
    mask = _enclosed(starts, ends, shape)
    mask[*_centres_on(starts, ends).T] = True
    return mask


def _with_keyholes(ring: list[Vertex], holes: dict[Vertex, list[Vertex]]) -> np.ndarray:
    """`ring`, with a detour round each hole that hangs from one of its vertices, or from a vertex of such a hole."""
    path, pending = [], ring[::-1]
    while pending:
        vertex = pending.pop()
        if hole := holes.pop(vertex, None):
            # The channel runs beside the centres of its column, so that no reader has a tie to break.
            mouth, top = ((row, column + 0.25) for row, column in (vertex, hole[0]))
            pending += [mouth, top, *hole[:0:-1], top, mouth]
        else:
            path.append(vertex)
    return np.array(path)


def _corners(contour: np.ndarray) -> np.ndarray:
    before, after = contour - np.roll(contour, 1, axis=0), np.roll(contour, -1, axis=0) - contour
    return contour[before[:, 0] * after[:, 1] != before[:, 1] * after[:, 0]]


def outlines(mask: np.ndarray) -> list[np.ndarray]:
    """A contour for each piece, midway between its pixels and their neighbours.

    Holes are keyholes, which read the same whether a program joins a slice's contours or subtracts them.
    """
    mask, pieces, holes = np.pad(mask, 1), [], {}
    for closed in find_contours(mask, 0.5):
        start = int(closed[:-1, 0].argmin())
        ring: list[Vertex] = list(map(tuple, np.roll(closed[:-1], -start, axis=0).tolist()))
        above, column = map(int, ring[0])
        if mask[above, column]:  # a hole, which hangs from the first outline straight above it
            holes[np.flatnonzero(~mask[:above, column])[-1] + 0.5, ring[0][1]] = ring
        else:
            pieces.append(ring)
    return [_corners(_with_keyholes(ring, holes)) - 1 for ring in pieces]
