"""Energy bins as they were read, and the attenuation image made from them a window at a time."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fewseg.errors import FewsegError
from fewseg.spectral import grid
from fewseg.spectral.settings import Preparation


@dataclass(frozen=True)
class Bins:
    """A spectral image in memory.

    Args:
        values: Attenuation or, with `air`, counts: (bins, rows, columns) or (bins, slices, rows, columns).
        air: The air scan, bins first: the image's shape, one frame for a stack, or one number a bin.
        no_data: A value that means "not measured".
        header: A NIfTI header for the labels to inherit.

    Example:
        >>> import numpy as np
        >>> fewseg.spectral.Bins(np.load("counts.npy"), air=np.load("air.npy")).shape
        (64, 96)
    """

    values: np.ndarray
    air: np.ndarray | None = None
    no_data: float | None = None
    header: Any = None

    def __post_init__(self) -> None:
        values = self.values
        if values.ndim not in (3, 4) or not values.size or values.dtype.kind not in "biuf":
            raise FewsegError(
                f"The bins must be real numbers shaped (bins, rows, columns) or (bins, slices, rows, columns), "
                f"not {values.dtype} shaped {values.shape}."
            )
        if self.air is not None:
            air = np.asarray(self.air)
            # One number a bin, or one frame for a whole stack of projections.
            air = air.reshape(len(air), *[1] * (values.ndim - air.ndim), *air.shape[1:])
            fits = air.ndim == values.ndim and all(a in (1, n) for a, n in zip(air.shape, values.shape, strict=True))
            if not fits or len(air) != len(values):
                raise FewsegError(
                    f"The air scan is shaped {self.air.shape} but the counts {values.shape}, bins first. "
                    "Give an air scan with the same bins and pixels."
                )
            object.__setattr__(self, "air", np.broadcast_to(air, values.shape))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape[1:]


def energy_groups(count: int, energy: str) -> list[slice]:
    """The bins that are summed into each channel."""
    if energy == "se":
        return [slice(0, count)]
    if energy == "me":
        return [slice(i, i + 1) for i in range(count)]
    if count < 2:
        raise FewsegError("Dual energy needs two bins or more, and the image has one. Leave out --energy.")
    return [slice(0, count // 2), slice(count // 2, count)]


class Image:
    """Prepared attenuation: `image[window]` is float32 (channels, *window), all NaN where there is no data.

    Nothing is computed ahead, so a large scan is held once, in the type in which it was stored.
    """

    def __init__(self, bins: Bins, preparation: Preparation) -> None:
        self.bins, self.preparation, self.shape = bins, preparation, bins.shape
        self.groups = energy_groups(len(bins.values), preparation.energy)
        if 2 * preparation.crop >= min(self.shape):
            raise FewsegError(f"crop={preparation.crop} leaves nothing of an image shaped {self.shape}. Crop less.")

    def whole(self) -> np.ndarray:
        return self[tuple(slice(0, n) for n in self.shape)]

    def __getitem__(self, window: grid.Window) -> np.ndarray:
        sigma, repair = self.preparation.smooth or 0, self.preparation.repair
        outer, inner = grid.grown(window, int(4 * sigma + 0.5) + 2 * repair, self.shape)
        values = self._attenuation(outer)
        if repair:
            values = _repaired(values)
        for axis, (side, n) in enumerate(zip(outer, self.shape, strict=True)):
            if crop := self.preparation.crop:
                index = np.arange(side.start, side.stop)
                values.swapaxes(0, axis + 1)[(index < crop) | (index >= n - crop)] = np.nan
        return (_smoothed(values, sigma) if sigma else values)[:, *inner]

    def _attenuation(self, window: grid.Window) -> np.ndarray:
        stored = self.bins.values[:, *window]
        with np.errstate(all="ignore"):
            values = stored.astype(np.float32, order="C")
            missing = ~values.any(0)
            for mark in {self.bins.no_data, self.preparation.no_data} - {None}:
                missing |= (values == np.float32(mark)).any(0)
            if self.bins.air is None:
                values = self._grouped(values)
            else:
                air = self.bins.air[:, *window].astype(np.float32)
                missing |= (air <= 0).any(0)
                values = np.log(self._grouped(air) / self._grouped(values))
            missing |= ~np.isfinite(values.sum(0))
        if missing.any():
            values[:, missing] = np.nan
        return values

    def _grouped(self, values: np.ndarray) -> np.ndarray:
        return values if len(self.groups) == len(values) else np.stack([values[g].mean(0) for g in self.groups])


def _repaired(values: np.ndarray) -> np.ndarray:
    """Replace dead and stuck pixels with the mean of their sound neighbours."""
    ndim = values.ndim - 1

    def around(sound: np.ndarray, of: np.ndarray) -> np.ndarray:
        own, weight = np.where(sound, of, 0).astype(float), sound.astype(float)
        count = grid.box_sum(weight, ndim) - weight
        return (grid.box_sum(own, ndim) - own) / np.where(count >= 3, count, np.nan)

    sound = np.isfinite(values)
    mean = around(sound, values)
    # An edge spreads the neighbours too, so only a lone pixel stands this far out.
    sound &= ~((values - mean) ** 2 > 36 * (around(sound, values.astype(float) ** 2) - mean**2) + 1e-10 * mean**2)
    values = np.where(sound, values, around(sound, values)).astype(np.float32)
    values[:, np.isnan(values).any(0)] = np.nan
    return values


def _smoothed(values: np.ndarray, sigma: float) -> np.ndarray:
    """A Gaussian blur into which missing pixels do not bleed."""
    from scipy.ndimage import gaussian_filter

    valid = np.isfinite(values[0])
    if valid.all():
        return gaussian_filter(values, (0, *[sigma] * valid.ndim))
    total = gaussian_filter(np.nan_to_num(values), (0, *[sigma] * valid.ndim))
    return total / np.where(valid, gaussian_filter(valid.astype(np.float32), sigma), np.float32(np.nan))


def shows_air(pixels: np.ndarray) -> bool:
    """Whether many of (bins, pixels) hardly attenuate, as around the body in a CT slice."""
    darkest, brightest = np.quantile(pixels.mean(0), [0.05, 0.9])
    return bool(darkest <= 0.1 * abs(brightest))


def no_valid_pixels() -> FewsegError:
    return FewsegError(
        "Too few valid pixels remain: the rest are NaN, zero in every bin, marked as no data, or have zero counts in "
        "some bin. Leave out a bin that is empty, and give --air only with counts."
    )
