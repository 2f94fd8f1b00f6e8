"""Scans and label maps as the network takes them."""

import math

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from fewseg.errors import FewsegError
from fewseg.imaging.classes import IGNORE
from fewseg.imaging.geometry import Grid, Scan
from fewseg.imaging.planning.plan import Plan
from fewseg.trainers.data.resample import along, resize, restack, span, weights

SLAB_VOXELS = 2**22
_NO_MARK = 1e-5


def _range(channel: np.ndarray) -> tuple[float, float]:
    sample = channel[tuple(slice(None, None, max(1, side // 96)) for side in channel.shape)]
    low, high = np.percentile(sample, [0.5, 99.5])
    return (low, high) if high > low else (channel.min(), channel.max())


def prepare_image(scan: Scan, plan: Plan) -> Tensor:
    """(channels, z, y, x) in 0..1, on the plan's grid. A slab at a time, so a CT is never whole in floats."""
    if len(scan.array) != plan.channels:
        raise FewsegError(f"The scan has {len(scan.array)} channel(s), but the model takes {plan.channels}.")
    image = plan.view(scan.array, scan.grid)
    ranges = [
        (window[0], window[-1]) if window else _range(channel)
        for window, channel in zip(plan.windows, image, strict=True)
    ]
    shape, depth = plan.prepared_shape(scan.grid), max(1, SLAB_VOXELS // image[:, 0].size)

    def scaled(start: int) -> Tensor:
        slab = image[:, start : start + depth].astype(np.float32, "C")
        if plan.median > 1:
            slab = ndimage.median_filter(slab, (1, 1, plan.median, plan.median))
        for channel, window, (low, high) in zip(slab, plan.windows, ranges, strict=True):
            if plan.scaling == "slice" and not window:
                low, high = channel.min((1, 2), keepdims=True), channel.max((1, 2), keepdims=True)
            channel -= np.float32(low)
            channel /= np.maximum(np.float32(high) - np.float32(low), np.float32(1e-30))
        return resize(torch.from_numpy(slab.clip(0, 1, out=slab)), shape[1:])

    slabs = restack(map(scaled, range(0, image.shape[1], depth)), image.shape[1], shape[0], depth)
    return torch.cat([torch.stack([*map(_toned, slab, plan.windows)]).half() for slab in slabs], dim=1)


def _toned(channel: Tensor, window: tuple[float, ...] | None) -> Tensor:
    """From a linear scale between the ends of `window`, to one on which all its values are evenly spaced."""
    if not window or len(window) == 2:
        return channel
    knots = (np.array(window) - window[0]) / (window[-1] - window[0])
    return torch.from_numpy(np.interp(channel.numpy(), knots, np.linspace(0, 1, len(knots))))


def prepare_labels(labels: np.ndarray, grid: Grid, plan: Plan) -> np.ndarray:
    """Class indices on the plan's grid: each voxel takes the class that fills most of it, or most of its marks."""
    view, shape = plan.view(labels, grid), plan.prepared_shape(grid)
    if view.shape == shape:
        return np.ascontiguousarray(view)
    layers, *plane = (weights(old, new) for old, new in zip(view.shape, shape, strict=True))
    if view.max() == IGNORE:
        layers, *plane = map(_nearest, (layers, *plane))
    slabs = []
    for rows in layers.split(max(1, SLAB_VOXELS * shape[0] // max(view.size, math.prod(shape)))):
        sources = span(rows.any(0))
        slabs.append(_fullest(np.ascontiguousarray(view[sources]), [rows[:, sources], *plane]))
    return torch.cat(slabs).numpy()


def _nearest(matrix: Tensor) -> Tensor:
    """Weights by which no mark is lost and none spreads: only between a voxel and the nearest of the other grid."""
    axis = 0 if len(matrix) < matrix.shape[1] else 1
    kept = torch.zeros_like(matrix).scatter_(axis, matrix.argmax(axis, keepdim=True), 1)
    return kept / kept.sum(1, keepdim=True)


def _fullest(labels: np.ndarray, matrices: list[Tensor]) -> Tensor:
    """Each class is resampled within its own box, so that many small classes cost no more than one large one."""
    background = torch.ones([len(matrix) for matrix in matrices])
    result, best = torch.zeros_like(background, dtype=torch.uint8), torch.zeros_like(background, dtype=torch.half)
    for index, box in enumerate(ndimage.find_objects(labels), start=1):
        if box is None:
            continue
        share = torch.from_numpy(labels[box] == index).float()
        reached = tuple(span(matrix[:, side].any(1)) for matrix, side in zip(matrices, box, strict=True))
        for axis in (-1, -2, -3):
            share = along(share, matrices[axis][reached[axis], box[axis]], axis)
        background[reached] -= share
        if index == IGNORE:
            continue
        # In half precision, so that a tie goes to the lower index whatever the rounding.
        result[reached].masked_fill_(share.half() > best[reached], index)
        best[reached] = best[reached].maximum(share.half())
    return result.masked_fill_(background.half() >= best, 0).masked_fill_(background + best < _NO_MARK, IGNORE)
