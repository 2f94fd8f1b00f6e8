"""A user's own network, named as `module:Class`."""

import torch
from torch import nn

from fewseg.errors import FewsegError
from fewseg.trainers.networks.base import Frame, NetworkSettings
from fewseg.trust import own_class


def custom_class(name: str) -> type[nn.Module]:
    return own_class("network", name, nn.Module)


def build_custom(settings: NetworkSettings, frame: Frame) -> nn.Module:
    """Build it and pass one patch through it, so that a mistake is named before training starts."""
    kind, given, wanted = (
        custom_class(settings.name),
        (1, frame.channels, *frame.patch),
        (1, frame.classes, *frame.patch),
    )
    try:
        network = kind(settings, frame)
        with torch.no_grad():
            logits = network.eval()(torch.zeros(given))
    except (TypeError, ValueError, RuntimeError) as error:
        raise FewsegError(
            f"The network {settings.name!r} must be built as {kind.__name__}(settings, frame) and take images of "
            f"{given}, but: {error}"
        ) from error
    found = tuple(logits.shape) if isinstance(logits, torch.Tensor) else f"a {type(logits).__name__}"
    if found != wanted:
        raise FewsegError(f"The network {settings.name!r} must turn {given} into logits of {wanted}; it gave {found}.")
    return network.train()
