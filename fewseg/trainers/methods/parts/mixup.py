"""Mixup: interpolation between pairs of unlabelled images (equations 4 and 6 of the PICT paper)."""

import torch
from pydantic import Field
from scipy.special import betaincinv
from torch import Tensor, nn

from fewseg.trainers import workers
from fewseg.trainers.methods.base import MethodSettings

_QUANTILES = 4096


class MixupOptions(MethodSettings):
    alpha: float = Field(0.2, gt=0)
    """Mixing weights follow Beta(alpha, alpha)."""


class BetaWeights(nn.Module):
    """Draws through a table of quantiles: one uniform number a pair, whatever the number of workers."""

    quantiles: Tensor

    def __init__(self, alpha: float) -> None:
        super().__init__()
        levels = (torch.arange(_QUANTILES, dtype=torch.float64) + 0.5) / _QUANTILES
        quantiles = torch.from_numpy(betaincinv(alpha, alpha, levels.numpy())).float()
        self.register_buffer("quantiles", quantiles, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """One weight for each pair of `images`, shaped to multiply them."""
        draws = workers.uniform(len(images) // 2, *[1] * (images.ndim - 1), device=images.device)
        return self.quantiles[(draws * _QUANTILES).long()]


def mix(values: Tensor, weights: Tensor) -> Tensor:
    """Blend neighbours in the batch; neighbours, because they stay on one worker."""
    return values[1::2].lerp(values[::2], weights)
