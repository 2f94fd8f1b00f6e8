"""The U-Net of the semi-supervised literature, in 2D and 3D, and a slim form of it for CPUs."""

import math
from itertools import chain, pairwise
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from fewseg.trainers.networks.base import Frame, NetworkSettings, block, conv
from fewseg.trainers.networks.parts import CONV, norm_and_activation, pooling_strides

# Widths as multiples of `network.width`, and dropout as multiples of `network.dropout`, from the top level down.
_WIDTHS = (1, 2, 4, 8, 16)
_SLIM_WIDTHS = {2: (1, 2, 3, 4, 6), 3: (0.5, 1, 2, 4, 6)}
_DROPOUT = (0, 0.2, 0.4, 0.6, 1)


class Pointwise(nn.Linear):
    """A convolution of size one. torch's own may leave the channels-last layout, which slows the layers around it."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.movedim(1, -1)).movedim(-1, 1)


class SubPixel(nn.Linear):
    """Gives each voxel the logits of the `stride` finer voxels that it covers."""

    def __init__(self, width: int, classes: int, stride: tuple[int, ...]) -> None:
        super().__init__(width, math.prod(stride) * classes, bias=False)
        self.stride, self.offsets = stride, nn.Parameter(torch.zeros(classes))

    def forward(self, input: Tensor) -> Tensor:
        dims = len(self.stride)
        bias = self.offsets.repeat(math.prod(self.stride))
        logits = functional.linear(input.movedim(1, -1), self.weight, bias).unflatten(-1, (*self.stride, -1))
        logits = logits.permute(0, 2 * dims + 1, *chain(*((axis, dims + axis) for axis in range(1, dims + 1))))
        for axis in range(2, 2 + dims):
            logits = logits.flatten(axis, axis + 1)
        return logits


class UNetOptions(NetworkSettings):
    stride: Literal[1, 2] = 1
    """With 2, the first layer halves the patch's sides and the last restores them, at about half the cost."""
    stride_from: int = Field(0, ge=0)
    """A patch whose mean side is under this is cheap anyway, and keeps a stride of 1."""

    def halves(self, patch: tuple[int, ...]) -> bool:
        return self.stride == 2 and math.prod(patch) >= self.stride_from ** len(patch)


class UNet(nn.Module):
    Options = UNetOptions

    def __init__(self, settings: UNetOptions, frame: Frame) -> None:
        super().__init__()
        dims, slim = frame.dims, settings.slim
        skipped = int(settings.halves(frame.patch))
        stride = tuple(2 if skipped and side >= 16 and side % 2 == 0 else 1 for side in frame.patch)
        inner = tuple(side // step for side, step in zip(frame.patch, stride, strict=True))
        self.slim, self.strides = slim, pooling_strides(inner)[: len(_WIDTHS) - 1 - skipped]
        self.any_size = settings.norm == "batch"
        multiples = (_SLIM_WIDTHS[dims] if slim else _WIDTHS)[skipped:][: len(self.strides) + 1]
        self.widths = widths = [max(2, int(settings.width * multiple)) for multiple in multiples]

        self.down = nn.ModuleList()
        for level, (before, width) in enumerate(pairwise([frame.channels, *widths]), start=skipped):
            if skipped and not self.down:
                stem = CONV[dims](before, width, [step + 2 for step in stride], stride, 1, bias=False)
                first = [stem, *norm_and_activation(settings, dims, width)]
            else:
                first = block(settings, dims, before, width)
            second = [] if slim and dims == 3 and not level else block(settings, dims, width, width)
            self.down.append(nn.Sequential(*first, nn.Dropout(_DROPOUT[level] * settings.dropout), *second))
        self.narrow, self.up = nn.ModuleList(), nn.ModuleList()
        narrows = slim or dims == 2
        for below, width in pairwise(reversed(widths)):
            self.narrow.append(Pointwise(below, width) if narrows else nn.Identity())
            joined = width if slim else width + (width if narrows else below)
            second = [] if slim else block(settings, dims, width, width)
            self.up.append(nn.Sequential(*block(settings, dims, joined, width), *second))
        self.head: nn.Module
        if skipped:
            self.head = SubPixel(widths[0], frame.classes, stride)
        else:
            self.head = (
                Pointwise(widths[0], frame.classes) if slim or dims == 3 else conv(2, widths[0], frame.classes, 3)
            )
        with torch.no_grad():  # Most voxels are background; a network that starts there spends no steps on that.
            [*self.head.parameters()][-1][0] += 3 + math.log(frame.classes - 1)

    def encode(self, images: Tensor) -> list[Tensor]:
        """Features from the finest level to the coarsest."""
        pool = functional.max_pool2d if images.ndim == 4 else functional.max_pool3d
        features = [self.down[0](images)]
        for index, stride in enumerate(self.strides, start=1):
            features.append(self.down[index](pool(features[-1], stride)))
        return features

    def decode(self, features: list[Tensor]) -> list[Tensor]:
        """Decoded features from the coarsest level to the finest, which `head` turns into logits."""
        *skips, x = features
        mode, decoded = "bilinear" if x.ndim == 4 else "trilinear", []
        for narrow, stage, skip in zip(self.narrow, self.up, reversed(skips), strict=True):
            x = narrow(x)
            # Autocast resamples in single precision. That costs a CPU time, but spares a GPU atomic sums in bf16.
            with torch.autocast("cpu", enabled=False):
                x = functional.interpolate(x, skip.shape[2:], mode=mode)
            x = stage(x + skip if self.slim else torch.cat([skip, x], dim=1))
            decoded.append(x)
        return decoded

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.decode(self.encode(images))[-1])
