"""Optimisers that read their rate from a device tensor, as a CUDA graph requires."""

from typing import Any, Literal

import torch
from pydantic import Field
from torch import Tensor

from fewseg.settings import Settings

_MOMENTUM = 0.9
# The quintic of Jordan et al. (2024): five rounds bring every singular value close to one.
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


class OptimiserSettings(Settings):
    name: Literal["adamw", "sgd", "muon"] = "muon"
    """Muon needs far fewer steps than AdamW, each a little dearer. SGD has momentum 0.9."""
    rate: float = Field(3e-3, gt=0)
    """Peak learning rate; it falls to zero with a polynomial of power 0.9."""
    weight_decay: float = Field(0.05, ge=0)
    """Added to the gradient for SGD, else decoupled."""
    ramp_steps: int = Field(200, ge=0)
    """Steps over which the rate first rises; never more than a twentieth of the run."""

    def rate_at(self, step: int, steps: int) -> float:
        ramp = max(1, min(self.ramp_steps, steps // 20))
        return self.rate * min(1, (step + 1) / ramp) * (1 - step / steps) ** 0.9


def orthogonalised(matrix: Tensor) -> Tensor:
    """Roughly U V^T of the singular value decomposition."""
    a, b, c = _NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix


class Muon(torch.optim.AdamW):
    """Orthogonalised momentum for convolution filters, and AdamW for the rest.

    torch's own Muon takes only matrices, and computes in bf16, which is slow on most CPUs.
    """

    def __init__(self, parameters: list[Tensor], rate: Tensor, **options: Any) -> None:
        self.filters = [parameter for parameter in parameters if parameter.ndim > 3]
        super().__init__([parameter for parameter in parameters if parameter.ndim <= 3], rate, **options)

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:
        super().step()
        rate, decay = self.param_groups[0]["lr"], self.param_groups[0]["weight_decay"]
        for weight in self.filters:
            assert weight.grad is not None
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
            momentum = self.state[weight]["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
            ahead = weight.grad.lerp(momentum, _MOMENTUM).movedim(1, -1)
            update = orthogonalised(ahead.flatten(1))
            # Scaled to the size of an AdamW update, so that one rate serves both.
            update = update.view(ahead.shape).movedim(-1, 1) * (0.2 * max(update.shape) ** 0.5)
            weight.sub_(update.add_(weight, alpha=decay) * rate)


def build_optimiser(settings: OptimiserSettings, parameters: list[Tensor], rate: Tensor) -> torch.optim.Optimizer:
    if settings.name == "sgd":
        return torch.optim.SGD(parameters, rate, momentum=_MOMENTUM, weight_decay=settings.weight_decay, fused=True)
    kind = Muon if settings.name == "muon" else torch.optim.AdamW
    return kind(parameters, rate, weight_decay=settings.weight_decay, fused=True, capturable=rate.is_cuda)
