"""Layers that several networks share, in 2D or 3D."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn
from torch.nn import functional

from fewseg.trainers.networks.base import NetworkSettings, block

CONV: dict[int, Callable[..., nn.Module]] = {2: nn.Conv2d, 3: nn.Conv3d}
TRANSPOSED: dict[int, Callable[..., nn.Module]] = {2: nn.ConvTranspose2d, 3: nn.ConvTranspose3d}
CHANNEL_DROPOUT = {2: nn.Dropout2d, 3: nn.Dropout3d}


def norm_and_activation(settings: NetworkSettings, dims: int, width: int) -> list[nn.Module]:
    return block(settings, dims, 1, width)[1:]


def pooling_strides(patch: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Up to four poolings, each halving the axes that are still long enough."""
    strides: list[tuple[int, ...]] = []
    while len(strides) < 4 and max(patch) >= 8:
        strides.append(tuple(2 if side >= 8 else 1 for side in patch))
        patch = tuple(side // stride for side, stride in zip(patch, strides[-1], strict=True))
    return strides


def padded(x: Tensor, size: Sequence[int]) -> Tensor:
    """`x` with zeros after each axis, up to `size`."""
    missing = [want - side for want, side in zip(size, x.shape[2:], strict=True)]
    return functional.pad(x, [pad for amount in reversed(missing) for pad in (0, amount)])


class Padded(nn.Module):
    """Lets a `body` that needs multiples of `grain` take any size."""

    def __init__(self, body: nn.Module, grain: int, least: int = 0) -> None:
        super().__init__()
        self.body, self.grain, self.least = body, grain, least

    def forward(self, images: Tensor) -> Tensor:
        sides = [int(side) for side in images.shape[2:]]
        size = [max(self.least, side + -side % self.grain) for side in sides]
        if size == sides:
            return self.body(images)
        return self.body(padded(images, size))[..., *(slice(side) for side in sides)]
