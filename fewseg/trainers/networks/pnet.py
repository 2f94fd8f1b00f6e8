"""P-Net: dilated convolutions at full resolution, with no pooling."""

import torch
from torch import Tensor, nn

from fewseg.trainers.networks.base import Frame, NetworkSettings, block, conv
from fewseg.trainers.networks.parts import CHANNEL_DROPOUT, norm_and_activation

_DILATIONS = (1, 2, 4, 8, 16)


class PNet(nn.Module):
    def __init__(self, settings: NetworkSettings, frame: Frame) -> None:
        super().__init__()
        dims, width = frame.dims, 4 * settings.width
        self.any_size = settings.norm == "batch"
        self.stages = nn.ModuleList(
            nn.Sequential(
                *block(settings, dims, width if index else frame.channels, width, dilation),
                *block(settings, dims, width, width, dilation),
            )
            for index, dilation in enumerate(_DILATIONS)
        )
        joined, activation = len(_DILATIONS) * width, norm_and_activation(settings, dims, width)[1]
        dropout = CHANNEL_DROPOUT[dims](0.6 * settings.dropout)
        self.head = nn.Sequential(
            *(conv(dims, joined, joined, 1), activation),
            *(conv(dims, joined, 2 * width, 1), activation, dropout),
            *(conv(dims, 2 * width, width, 1), activation, dropout),
            conv(dims, width, frame.classes, 1),
        )

    def forward(self, images: Tensor) -> Tensor:
        features = [images]
        for stage in self.stages:
            features.append(stage(features[-1]))
        return self.head(torch.cat(features[1:], dim=1))
