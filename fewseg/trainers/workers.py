"""What makes several workers compute what one would on the same total batch.

Every worker seeds its generator alike, draws for the whole batch and keeps its share. Sums that span the batch go
through `total`, and the step averages gradients. With one worker all of this does nothing.
"""

from collections.abc import Sequence
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

T = TypeVar("T")


def count() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if count() > 1 else 0


def uniform(rows: int, *shape: int, device: torch.device) -> Tensor:
    """This worker's `rows` of a draw from U(0, 1)."""
    return torch.rand(count(), rows, *shape, device=device)[rank()]


def normal(rows: int, *shape: int, device: torch.device) -> Tensor:
    """This worker's `rows` of a draw from N(0, 1)."""
    return torch.randn(count(), rows, *shape, device=device)[rank()]


class _Total(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        values = values.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(values)
        return values

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _Total.apply(gradient)


def total(values: Tensor) -> Tensor:
    """The sum over workers; gradients flow back to each."""
    return _Total.apply(values) if count() > 1 else values


def share(items: Sequence[T]) -> Sequence[T]:
    """This worker's part of some work."""
    return items[rank() :: count()]


def gather(results: Sequence[T]) -> list[T]:
    """The results of every worker's `share`, in the order of the items."""
    if count() == 1:
        return list(results)
    parts: list[Any] = [None] * count()
    dist.all_gather_object(parts, list(results))
    return [parts[index % count()][index // count()] for index in range(sum(map(len, parts)))]


class SharedBatchNorm(nn.modules.batchnorm._BatchNorm):
    """BatchNorm over all workers' batches. Unlike torch's SyncBatchNorm, it also runs on CPUs."""

    def _check_input_dim(self, input: Tensor) -> None:
        pass

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return super().forward(input)
        values, axes = input.float(), [0, *range(2, input.ndim)]
        variance, mean = torch.var_mean(values, axes, correction=0)
        mean, square = total(torch.stack([mean, variance + mean**2])) / count()
        variance = (square - mean**2).clamp(min=0)
        if self.running_mean is not None and self.running_var is not None:
            size = count() * input.numel() // input.shape[1]
            self.running_mean.lerp_(mean.detach(), self.momentum or 0.1)
            self.running_var.lerp_(variance.detach() * size / (size - 1), self.momentum or 0.1)
        scale = (variance + self.eps).rsqrt() * (self.weight if self.affine else 1)
        shift = (self.bias if self.affine else 0) - mean * scale
        shape = (-1, *[1] * (input.ndim - 2))
        return torch.addcmul(shift.view(shape), values, scale.view(shape)).to(input.dtype)


def share_statistics(module: nn.Module) -> None:
    """Make every BatchNorm of `module` a shared one, with its weights and their names as they are."""
    for layer in module.modules() if count() > 1 else ():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            layer.__class__ = SharedBatchNorm
