"""Networks by name. Each maps (n, channels, *size) images to (n, classes, *size) logits.

A network whose output does not depend on the size of its input says so with `any_size = True`; small scans then pass
through it whole instead of window by window.
"""

from collections.abc import Callable

from torch import nn

from fewseg.errors import FewsegError, unknown
from fewseg.trainers.networks.base import Frame, NetworkSettings
from fewseg.trainers.networks.custom import build_own, own_class
from fewseg.trainers.networks.enet import ENet
from fewseg.trainers.networks.from_monai import SegResNet, Swin
from fewseg.trainers.networks.pnet import PNet
from fewseg.trainers.networks.unet import UNet
from fewseg.trainers.networks.vnet import VNet

__all__ = ["Frame", "NetworkSettings", "build_network", "network_builder"]

Builder = Callable[[NetworkSettings, Frame], nn.Module]

NETWORKS: dict[str, Builder] = {
    "unet": UNet,
    "vnet": VNet,
    "enet": ENet,
    "pnet": PNet,
    "swin": Swin,
    "segresnet": SegResNet,
}


def network_builder(name: str) -> Builder:
    if ":" in name:
        return own_class(name)
    if name not in NETWORKS:
        raise FewsegError(unknown("network", name, NETWORKS))
    return NETWORKS[name]


def build_network(settings: NetworkSettings, frame: Frame) -> nn.Module:
    return (build_own if ":" in settings.name else network_builder(settings.name))(settings, frame)
