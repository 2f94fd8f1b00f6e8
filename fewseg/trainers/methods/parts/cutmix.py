"""CutMix: boxes, and pasting them from one image of a batch into another."""

import torch
from torch import Tensor

from fewseg.trainers import workers


def boxes(shares: Tensor, patch: tuple[int, ...]) -> Tensor:
    """Masks (n, *patch) of boxes that lie anywhere inside the patch and span `shares` (n, d) of its sides."""
    count, dims = shares.shape
    places = workers.uniform(count, dims, device=shares.device)
    inside = torch.ones(count, *[1] * dims, dtype=torch.bool, device=shares.device)
    for axis, side in enumerate(patch):
        length = (shares[:, axis, None].clamp(max=1) * side).floor()
        offsets = torch.arange(side, device=shares.device) - (places[:, axis, None] * (side - length + 1)).floor()
        spanned = (offsets >= 0) & (offsets < length)
        inside = inside & spanned.view(count, *[1] * axis, side, *[1] * (dims - axis - 1))
    return inside


def paste(inner: Tensor, outer: Tensor, mask: Tensor) -> Tensor:
    """`inner` where `mask` holds, else `outer`; for images and label maps alike."""
    return torch.where(mask[:, None] if outer.ndim > mask.ndim else mask, inner, outer)


def neighbours(values: Tensor) -> Tensor:
    """Each pair of the batch swapped, as a pair stays on one worker. An odd last member is its own partner."""
    return values[(torch.arange(len(values), device=values.device) ^ 1).clamp(max=len(values) - 1)]
