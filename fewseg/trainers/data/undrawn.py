"""Labelled patches from scans in which only some classes were drawn."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fewseg.imaging.classes import IGNORE

_IMPOSSIBLE = -1e4


@dataclass(frozen=True)
class Undrawn:
    labels: Tensor
    """Label maps (n, *patch) in which 0 means "background, or an undrawn class"."""
    classes: Tensor
    """(n, IGNORE), whether each class went undrawn in each patch's scan."""

    def certain(self) -> Tensor:
        """The label maps, with 0 only where it means background alone."""
        return self.labels.masked_fill((self.labels == 0) & _per_voxel(self.classes.any(1), self.labels), IGNORE)

    def marginal(self, logits: Tensor) -> Tensor:
        """Logits in which the background stands for the undrawn classes too (Shi et al., 2021)."""
        background, others = logits.float().tensor_split([1], 1)
        merged = _per_voxel(self.classes[:, 1 : logits.shape[1]], logits)
        background = torch.cat([background, others.masked_fill(~merged, _IMPOSSIBLE)], 1).logsumexp(1, keepdim=True)
        return torch.cat([background, others.masked_fill(merged, _IMPOSSIBLE)], 1)


def _per_voxel(values: Tensor, like: Tensor) -> Tensor:
    return values[..., *[None] * (like.ndim - values.ndim)]
