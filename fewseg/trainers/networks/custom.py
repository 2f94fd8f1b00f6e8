"""A user's own network, named as `module:Class`. The name may come from a saved model, and so from a stranger."""

import os
import sys
from pathlib import Path
from pkgutil import resolve_name

import torch
from torch import nn

from fewseg.errors import FewsegError
from fewseg.trainers.networks.base import Frame, NetworkSettings


def _is_stray_folder(package: str) -> bool:
    """Python would import from any folder in the working directory, and one of those may be a downloaded model."""
    listed = [Path(entry).resolve() for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    return package not in sys.modules and Path(package).is_dir() and Path.cwd().resolve() not in listed


def custom_class(name: str) -> type[nn.Module]:
    package, *modules = name.partition(":")[0].split(".")
    if "__main__" in modules:
        raise FewsegError(f"The network {name!r} names a program, which importing would run.")
    if _is_stray_folder(package):
        raise FewsegError(
            f"The network {name!r} would run code from the folder {package!r} here. If you trust it, set PYTHONPATH=."
        )
    try:
        found = resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise FewsegError(f"Cannot import the network {name!r}: {error}. Is its module on PYTHONPATH?") from None
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise FewsegError(f"The network {name!r} is not a subclass of torch.nn.Module.")
    return found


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
