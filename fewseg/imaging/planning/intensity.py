"""Which channels are CT, and the windows through which a network sees them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fewseg.imaging.classes import IGNORE, values_in
from fewseg.imaging.planning.plan import PlanSettings

# In HU: air and lung, soft tissue, bone. Metal lies beyond, and so stretches nothing.
_BANDS = (-1000, -150), (-150, 250), (250, 1500)
_SOFT_TISSUE_PARTS = 4


@dataclass(frozen=True)
class Intensities:
    """What one labelled case shows."""

    is_ct: np.ndarray
    """For each channel."""
    medians: np.ndarray
    """Of each structure, (structures, channels)."""


def intensities(image: np.ndarray, labels: np.ndarray, modality: str | None) -> Intensities:
    coarse = tuple(slice(None, None, max(1, side // 192)) for side in labels.shape)
    values, owners = image[:, *coarse].reshape(len(image), -1), labels[coarse].ravel()
    is_ct = np.array([modality == "CT" or _looks_like_ct(channel) for channel in values])
    drawn = [index for index in values_in(owners) if index not in (0, IGNORE)]
    medians = [np.median(values.compress(owners == index, axis=1), axis=1) for index in drawn]
    return Intensities(is_ct, np.reshape(medians, (-1, len(image))))


def _looks_like_ct(values: np.ndarray) -> bool:
    """Air is at -1000 HU; signed MRI has no such floor. The lowest value may be padding, which can be anything."""
    unpadded = values[values > values.min()] if values.min() < -1100 else values
    low, high = np.percentile(unpadded if unpadded.size else values, [0.5, 99.99])
    padded = np.mean(values == values.min()) > 0.005
    return bool((-3100 < low < -850 or (padded and -3100 < values.min() < -850)) and 50 < high < 32000)


def windows(cases: Sequence[Intensities], settings: PlanSettings) -> tuple[tuple[float, ...] | None, ...]:
    is_ct = np.mean([case.is_ct for case in cases], axis=0) >= 0.5
    if isinstance(settings.window, tuple):
        level, width = settings.window
        return tuple((level - width / 2, level + width / 2) if ct or not is_ct.any() else None for ct in is_ct)
    medians = np.concatenate([case.medians for case in cases]).T
    return tuple(
        _window(own) if ct and settings.window == "auto" else None for ct, own in zip(is_ct, medians, strict=True)
    )


def _window(medians: np.ndarray) -> tuple[float, ...]:
    """Soft tissue gets four parts of the range. Lung and bone get one each, or two if a structure lies there."""
    air, bone = any(medians < _BANDS[1][0]), any(medians > _BANDS[1][1])
    parts = 1 + air, _SOFT_TISSUE_PARTS, 1 + bone
    knots = [np.linspace(low, high, count, endpoint=False) for (low, high), count in zip(_BANDS, parts, strict=True)]
    return (*np.concatenate(knots).tolist(), _BANDS[-1][1])
