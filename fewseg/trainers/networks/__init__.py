"""Networks by name. Each maps (n, channels, *size) images to (n, classes, *size) logits.

A network whose output does not depend on the size of its input says so with `any_size = True`; small scans then pass
through it whole instead of window by window. One with settings of its own names their class, a subclass of
`NetworkSettings`, as `Options`.
"""

from collections.abc import Callable, Mapping
from typing import Any

from torch import nn

from fewseg.errors import FewsegError, unknown
from fewseg.settings import validated
from fewseg.trainers.networks.base import Frame, NetworkSettings
from fewseg.trainers.networks.custom import build_custom, custom_class
from fewseg.trainers.networks.enet import ENet
from fewseg.trainers.networks.from_monai import SegResNet, Swin
from fewseg.trainers.networks.pnet import PNet
from fewseg.trainers.networks.unet import UNet
from fewseg.trainers.networks.vnet import VNet

__all__ = ["Frame", "NetworkSettings", "build_network", "network_builder", "network_options", "with_changes"]

Builder = Callable[[Any, Frame], nn.Module]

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
        return custom_class(name)
    if name not in NETWORKS:
        raise FewsegError(unknown("network", name, NETWORKS))
    return NETWORKS[name]


def network_options(name: str) -> type[NetworkSettings]:
    options = getattr(network_builder(name), "Options", NetworkSettings)
    if not (isinstance(options, type) and issubclass(options, NetworkSettings)):
        raise FewsegError(f"{name}.Options must subclass fewseg.trainers.networks.NetworkSettings.")
    return options


def with_changes(settings: NetworkSettings, changes: Mapping[str, Any]) -> NetworkSettings:
    """If `changes` name another network, it takes over those of `settings` that it has too."""
    options = network_options(changes.get("name", settings.name))
    return validated(options, {**settings.model_dump(include=set(options.model_fields)), **changes})


def build_network(settings: NetworkSettings, frame: Frame) -> nn.Module:
    return (build_custom if ":" in settings.name else network_builder(settings.name))(settings, frame)
