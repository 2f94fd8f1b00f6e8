"""E-Net: narrow residual bottlenecks, mostly at an eighth of the resolution."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewseg.trainers.networks.base import Frame, NetworkSettings, conv
from fewseg.trainers.networks.parts import CHANNEL_DROPOUT, CONV, TRANSPOSED, Padded, norm_and_activation

_POOL = {2: nn.MaxPool2d, 3: nn.MaxPool3d}
# The middle of each bottleneck at the coarsest scale: a dilation, or None for a kernel of five, an axis at a time.
_CONTEXT = (1, 2, None, 4, 1, 8, None, 16) * 2


class _Layers:
    """Makes the layers of one part of the network."""

    def __init__(self, settings: NetworkSettings, dims: int, activation: type[nn.Module], dropout: float) -> None:
        self.settings, self.dims, self.activation, self.dropout = settings, dims, activation, dropout * settings.dropout

    def norm(self, width: int) -> nn.Module:
        return norm_and_activation(self.settings, self.dims, width)[0]

    def plain(self, before: int, after: int, size: int, dilation: int = 1) -> nn.Module:
        return conv(self.dims, before, after, size, bias=False, dilation=dilation)

    def branch(self, inner: int, after: int, *narrow: nn.Module) -> nn.Sequential:
        """The `narrow` convolutions, which all give `inner` channels, and then one that widens to `after`."""
        layers = [layer for first in narrow for layer in (first, self.norm(inner), self.activation())]
        last = self.plain(inner, after, 1), self.norm(after), self.activation()
        return nn.Sequential(*layers, *last, CHANNEL_DROPOUT[self.dims](self.dropout))


def _inner(width: int) -> int:
    return max(2, width // 4)


def _doubled(x: Tensor) -> Tensor:
    return functional.interpolate(x, scale_factor=2.0)


class _Bottleneck(nn.Module):
    def __init__(self, make: _Layers, width: int, dilation: int | None = 1) -> None:
        super().__init__()
        inner, axes = _inner(width), range(make.dims)
        if dilation:
            middle = [make.plain(inner, inner, 3, dilation)]
        else:
            sizes = [tuple(5 if axis == long else 1 for axis in axes) for long in axes]
            middle = [CONV[make.dims](inner, inner, size, 1, [s // 2 for s in size], bias=False) for size in sizes]
        self.branch = make.branch(inner, width, make.plain(width, inner, 1), *middle)
        self.activation = make.activation()

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(x + self.branch(x))


class _Down(nn.Module):
    def __init__(self, make: _Layers, before: int, after: int) -> None:
        super().__init__()
        inner = _inner(before)
        shrink = CONV[make.dims](before, inner, 2, 2, bias=False)
        self.branch = make.branch(inner, after, shrink, make.plain(inner, inner, 3))
        self.pool, self.activation = _POOL[make.dims](2), make.activation()
        self.padding = [0, 0] * make.dims + [0, after - before]

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Also gives where the maxima were: a mask, because unpooling by index does not export to ONNX."""
        pooled = self.pool(x)
        return self.activation(functional.pad(pooled, self.padding) + self.branch(x)), x == _doubled(pooled.detach())


class _Up(nn.Module):
    def __init__(self, make: _Layers, before: int, after: int) -> None:
        super().__init__()
        inner = _inner(before)
        widen = TRANSPOSED[make.dims](inner, inner, 2, 2, bias=False)
        self.branch = make.branch(inner, after, make.plain(before, inner, 1), widen)
        self.narrow, self.activation = nn.Sequential(make.plain(before, after, 1), make.norm(after)), make.activation()

    def forward(self, x: Tensor, maxima: Tensor) -> Tensor:
        return self.activation(_doubled(self.narrow(x)) * maxima + self.branch(x))


class _Body(nn.Module):
    def __init__(self, settings: NetworkSettings, frame: Frame) -> None:
        super().__init__()
        dims, width = frame.dims, max(settings.width, 2 * frame.channels)
        early, down = _Layers(settings, dims, nn.PReLU, 0.02), _Layers(settings, dims, nn.PReLU, 0.2)
        up = _Layers(settings, dims, nn.ReLU, 0.2)
        self.stem = CONV[dims](frame.channels, width - frame.channels, 3, 2, 1, bias=False)
        self.pool, self.after_stem = _POOL[dims](3, 2, 1), nn.Sequential(early.norm(width), nn.PReLU())
        self.down_1 = _Down(early, width, 4 * width)
        self.stage_1 = nn.Sequential(*(_Bottleneck(early, 4 * width) for _ in range(4)))
        self.down_2 = _Down(down, 4 * width, 8 * width)
        self.stage_2 = nn.Sequential(*(_Bottleneck(down, 8 * width, dilation) for dilation in _CONTEXT))
        self.up_1 = _Up(up, 8 * width, 4 * width)
        self.stage_3 = nn.Sequential(_Bottleneck(up, 4 * width), _Bottleneck(up, 4 * width))
        self.up_2 = _Up(up, 4 * width, width)
        self.head = nn.Sequential(_Bottleneck(up, width), TRANSPOSED[dims](width, frame.classes, 3, 2, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        x = self.stem(images)
        x, fine = self.down_1(self.after_stem(torch.cat([x, self.pool(images).to(x.dtype)], dim=1)))
        x, coarse = self.down_2(self.stage_1(x))
        x = self.stage_3(self.up_1(self.stage_2(x), coarse))
        return self.head(self.up_2(x, fine))


class ENet(Padded):
    def __init__(self, settings: NetworkSettings, frame: Frame) -> None:
        # Normalisation needs more than one voxel at the coarsest scale.
        super().__init__(_Body(settings, frame), 8, least=16 if max(frame.patch) <= 8 else 0)
