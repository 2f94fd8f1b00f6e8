"""Scans and label maps as the network takes them."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from fewseg.errors import FewsegError
from fewseg.imaging.geometry import Grid, Scan
from fewseg.imaging.plan import Plan
from fewseg.trainers.resample import resize, restack

SLAB_VOXELS = 2**22


def _resampled(array: np.ndarray, shape: Sequence[int], convert: Callable[[np.ndarray], np.ndarray]) -> Tensor:
    """`convert(array)` at `shape`, in half precision. A slab at a time, so a CT is never whole in floats."""
    depth = max(1, SLAB_VOXELS // array[:, 0].size)

    def slabs() -> Iterator[Tensor]:
        for start in range(0, array.shape[1], depth):
            slab = np.ascontiguousarray(array[:, start : start + depth])
            yield resize(torch.from_numpy(convert(slab)), shape[1:])

    return torch.cat([slab.half() for slab in restack(slabs(), array.shape[1], shape[0], depth)], dim=1)


def _range(channel: np.ndarray) -> tuple[float, float]:
    sample = channel[tuple(slice(None, None, max(1, side // 96)) for side in channel.shape)]
    low, high = np.percentile(sample, [0.5, 99.5])
    return (low, high) if high > low else (channel.min(), channel.max())


def prepare_image(scan: Scan, plan: Plan) -> Tensor:
    """(channels, z, y, x) in 0..1, on the plan's grid."""
    if len(scan.array) != plan.channels:
        raise FewsegError(f"The scan has {len(scan.array)} channel(s), but the model takes {plan.channels}.")
    image = plan.view(scan.array, scan.grid)
    ranges = [window or _range(channel) for window, channel in zip(plan.windows, image, strict=True)]

    def scaled(slab: np.ndarray) -> np.ndarray:
        slab = slab.astype(np.float32)
        if plan.median > 1:
            slab = ndimage.median_filter(slab, (1, 1, plan.median, plan.median))
        for channel, window, (low, high) in zip(slab, plan.windows, ranges, strict=True):
            if plan.scaling == "slice" and not window:
                low, high = channel.min((1, 2), keepdims=True), channel.max((1, 2), keepdims=True)
            channel -= np.float32(low)
            channel /= np.maximum(np.float32(high) - np.float32(low), np.float32(1e-30))
        return slab.clip(0, 1, out=slab)

    return _resampled(image, plan.prepared_shape(scan.grid), scaled)


def prepare_labels(labels: np.ndarray, grid: Grid, plan: Plan) -> np.ndarray:
    """Class indices on the plan's grid: each voxel takes the class that fills most of it."""
    view, shape = np.ascontiguousarray(plan.view(labels, grid)), plan.prepared_shape(grid)
    if view.shape == shape:
        return view
    result, best = torch.zeros(shape, dtype=torch.uint8), torch.zeros(shape, dtype=torch.half)
    for index in torch.from_numpy(view).flatten().bincount().nonzero().flatten().tolist():
        share = _resampled((view == index)[None], shape, lambda slab: slab.astype(np.float32))[0]
        result.masked_fill_(share > best, index)
        best = torch.maximum(best, share)
    return result.numpy()
