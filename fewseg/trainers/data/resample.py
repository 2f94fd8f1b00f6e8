"""Separable linear resampling, smoothed where it shrinks, whole or slab by slab."""

from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor

from fewseg.imaging.resampling import tent_weights


def weights(old: int, new: int, device: torch.device | None = None) -> Tensor:
    return torch.from_numpy(tent_weights(old, new)).to(device)


def span(hits: Tensor) -> slice:
    """From the first true value of `hits` to the last."""
    first, last = hits.nonzero()[[0, -1], 0].tolist()
    return slice(first, last + 1)


def along(volume: Tensor, matrix: Tensor, axis: int) -> Tensor:
    """Apply `matrix` to one of the last three axes."""
    if axis == -1:
        return volume @ matrix.T
    if axis == -2:
        return matrix @ volume
    return (matrix @ volume.flatten(-2)).unflatten(-1, volume.shape[-2:])


def resize(volume: Tensor, shape: Sequence[int]) -> Tensor:
    """Resample the last axes of a float tensor to `shape`."""
    for axis in range(-len(shape), 0):
        if volume.shape[axis] != shape[axis]:
            volume = along(volume, weights(volume.shape[axis], shape[axis], volume.device), axis)
    return volume


def restack(slabs: Iterable[Tensor], old: int, new: int, limit: int) -> Iterator[Tensor]:
    """Resample a stream of (C, z, y, x) slabs from `old` slices in all to `new`, in slabs of `limit` at most."""
    if old == new:
        for slab in slabs:
            yield from slab.split(limit, dim=1)
        return
    matrix = weights(old, new)
    used = (matrix > 0).int()
    firsts, ends = used.argmax(1).tolist(), (old - used.flip(1).argmax(1)).tolist()
    held, start, row = None, 0, 0
    for slab in slabs:
        held = slab if held is None else torch.cat([held, slab], dim=1)
        ready = sum(end <= start + held.shape[1] for end in ends)
        while row < ready:
            stop = min(ready, row + limit)
            first, end = firsts[row], ends[stop - 1]
            yield along(held[:, first - start : end - start], matrix[row:stop, first:end].to(held.device), -3)
            row = stop
        spent = min(firsts[min(row, new - 1)] - start, held.shape[1])
        held, start = held[:, spent:], start + spent
