"""The U-Net of the semi-supervised literature, in 2D and 3D, and a slim form of it for CPUs."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewseg.trainers.networks.base import Frame, NetworkSettings, block, conv
from fewseg.trainers.networks.parts import pooling_strides

# Widths as multiples of `network.width`, and dropout as multiples of `network.dropout`, from the top level down.
_WIDTHS = (1, 2, 4, 8, 16)
_SLIM_WIDTHS = {2: (1, 2, 3, 4, 6), 3: (0.5, 1, 2, 4, 6)}
_DROPOUT = (0, 0.2, 0.4, 0.6, 1)


class Pointwise(nn.Linear):
    """A convolution of size one. torch's own may leave the channels-last layout, which slows the layers around it."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.movedim(1, -1)).movedim(-1, 1)


class UNet(nn.Module):
    def __init__(self, settings: NetworkSettings, frame: Frame) -> None:
        super().__init__()
        dims, slim = frame.dims, settings.slim
        self.slim, self.strides = slim, pooling_strides(frame.patch)
        self.any_size = settings.norm == "batch"
        multiples = (_SLIM_WIDTHS[dims] if slim else _WIDTHS)[: len(self.strides) + 1]
        self.widths = widths = [max(2, int(settings.width * multiple)) for multiple in multiples]

        self.down = nn.ModuleList()
        for before, width, dropout in zip([frame.channels, *widths], widths, _DROPOUT, strict=False):
            first = block(settings, dims, before, width)
            second = [] if slim and dims == 3 and not self.down else block(settings, dims, width, width)
            self.down.append(nn.Sequential(*first, nn.Dropout(dropout * settings.dropout), *second))
        self.narrow, self.up = nn.ModuleList(), nn.ModuleList()
        narrows = slim or dims == 2
        for below, width in pairwise(reversed(widths)):
            self.narrow.append(Pointwise(below, width) if narrows else nn.Identity())
            joined = width if slim else width + (width if narrows else below)
            second = [] if slim else block(settings, dims, width, width)
            self.up.append(nn.Sequential(*block(settings, dims, joined, width), *second))
        self.head = Pointwise(widths[0], frame.classes) if slim or dims == 3 else conv(2, widths[0], frame.classes, 3)
        with torch.no_grad():  # Most voxels are background; a network that starts there spends no steps on that.
            self.head.get_parameter("bias")[0] += 3 + math.log(frame.classes - 1)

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
            with torch.autocast(x.device.type, enabled=False):  # Autocast would resample in single precision.
                x = functional.interpolate(x, skip.shape[2:], mode=mode)
            x = stage(x + skip if self.slim else torch.cat([skip, x], dim=1))
            decoded.append(x)
        return decoded

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.decode(self.encode(images))[-1])
