"""Which slices of a label were drawn, and how plainly its shape says that the others were not.

Anatomy is about as thick as it is wide. What was drawn on single slices is far wider than thick, and goes on in the
same place after a gap.
"""

from collections.abc import Sequence
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fewseg.imaging.geometry import bounding_box

_THIN = 3  # slices in a row
# Widths, as multiples of the thickness: of no ball; of few lesions; of few slabs of several slices; of no anatomy.
_OBLATE, _FLAT, _SLAB, _SHEET = 2, 4, 6, 8
_ALIKE = 0.25  # Dice of the two sides of a gap
_FEW = 0.25  # of a scan's slices
_THICK_SLICES = 3.0, 1.0, 1.0  # assumed where the spacing is unknown, so that a lesion is not taken for flat


class Evidence(IntEnum):
    NONE = 0
    FAINT = 1
    """Small patches on single slices, as small lesions are too."""
    DOUBTFUL = 2
    SURE = 3


class Slices(NamedTuple):
    drawn: list[np.ndarray]
    """Their indices along each axis: the best guess, if there is no evidence."""
    evidence: Evidence


def others(axis: int) -> tuple[int, ...]:
    return tuple({0, 1, 2} - {axis})


def _runs(indices: np.ndarray) -> list[np.ndarray]:
    return np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)


def _flatness(run: np.ndarray, mm: Sequence[float]) -> float:
    """The width of the fullest of some slices over their thickness; 0 for lines, whatever the shape of a voxel."""
    plane = np.pad(max(run, key=np.count_nonzero), 1)
    area, (down, across) = np.count_nonzero(plane), (np.count_nonzero(np.diff(plane, axis=axis)) for axis in (0, 1))
    if 4 * area / (down + across) < 2.5 * len(run):
        return 0
    return float(4 * area * mm[1] * mm[2] / (down * mm[2] + across * mm[1]) / (len(run) * mm[0]))


def _goes_on(before: np.ndarray, after: np.ndarray) -> bool:
    return bool(2 * np.count_nonzero(before & after) >= _ALIKE * (np.count_nonzero(before) + np.count_nonzero(after)))


def _evidence(mask: np.ndarray, used: np.ndarray, mm: Sequence[float]) -> Evidence:
    """That the `used` slices across the first axis were drawn, and no others."""
    runs = [mask[run[0] : run[-1] + 1] for run in _runs(used)]
    lengths, flatness = np.array([len(run) for run in runs]), np.array([_flatness(run, mm) for run in runs])
    single, thin = lengths == 1, lengths <= _THIN
    cut = thin & (flatness >= np.where(single, _OBLATE, _FLAT))
    bridged = sum(
        bool(cut[at : at + 2].any()) and _goes_on(before[-1], after[0])
        for at, (before, after) in enumerate(pairwise(runs))
    )
    if bridged >= max(2, (len(runs) - 1) / 2) or (bridged and thin.all() and flatness.max() >= _FLAT):
        return Evidence.SURE
    if len(used) > _FEW * len(mask) or not (thin | (flatness >= _SLAB)).all():
        return Evidence.NONE
    enters = len(runs) == 1 and used[0] in (0, len(mask) - 1)  # the rest of it may lie outside the scan
    if thin.all() and (flatness[single] >= _SHEET).any() and not enters:
        return Evidence.SURE
    if (flatness >= np.where(single, _FLAT, _SLAB)).any():
        return Evidence.DOUBTFUL
    return Evidence.FAINT if single.all() else Evidence.NONE


def _ends_abruptly(mask: np.ndarray, used: np.ndarray) -> bool:
    """Anatomy tapers; a block of drawn slices is cut off."""
    areas = np.array([np.count_nonzero(plane) for plane in mask])
    return bool(sum(areas[run[[0, -1]]].sum() - areas[run].max() for run in _runs(used)) >= 0)


def _solid(mask: np.ndarray) -> np.ndarray:
    """The slices across the first axis that hold 3 x 3 voxels: where other planes cross one, they leave only lines."""
    mask = mask[:, 2:] & mask[:, 1:-1] & mask[:, :-2]
    return np.flatnonzero((mask[..., 2:] & mask[..., 1:-1] & mask[..., :-2]).any((1, 2)))


def _in_several_planes(mask: np.ndarray, spacing: Sequence[float]) -> list[np.ndarray] | None:
    drawn, rest, planes = [], mask, 0
    for axis in range(3):
        view, mm = np.moveaxis(mask, axis, 0), [spacing[axis], *np.delete(spacing, axis)]
        drawn.append(solid := _solid(view))
        if max(map(len, _runs(solid))) >= _THIN:
            return None
        planes += any(np.count_nonzero(view[at]) >= 25 and _flatness(view[at : at + 1], mm) >= _FLAT for at in solid)
        rest = np.delete(rest, solid, axis)
    return drawn if planes > 1 and np.count_nonzero(rest) <= 0.1 * np.count_nonzero(mask) else None


def find_slices(marked: np.ndarray, spacing: Sequence[float] | None) -> Slices:
    """Of a mask in canonical order.

    With no evidence, they lie across the axis along which it ends abruptly; or else has most gaps; or is thickest.
    """
    drawn = [np.zeros(0, int)] * 3
    if 1 in marked.shape or not marked.any():
        return Slices([np.flatnonzero(marked.any((1, 2))), *drawn[1:]], Evidence.NONE)
    box, spacing = bounding_box(marked), spacing or _THICK_SLICES
    if several := _in_several_planes(marked[box], spacing):
        return Slices([indices + side.start for indices, side in zip(several, box, strict=True)], Evidence.SURE)
    used = [np.flatnonzero(marked[box].any(others(axis))) + box[axis].start for axis in range(3)]

    def rank(axis: int) -> tuple[Evidence, bool, float, float]:
        view, own = np.moveaxis(marked[(*box[:axis], slice(None), *box[axis + 1 :])], axis, 0), used[axis]
        filled = len(own) / (np.ptp(own) + 1) if len(own) > 1 else 0
        evidence = _evidence(view, own, [spacing[axis], *np.delete(spacing, axis)])
        return evidence, _ends_abruptly(view, own), -filled, round(spacing[axis], 2)

    ranks = list(map(rank, range(3)))
    axis = ranks.index(max(ranks))
    drawn[axis] = used[axis]
    return Slices(drawn, ranks[axis][0])


def shared_by_classes(label: np.ndarray, ground: int, slices: Slices) -> Evidence:
    """On very thick slices no patch is flat. But lesions of several kinds seldom keep to the same lone slices."""
    for axis, drawn in enumerate(slices.drawn):
        if len(_runs(drawn)) == len(drawn) > 2:
            planes = np.moveaxis(label, axis, 0)[drawn]
            if sum(len(np.unique(plane[plane != ground])) > 1 for plane in planes) > 1:
                return Evidence.DOUBTFUL
    return Evidence.NONE
