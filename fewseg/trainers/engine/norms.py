"""BatchNorm over the batches of all workers."""

from typing import Any, cast

import torch
from torch import Tensor, nn

from fewseg.console import warn
from fewseg.trainers import workers
from fewseg.trainers.runtime import Runtime

_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


class CpuSyncBatchNorm(nn.SyncBatchNorm):
    """torch's own trains on GPUs only."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return super().forward(input)
        rows = input.movedim(1, -1).reshape(-1, self.num_features).float()
        origin = rows.detach().mean(0)  # Moments about the local mean lose no digits.
        centred = rows - origin
        offset, spread, shift = centred.mean(0).double(), centred.square().mean(0).double(), origin.double()
        moments = torch.stack([shift + offset, spread + shift * (shift + 2 * offset)])
        mean, square = workers.total(moments) / workers.count()
        mean, variance = mean.float(), (square - mean**2).clamp(min=0).float()
        self._track(mean, variance, workers.count() * len(rows))
        scale = (variance + self.eps).rsqrt() * (self.weight if self.affine else 1)
        result = torch.addcmul((origin - mean) * scale + (self.bias if self.affine else 0), centred, scale)
        return result.to(input.dtype).view(input.movedim(1, -1).shape).movedim(-1, 1)

    @torch.no_grad()
    def _track(self, mean: Tensor, variance: Tensor, size: int) -> None:
        if self.running_mean is None or self.running_var is None or self.num_batches_tracked is None:
            return
        self.num_batches_tracked += 1
        momentum = 1 / float(self.num_batches_tracked) if self.momentum is None else self.momentum
        self.running_mean.lerp_(mean, momentum)
        self.running_var.lerp_(variance * size / (size - 1), momentum)


def make_synchronous(layer: nn.Module, runtime: Runtime) -> None:
    """In place, so that its weights keep their names and whatever refers to it still does."""
    cast(Any, layer).__class__ = nn.SyncBatchNorm if runtime.on_gpu else CpuSyncBatchNorm
    cast(Any, layer).process_group = None


def synchronise_batch_norms(module: nn.Module, runtime: Runtime) -> None:
    """With several workers, have torch's BatchNorms share their statistics. A subclass may do more, so it stays."""
    if workers.count() == 1:
        return
    for layer in module.modules():
        if type(layer) in _BATCH_NORMS:
            make_synchronous(layer, runtime)
    for name in {type(layer).__name__ for layer in module.modules() if isinstance(layer, _BATCH_NORMS)}:
        warn(f"{name} is a subclass of BatchNorm, so it normalises each worker's share of a batch by itself.")
