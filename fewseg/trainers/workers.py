"""What makes several workers compute what one would on the same total batch.

Every worker seeds its generator alike, draws for the whole batch and keeps its share. Sums that span the batch go
through `total`, and the step averages gradients. With one worker all of this does nothing.
"""

from collections.abc import Sequence
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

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
