"""Networks from MONAI, which takes seconds to import and so is loaded only when one is built.

Both normalise by groups of channels, which also works where the coarsest scale is a single voxel.
"""

import math

from fewseg.trainers.networks.base import Frame, NetworkSettings
from fewseg.trainers.networks.parts import Padded

# Sides are multiples of 32, which these windows mostly divide; each holds 64 tokens.
_WINDOW = {2: 8, 3: 4}


class Swin(Padded):
    def __init__(self, settings: NetworkSettings, frame: Frame) -> None:
        from monai.networks.nets import SwinUNETR

        body = SwinUNETR(
            spatial_dims=frame.dims,
            in_channels=frame.channels,
            out_channels=frame.classes,
            feature_size=12 * math.ceil(settings.width / 8),
            window_size=_WINDOW[frame.dims],
            norm_name=("group", {"num_groups": 4}),
            dropout_path_rate=0.4 * settings.dropout,
            downsample="mergingv2",
        )
        super().__init__(body, 32)


class SegResNet(Padded):
    def __init__(self, settings: NetworkSettings, frame: Frame) -> None:
        from monai.networks.nets import SegResNet

        body = SegResNet(
            spatial_dims=frame.dims,
            in_channels=frame.channels,
            out_channels=frame.classes,
            init_filters=settings.width,
            dropout_prob=0.4 * settings.dropout or None,
            norm=("group", {"num_groups": math.gcd(settings.width, 8)}),
        )
        super().__init__(body, 8)
