"""The V-Net of the semi-supervised benchmarks: strided convolutions, added skips, kernels of three.

MONAI's is the original, with kernels of five and five times the weights; its width is fixed and must be a multiple of
the number of channels.
"""

from itertools import pairwise

from torch import Tensor, nn

from fewseg.trainers.networks.base import Frame, NetworkSettings, block, conv
from fewseg.trainers.networks.parts import (
    CHANNEL_DROPOUT,
    CONV,
    TRANSPOSED,
    norm_and_activation,
    padded,
    pooling_strides,
)

_CONVOLUTIONS = (1, 2, 3, 3, 3)


class VNet(nn.Module):
    def __init__(self, settings: NetworkSettings, frame: Frame) -> None:
        super().__init__()
        dims, strides = frame.dims, pooling_strides(frame.patch)
        self.any_size = settings.norm == "batch"
        self.widths = [settings.width * 2**level for level in range(len(strides) + 1)]

        def stage(level: int) -> list[nn.Module]:
            width = self.widths[level]
            return [layer for _ in range(_CONVOLUTIONS[level]) for layer in block(settings, dims, width, width)]

        self.down = nn.ModuleList([nn.Sequential(*block(settings, dims, frame.channels, settings.width))])
        self.widen, self.up = nn.ModuleList(), nn.ModuleList()
        for level, ((fine, coarse), stride) in enumerate(zip(pairwise(self.widths), strides, strict=True)):
            shrink = CONV[dims](fine, coarse, stride, stride, bias=False)
            self.down.append(nn.Sequential(shrink, *norm_and_activation(settings, dims, coarse), *stage(level + 1)))
            widen = TRANSPOSED[dims](coarse, fine, stride, stride, bias=False)
            self.widen.insert(0, nn.Sequential(widen, *norm_and_activation(settings, dims, fine)))
            self.up.insert(0, nn.Sequential(*stage(level)))
        self.dropout = CHANNEL_DROPOUT[dims](settings.dropout)
        self.head = nn.Sequential(CHANNEL_DROPOUT[dims](settings.dropout), conv(dims, settings.width, frame.classes, 1))

    def encode(self, images: Tensor) -> list[Tensor]:
        features = [images]
        for stage in self.down:
            features.append(stage(features[-1]))
        return [*features[1:-1], self.dropout(features[-1])]

    def decode(self, features: list[Tensor]) -> list[Tensor]:
        *skips, x = features
        decoded = []
        for widen, stage, skip in zip(self.widen, self.up, reversed(skips), strict=True):
            x = widen(x)
            x = stage(padded(x, skip.shape[2:]) + skip)  # Halving dropped the last voxel of an odd side.
            decoded.append(x)
        return decoded

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.decode(self.encode(images))[-1])
