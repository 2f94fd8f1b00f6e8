"""A few numbers that say what kind of scan this is: the scale of its values, and its size in mm."""

import math
from typing import Literal, TypedDict

import numpy as np

from fewseg.imaging.geometry import Scan

_SAMPLE = 32_000
_QUANTILES = 0.005, 0.05, 0.25, 0.5, 0.75, 0.95, 0.995
# In HU.
_BELOW_AIR, _AIR, _THIN, _FAT, _SOFT = -1100, -900, -500, -70, 300

Scale = Literal["hu", "signed", "other", "blank"]
"""Hounsfield units with air in view; values that could be a crop of such a scan; any others; a single value."""


class Traits(TypedDict):
    modality: str | None
    flat: bool
    steps: list[float] | None
    """In mm, the finest first, along the axes that have more than one voxel."""
    width: float | None
    """In mm, the second longest side: a scan's length varies far more."""
    scales: list[Scale]
    quantiles: list[list[float]]
    """Of each channel, without padding."""


def _unpadded(values: np.ndarray) -> np.ndarray:
    """Scanners fill the corners with a value far below air's."""
    lowest = values.min()
    return values[values > lowest] if lowest < _BELOW_AIR and lowest < values.max() else values


def _scale(values: np.ndarray, flat: bool) -> Scale:
    lowest = values.min()
    if lowest == values.max():
        return "blank"
    rest = values[values > lowest]
    # Padding can pass for air. What gives an offset away is that water then lies at 1024, or at -1024.
    raised = rest.min() > _THIN and np.mean((rest > 900) & (rest < 1150)) > 0.1
    lowered = not flat and lowest < -1500 and np.quantile(rest, 0.9) < _THIN
    if raised or lowered:
        return "other"
    if np.mean(values < _AIR) > 0.02 and np.mean(values < _SOFT) > 0.6:
        return "hu"
    clipped = lowest > _THIN and len(rest) < 0.95 * len(values)
    low, high = np.quantile(values, [_QUANTILES[0], _QUANTILES[-1]])
    return "signed" if low < _FAT and high - low > 100 and not clipped else "other"


def traits_of(scan: Scan) -> Traits:
    shape, spacing = scan.grid.shape, scan.grid.spacing
    axes = [axis for axis in range(3) if shape[axis] > 1]
    step = math.ceil((math.prod(shape) / _SAMPLE) ** (1 / max(1, len(axes))))
    channels = scan.array[:, ::step, ::step, ::step].reshape(len(scan.array), -1).astype(float)
    measured = spacing if len(axes) > 1 else None
    return {
        "modality": scan.modality,
        "flat": len(axes) < 3,
        "steps": sorted(measured[axis] for axis in axes) if measured else None,
        "width": sorted(measured[axis] * shape[axis] for axis in axes)[-2] if measured else None,
        "scales": [_scale(values, len(axes) < 3) for values in channels],
        "quantiles": [np.quantile(_unpadded(values), _QUANTILES).tolist() for values in channels],
    }
