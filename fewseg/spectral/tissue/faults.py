"""A detector's faults, which would pass for small or thin objects. All values here are whitened."""

import numpy as np
from scipy import ndimage

from fewseg.spectral import grid
from fewseg.spectral.potts.field import DETAIL

HOT = 15  # the squared distance from its neighbours' median that a hot pixel has beyond the noise's
SEAM = 5  # a row or column that stands out by less than this along its whole length is the detector's


def without_hot_pixels(values: np.ndarray) -> np.ndarray:
    """Give them their neighbours' median. What is too long to be a fault, such as a wire, stays."""
    median = grid.median(values, values.ndim - 2)
    odd = ((values - median) ** 2).sum(0) > HOT + 2 * len(values)
    regions = grid.regions(odd)
    return np.where(odd & (np.bincount(regions.ravel()) < DETAIL)[regions], median, values)


def seams(values: np.ndarray) -> np.ndarray:
    """The faint rows and columns where a detector's modules meet, as an image."""

    def narrow(profile: np.ndarray) -> np.ndarray:
        return profile - ndimage.median_filter(profile, (1, 1, 5), mode="mirror")

    found = np.zeros_like(values)
    for axis in (-2, -1) if min(values.shape[2:]) > 16 else ():
        lines = values.swapaxes(axis, -1)
        rises = np.median(np.nan_to_num(np.diff(lines, prepend=lines[..., :1])), axis=2)
        profile = narrow(np.cumsum(narrow(rises), -1))
        size = (profile**2).sum(0)
        chance = 2 * (8 + 2 * len(values)) / lines.shape[2]
        found.swapaxes(axis, -1)[...] += (profile * ((size > chance) & (size < SEAM**2)))[:, :, None]
    return found
