"""Class probabilities for a prepared image: sliding windows, Gaussian blending and flips, in bounded memory."""

import math
import sys
from collections.abc import Iterator
from copy import deepcopy
from functools import reduce
from itertools import pairwise, product
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from fewseg.imaging.planning.plan import Plan
from fewseg.trainers.cpu_convolutions import Bf16Conv3d
from fewseg.trainers.engine.norms import CpuSyncBatchNorm
from fewseg.trainers.losses import probabilities
from fewseg.trainers.runtime import Runtime, channels_last

OVERLAP = 0.25
# A scan of up to this many patches' worth passes whole through a network that allows it.
WHOLE_PATCHES = {2: 6, 3: 2.5}
_CONVOLUTIONS = nn.Conv2d, nn.Conv3d, Bf16Conv3d
_BATCH_NORMS = nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm, CpuSyncBatchNorm
# For each voxel of a slab: four copies of its probabilities, and the indices with which it is scored.
_SLAB_BYTES_A_CLASS, _SLAB_BYTES = 16, 48


def for_inference(network: nn.Module) -> nn.Module:
    """A copy in evaluation mode, with each BatchNorm folded into the convolution before it.

    Types are matched exactly: a subclass may do more, such as apply an activation.
    """
    network = deepcopy(network).eval().requires_grad_(False)
    for stage in [module for module in network.modules() if type(module) is nn.Sequential]:
        layers: list[Any] = list(stage)
        for index, (layer, norm) in enumerate(pairwise(layers)):
            if type(layer) in _CONVOLUTIONS and type(norm) in _BATCH_NORMS and norm.track_running_stats:
                stage[index], stage[index + 1] = fuse_conv_bn_eval(layer, norm), nn.Identity()
    return network


def flipped_views(plan: Plan) -> list[tuple[int, ...]]:
    """The axes to flip for each view of test-time augmentation; four views at most."""
    views: list[tuple[int, ...]] = [()]
    for axis in plan.flip_axes[-2:]:
        views += [(*view, axis) for view in views]
    return views


def window_starts(side: int, window: int, overlap: float) -> list[int]:
    """As few evenly spread windows as cover `side` with at least `overlap` between neighbours."""
    gaps = math.ceil((side - window) / max(1, int(window * (1 - overlap))))
    return [round(index * (side - window) / max(1, gaps)) for index in range(gaps + 1)]


def _blends(side: int, window: int, overlap: float) -> list[tuple[int, Tensor]]:
    """Each window's start along one axis, and its Gaussian weights, scaled so that all windows sum to one."""
    starts = window_starts(side, window, overlap)
    bell = (-0.5 * ((torch.arange(window) - (window - 1) / 2) / (window / 8)) ** 2).exp()
    sums = torch.zeros(side)
    for start in starts:
        sums[start : start + window] += bell
    return [(start, bell / sums[start : start + window]) for start in starts]


