"""How much of a class survives being resampled to coarser voxels and back."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from fewseg.imaging.classes import IGNORE
from fewseg.imaging.planning.plan import snapped
from fewseg.imaging.resampling import tent_weights

# A class is judged by a few excerpts, so that a whole-body CT costs no more than a small scan.
_EXCERPT_SIDE = {2: 192, 3: 40}
_EXCERPTS_A_CLASS = {2: 12, 3: 6}
_MARGIN = 8
# Coarse voxels fall anywhere on a structure; at whole ratios they would always fall alike.
_JITTERS = (0.97, 1.03)


@dataclass(frozen=True)
class Excerpt:
    index: int
    mask: np.ndarray
    """Where the class is, around one of its voxels."""
    spacing: np.ndarray


def excerpts(labels: np.ndarray, spacing: np.ndarray, count: int) -> list[Excerpt]:
    """Up to `count` for each class of `labels` (z, y, x), along the last axes, for which `spacing` is given."""
    dims, generator, found = len(spacing), np.random.default_rng(0), []
    reach = np.array([0] * (3 - dims) + [_EXCERPT_SIDE[dims] // 2] * dims)
    for index, box in enumerate(ndimage.find_objects(labels, IGNORE - 1), start=1):
        if box is None:
            continue
        mask = labels[box] == index
        for voxel in generator.choice(np.flatnonzero(mask), min(count, _EXCERPTS_A_CLASS[dims])):
            centre = np.array(np.unravel_index(voxel, mask.shape))
            part = mask[*map(slice, (centre - reach).clip(0), centre + reach + 1)]
            found.append(Excerpt(index, np.pad(part.reshape(part.shape[-dims:]), _MARGIN), spacing))
    return found


def excerpts_a_case(cases: int, dims: int) -> int:
    return -(-_EXCERPTS_A_CLASS[dims] // cases)


def survival(samples: Sequence[Excerpt], spacing: np.ndarray, tolerance: float) -> float:
    """The mean Dice of the most delicate class after the way to `spacing` and back."""
    scores: dict[int, list[float]] = defaultdict(list)
    for sample in samples:
        own = scores[sample.index]
        if len(own) < _EXCERPTS_A_CLASS[len(spacing)]:
            ratios = snapped(spacing / sample.spacing, tolerance)
            own.append(_round_trip(sample.mask, np.where(ratios > 1.05, ratios * _JITTERS[len(own) % 2], ratios)))
    return min((float(np.mean(dice)) for dice in scores.values()), default=1.0)


def _round_trip(mask: np.ndarray, ratios: np.ndarray) -> float:
    back = _resized(_resized(mask, np.maximum(1, np.rint(mask.shape / ratios)).astype(int)), mask.shape)
    return 2 * np.count_nonzero(back & mask) / (np.count_nonzero(back) + np.count_nonzero(mask))


def _resized(mask: np.ndarray, shape: Sequence[int] | np.ndarray) -> np.ndarray:
    shares = mask.astype(np.float32)
    for side in shape:
        shares = np.tensordot(shares, tent_weights(len(shares), side), (0, 1))
    return shares > 0.5
