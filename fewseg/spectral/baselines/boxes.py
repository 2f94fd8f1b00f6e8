"""The paper's identification layer: a uniform filter, a threshold, hole filling, and a box around each object."""

from math import prod
from typing import TypedDict

import numpy as np
from scipy import ndimage

FILTER = 5  # pixels
THRESHOLD = 0.2
MOST = 100  # boxes a cluster


class Box(TypedDict):
    cluster: int
    start: list[int]
    """An index for each axis."""
    stop: list[int]
    """Exclusive."""
    pixels: int


def find_boxes(labels: np.ndarray, clusters: list[int]) -> list[Box]:
    """The largest objects of each of `clusters`."""
    found: list[Box] = []
    extents = ndimage.find_objects(labels + 1)
    for cluster in clusters:
        extent = tuple(slice(max(side.start - FILTER, 0), side.stop + FILTER) for side in extents[cluster])
        member = labels[extent] == cluster
        dense = ndimage.uniform_filter(member * np.uint8(250), FILTER) > 250 * THRESHOLD
        regions = _regions(dense)
        del dense
        objects = sorted(enumerate(ndimage.find_objects(regions), 1), key=lambda each: -_volume(each[1]))
        for number, window in objects[:MOST]:
            region = regions[window] == number
            if not region.any():  # it lay in a hole of a larger one
                continue
            region = _filled(region)
            regions[window][region] = number
            region &= member[window]
            # The filter spreads an object; its box is drawn around the pixels that it really has.
            for tight in ndimage.find_objects(region.view(np.uint8)):
                corner = [outer.start + inner.start for outer, inner in zip(extent, window, strict=True)]
                start, stop = (
                    [at + getattr(side, end) for at, side in zip(corner, tight, strict=True)]
                    for end in ("start", "stop")
                )
                found.append(
                    {"cluster": cluster, "start": start, "stop": stop, "pixels": int(np.count_nonzero(region))}
                )
    return found


def _regions(mask: np.ndarray) -> np.ndarray:
    """Connected regions, numbered in 16 bits if they fit: these arrays set a large volume's peak memory."""
    try:
        return ndimage.label(mask, output=np.uint16)[0]
    except RuntimeError:
        return ndimage.label(mask)[0]


def _volume(window: tuple[slice, ...]) -> int:
    return prod(side.stop - side.start for side in window)


def _filled(region: np.ndarray) -> np.ndarray:
    """As `ndimage.binary_fill_holes`, in one pass instead of one for each pixel of depth."""
    gaps = _regions(np.pad(~region, 1, constant_values=True))
    return gaps[(slice(1, -1),) * region.ndim] != 1