class Segmenter:
    def __init__(
        self, network: nn.Module, plan: Plan, runtime: Runtime, tta: bool = True, overlap: float = OVERLAP
    ) -> None:
        self.network = runtime.place(for_inference(network), training=False)
        self.plan, self.runtime, self.overlap = plan, runtime, overlap
        self.views = flipped_views(plan) if tta else [()]
        self._pass_voxels, self._slab_voxels = runtime.pass_voxels, sys.maxsize
        if runtime.on_gpu:
            self._fit_to_gpu()

    @torch.no_grad()
    def _fit_to_gpu(self) -> None:
        """Half of the free memory is for a pass, whose need one patch shows, and half for a slab."""
        half = self.runtime.free_memory() // 2
        patch = torch.zeros(self.plan.channels, *[1] * (self.plan.dims == 2), *self.plan.patch)
        self._pass_voxels = 0  # One view at a time.
        result, need = self.runtime.with_peak_memory(lambda: self._average(patch))
        self._pass_voxels = min(self.runtime.pass_voxels, half * patch[0].numel() // (2 * need))
        self._slab_voxels = half // (_SLAB_BYTES_A_CLASS * len(result) + _SLAB_BYTES)

    def window(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The size that the network is given for a prepared scan of `shape`."""
        patch, dims = self.plan.patch, self.plan.dims
        grains = [math.gcd(side, 16) for side in patch]
        whole = [math.ceil(side / grain) * grain for side, grain in zip(shape[-dims:], grains, strict=True)]
        whole = [max(sides) for sides in zip(whole, patch, strict=True)]
        fits = math.prod(whole) <= WHOLE_PATCHES[dims] * math.prod(patch)
        return tuple(whole) if fits and getattr(self.network, "any_size", False) else patch

    def voxels_passed(self, shape: tuple[int, ...]) -> int:
        """What one view of a prepared scan of `shape` costs, with its padding and overlaps."""
        window = self.window(shape)
        sides = zip(shape[-len(window) :], window, strict=True)
        spans = [size * len(window_starts(max(side, size), size, self.overlap)) for side, size in sides]
        return math.prod((*shape[: -len(window)], *spans))

    @torch.no_grad()
    def probabilities(self, image: Tensor) -> Iterator[Tensor]:
        """Consecutive (classes, z, y, x) slabs for a (channels, z, y, x) image, each as soon as it is final.

        All are on one device: the host, if the GPU has no room for them.
        """
        window = self.window(tuple(image.shape[1:]))
        plane = math.prod(map(max, image.shape[2:], window[-2:]))
        planar = self.plan.dims == 2
        depth = max(1, min(self._pass_voxels // math.prod(window), self._slab_voxels // plane)) if planar else window[0]
        device = self.runtime.device if depth * plane <= self._slab_voxels else torch.device("cpu")
        for part in image.split(depth, dim=1) if planar else [image]:
            yield from self._slide(part, (part.shape[1], *window) if planar else window, device)

    def _slide(self, image: Tensor, window: tuple[int, ...], device: torch.device) -> Iterator[Tensor]:
        shape = image.shape[1:]
        before = [max(0, size - side) // 2 for side, size in zip(shape, window, strict=True)]
        after = [max(0, size - side) - pad for side, size, pad in zip(shape, window, before, strict=True)]
        image = functional.pad(image, [pad for pads in zip(before[::-1], after[::-1], strict=True) for pad in pads])
        kept = (slice(None), *(slice(pad, pad + side) for pad, side in zip(before, shape, strict=True)))
        if image.shape[1:] == window:
            yield self._predict(image)[kept].to(device)
            return

        layers, *plane = (_blends(side, size, self.overlap) for side, size in zip(image.shape[1:], window, strict=True))
        stops = [start for start, _ in layers[1:]] + [image.shape[1]]
        sums = None
        for layer, stop in zip(layers, stops, strict=True):
            for place in product([layer], *plane):
                z, y, x = (slice(start, start + len(weights)) for start, weights in place)
                part = self._predict(image[:, z, y, x])
                if sums is None:
                    sums = torch.zeros(len(part), window[0], *image.shape[2:], device=device)
                blend = reduce(lambda a, b: a[..., None] * b, (weights.to(device) for _, weights in place))
                sums[:, :, y, x].addcmul_(part.to(device), blend)
            assert sums is not None
            done = stop - layer[0]
            yield sums[:, :done][kept]
            sums, earlier = torch.zeros_like(sums), sums
            sums[:, : window[0] - done] = earlier[:, done:]

    def _predict(self, window: Tensor) -> Tensor:
        """Probabilities for one (channels, z, y, x) window. Where memory runs out, passes are halved for good."""
        voxels = math.prod(window.shape[-self.plan.dims :])
        while True:
            parts = window.split(max(1, self._pass_voxels // voxels), dim=1) if self.plan.dims == 2 else [window]
            try:
                return torch.cat(list(map(self._average, parts)), 1) if len(parts) > 1 else self._average(window)
            except torch.OutOfMemoryError:
                if self._pass_voxels < voxels:  # It was one view of one slice, or of one patch.
                    raise
                self._pass_voxels //= 2

    def _average(self, window: Tensor) -> Tensor:
        """The mean probabilities of the window's views."""
        planar = self.plan.dims == 2
        images = window.to(self.runtime.device).float()
        images = images.transpose(0, 1) if planar else images[None]
        together = max(1, 2 * self._pass_voxels // images[:, 0].numel())
        parts = []
        for first in range(0, len(self.views), together):
            views = self.views[first : first + together]
            with self.runtime.autocast():
                logits = self.network(channels_last(torch.cat([images.flip(view) for view in views])))
            parts += [
                part.flip(view) for part, view in zip(probabilities(logits).chunk(len(views)), views, strict=True)
            ]
        mean = reduce(torch.add, parts) / len(parts) if len(parts) > 1 else parts[0]
        return mean.transpose(0, 1) if planar else mean[0]
