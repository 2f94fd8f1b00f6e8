"""Networks by name. Each maps (n, channels, *size) images to (n, classes, *size) logits.

A network whose output does not depend on the size of its input says so with `any_size = True`; small scans then pass
through it whole instead of window by window.
"""

from collections.abc import Callable

from torch import nn

from fewseg.errors import FewsegError, unknown
from fewseg.trainers.networks.base import Frame, NetworkSettings
from fewseg.trainers.networks.unet import UNet

__all__ = ["Frame", "NetworkSettings", "build_network", "network_builder"]

Builder = Callable[[NetworkSettings, Frame], nn.Module]

NETWORKS: dict[str, Builder] = {"unet": UNet}


def network_builder(name: str) -> Builder:
    if name not in NETWORKS:
        raise FewsegError(unknown("network", name, NETWORKS))
    return NETWORKS[name]


def build_network(settings: NetworkSettings, frame: Frame) -> nn.Module:
    return network_builder(settings.name)(settings, frame)
