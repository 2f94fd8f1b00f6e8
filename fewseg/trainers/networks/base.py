"""What every network is built from."""

from dataclasses import dataclass
from typing import Literal

from pydantic import Field
from torch import nn

from fewseg.settings import Settings


class NetworkSettings(Settings):
    """What every network has. A network may add settings of its own."""

    name: str = "unet"
    """`unet`, `vnet`, `enet`, `pnet`, `swin`, `segresnet`, or your own class as `module:Class`."""
    width: int = Field(16, ge=2)
    """Channels at the finest level."""
    slim: bool = False
    """U-Net only: narrower deep levels, added skips and one convolution a decoder level."""
    norm: Literal["batch", "instance"] = "batch"
    """The normalisation layer."""
    activation: Literal["leaky_relu", "relu"] = "leaky_relu"
    """The non-linearity."""
    dropout: float = Field(0.15, ge=0, lt=1)
    """At the coarsest level; finer levels have less."""
    start_from: str | None = None
    """An earlier fewseg model whose weights to start from."""


@dataclass(frozen=True)
class Frame:
    """What the data demand of a network."""

    channels: int
    classes: int
    patch: tuple[int, ...]

    @property
    def dims(self) -> int:
        return len(self.patch)


def conv(dims: int, before: int, after: int, size: int, *, bias: bool = True, dilation: int = 1) -> nn.Module:
    kind = nn.Conv2d if dims == 2 else nn.Conv3d
    return kind(before, after, size, padding=dilation * (size // 2), dilation=dilation, bias=bias)


def block(settings: NetworkSettings, dims: int, before: int, after: int, dilation: int = 1) -> list[nn.Module]:
    """Convolution, normalisation and activation. The convolution has no bias, which normalisation would remove."""
    if settings.norm == "batch":
        norm: nn.Module = nn.BatchNorm2d(after) if dims == 2 else nn.BatchNorm3d(after)
    else:
        norm = nn.GroupNorm(after, after)  # InstanceNorm, from kernels that keep the channels-last layout on a CPU.
    activation = nn.ReLU(inplace=True) if settings.activation == "relu" else nn.LeakyReLU(inplace=True)
    return [conv(dims, before, after, 3, bias=False, dilation=dilation), norm, activation]
