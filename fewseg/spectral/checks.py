"""Bins that are well formed but cannot be what they are given as, and would get confident, wrong results."""

import numpy as np

from fewseg.errors import FewsegError
from fewseg.spectral.bins import Bins, shows_air
from fewseg.spectral.settings import SpectralSettings

HUGE = 1e15  # no count or attenuation is as large
OPAQUE = 20  # no -log(I/I0) is


def check_bins(bins: Bins, settings: SpectralSettings) -> None:
    """Refuse an empty or overflowed bin, an air scan that is the scan, and counts whose materials are to be named."""
    marks = [mark for mark in (bins.no_data, settings.no_data) if mark is not None]
    for name, stack in (("", bins.values), (" of the air scan", bins.air)):
        if stack is not None:
            _check_each_bin(stack, marks, name)
    step = max(1, round((bins.values[0].size / 20_000) ** (1 / len(bins.shape))))
    some: tuple = (slice(None), *[slice(None, None, step)] * len(bins.shape))
    if bins.air is None:
        if settings.edges and settings.geometry != "ct" and _are_counts(bins.values[some], marks):
            raise FewsegError(
                "The bins look like counts or transmission, and materials can be named only from attenuation, which "
                "falls with energy. Give the air scan with --air, or leave out the edges. If this is attenuation from "
                "CT, set geometry=ct."
            )
        return
    for number, (scan, air) in enumerate(zip(bins.values[some], bins.air[some], strict=True), 1):
        if np.array_equal(scan, air, equal_nan=True) and (scan != scan.flat[0]).any():
            raise FewsegError(
                f"The air scan is the scan itself in bin {number}, so nothing attenuates. "
                "Give the scan that was taken with nothing in the beam."
            )


def _check_each_bin(stack: np.ndarray, marks: list[float], name: str) -> None:
    peaks = [_peak(values, marks) for values in stack]
    for number, peak in enumerate(peaks, 1):
        if peak > HUGE:
            raise FewsegError(
                f"Bin {number}{name} holds values of {peak:.3g}, which no detector measures. "
                "If they mean 'not measured', give that value as no_data; otherwise mend the bin or leave it out."
            )
        if not peak and any(peaks):
            raise FewsegError(f"Bin {number}{name} holds only zeros or no data. Leave that bin out, and its edge too.")


def _peak(values: np.ndarray, marks: list[float]) -> float:
    """The largest size of a measured value, or 0."""
    ends = [float(extreme.reduce(values, None)) for extreme in (np.fmin, np.fmax)]
    if not np.isfinite(ends).all() or any(_marked(np.array(ends), marks)):
        ends = [
            _peak(part, []) for plane in values if (part := plane[np.isfinite(plane) & ~_marked(plane, marks)]).size
        ]
    return max(map(abs, ends), default=0)


def _marked(values: np.ndarray, marks: list[float]) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.isin(values.astype(np.float32), np.array(marks, np.float32))


def _are_counts(values: np.ndarray, marks: list[float]) -> bool:
    pixels = values.reshape(len(values), -1).astype(float)
    pixels = pixels[:, np.isfinite(pixels).all(0) & pixels.any(0) & ~_marked(pixels, marks).any(0)]
    if not pixels.size or shows_air(pixels):
        return False
    typical = np.median(pixels, axis=1)
    rises = typical > 1.05 * typical[0]
    return bool(rises[-1] or (typical.max() > OPAQUE and (rises.any() or not (pixels % 1).any())))
