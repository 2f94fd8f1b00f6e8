"""BatchNorm over the batches of all workers, and at full speed for the narrow layers of a CPU."""

import math
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm

from fewseg.trainers import workers

# torch's threads each sum into one row of channels. Rows that share a cache line make the layer ten times slower.
_LINE_CHANNELS = 16
_FOLDED_CHANNELS = 256


def _folded(x: Tensor) -> Tensor:
    """(n, channels, *size) as a matrix with several voxels to a row; of a channels-last tensor, a view."""
    voxels = math.gcd(x.numel() // x.shape[1], 2 ** math.ceil(math.log2(max(1, _FOLDED_CHANNELS / x.shape[1]))))
    return x.movedim(1, -1).reshape(-1, voxels * x.shape[1])


def _unfolded(rows: Tensor, like: Tensor) -> Tensor:
    return rows.view(like.movedim(1, -1).shape).movedim(-1, 1)


class _Normalise(torch.autograd.Function):
    """torch's own kernels on the folded tensor, with their sums pooled over the fold and the workers."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, eps: float
    ) -> Tensor:
        rows = _folded(x)
        tiled = torch.stack([mean, variance, weight, bias]).tile(rows.shape[1] // len(mean))
        ctx.save_for_backward(rows, tiled)
        ctx.eps = eps
        # Detached, as autograd lets no activation work in place on a view that is made here.
        return _unfolded(functional.batch_norm(rows, tiled[0], tiled[1], tiled[2], tiled[3], eps=eps), x).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, (mean, variance, weight, _) = ctx.saved_tensors
        channels = gradient.shape[1]
        direct, *sums = torch.ops.aten.native_batch_norm_backward(
            _folded(gradient), rows, weight, mean, variance, None, None, False, ctx.eps, [True] * 3
        )
        own = torch.stack(sums).view(2, -1, channels).sum(1)
        means = workers.total(own) / (workers.count() * rows.numel() // channels)
        slope, offset = -means.tile(len(mean) // channels) * weight * (variance + ctx.eps).rsqrt()
        through_statistics = functional.batch_norm(rows, mean, variance, slope, offset, eps=ctx.eps)
        return _unfolded(direct.add_(through_statistics), gradient), *own, None, None, None


class FoldedBatchNorm(_BatchNorm):
    def _check_input_dim(self, input: Tensor) -> None:
        pass

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return super().forward(input)
        with torch.no_grad():
            rows = _folded(input)
            unused = torch.zeros(rows.shape[1])  # Running statistics in single precision make the kernel answer in it.
            means, variances = torch.batch_norm_update_stats(rows, unused, unused.clone(), 0)
            moments = torch.stack([means.double(), variances + means.double() ** 2])
            mean, square = workers.total(moments.view(2, -1, self.num_features).mean(1)) / workers.count()
            mean, variance = mean.float(), (square - mean**2).clamp(min=0).float()
            if self.running_mean is not None and self.running_var is not None:
                size = workers.count() * input.numel() // self.num_features
                self.running_mean.lerp_(mean, self.momentum or 0.1)
                self.running_var.lerp_(variance * size / (size - 1), self.momentum or 0.1)
        weight, bias = (self.weight, self.bias) if self.affine else (torch.ones_like(mean), torch.zeros_like(mean))
        return _Normalise.apply(input, weight, bias, mean, variance, self.eps)


def adapt_batch_norms(module: nn.Module, device: torch.device) -> None:
    """Give each BatchNorm of `module` the form that suits the device and the workers, keeping its weights' names."""
    if device.type == "cpu":
        for layer in module.modules():
            if isinstance(layer, _BatchNorm) and (workers.count() > 1 or layer.num_features % _LINE_CHANNELS):
                cast(Any, layer).__class__ = FoldedBatchNorm
    elif workers.count() > 1:
        nn.SyncBatchNorm.convert_sync_batchnorm(module)
