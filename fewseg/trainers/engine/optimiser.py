"""The optimiser. It reads its rate from a device tensor, as a CUDA graph requires."""

from itertools import groupby
from typing import Any, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from fewseg.settings import Settings

_MOMENTUM = 0.9
# The quintic of Jordan et al. (2024): five rounds bring every singular value close to one.
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


class OptimiserSettings(Settings):
    name: Literal["adamw", "sgd", "muon"] = "muon"
    """Muon gives convolution filters orthogonalised momentum, and the rest AdamW. SGD has momentum 0.9."""
    rate: float = Field(3e-3, gt=0)
    """Peak learning rate; it falls to zero with a polynomial of power 0.9."""
    weight_decay: float = Field(0.05, ge=0)
    """Added to the gradient for SGD, else decoupled."""
    ramp_steps: int = Field(200, ge=0)
    """Steps over which the rate first rises; never more than a twentieth of the run."""

    def rate_at(self, step: int, steps: int) -> float:
        ramp = max(1, min(self.ramp_steps, steps // 20))
        return self.rate * min(1, (step + 1) / ramp) * (1 - step / steps) ** 0.9


def orthogonalised(matrices: list[Tensor]) -> list[Tensor]:
    """Roughly U V^T of the singular value decomposition, for matrices with the same number of rows.

    Each round multiplies a matrix by a polynomial of its Gram matrix. Filters are nine times wider than that or more,
    so rounds run on the Gram matrices alone, in one batch; these are formed anew once, before rounding errors grow.
    """
    a, b, c = _NEWTON_SCHULZ
    for start, rounds in enumerate((2, 3)):
        gram = torch.stack([matrix @ matrix.T for matrix in matrices])
        scale = 1 if start else (gram.diagonal(0, 1, 2).sum(1)[:, None, None] + 1e-24).rsqrt()
        gram, factor = gram * scale**2, None
        for remaining in reversed(range(rounds)):
            polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
            polynomial.diagonal(0, 1, 2).add_(a)
            factor = polynomial * scale if factor is None else polynomial @ factor
            gram = polynomial @ gram @ polynomial if remaining else gram
        assert factor is not None
        matrices = [left @ matrix for left, matrix in zip(factor, matrices, strict=True)]
    return matrices


def _as_matrix(filters: Tensor) -> Tensor:
    """A view with a row for each filter, in the order of memory: the order of the columns does not matter."""
    columns = filters.numel() // len(filters)
    return filters.detach().as_strided((len(filters), columns), (columns, 1))


class Optimiser:
    """torch's fused update functions, on state that exists from the start.

    Not a `torch.optim.Optimizer`, whose first use imports the compiler for several seconds. Nor torch's own Muon, which
    takes only matrices, and computes in bf16, which is slow on most CPUs.
    """

    def __init__(self, settings: OptimiserSettings, parameters: list[Tensor], rate: Tensor) -> None:
        self.settings, self.rate = settings, rate
        self._filters = [weight for weight in parameters if settings.name == "muon" and weight.ndim > 3]
        self._rest = [weight for weight in parameters if settings.name != "muon" or weight.ndim <= 3]
        adaptive = [] if settings.name == "sgd" else self._rest
        self._state = {
            "filter_momentum": [torch.zeros_like(weight) for weight in self._filters],
            "momentum": [torch.zeros_like(weight) for weight in self._rest],
            "square": [torch.zeros_like(weight) for weight in adaptive],
            "count": [torch.zeros_like(rate) for _ in adaptive],
        }
        parts: list[list[Any]] = [self._filters, [w.grad for w in self._filters], self._state["filter_momentum"]]
        self._matrices = [sorted(map(_as_matrix, part), key=len) for part in parts]

    def state(self) -> dict[str, Tensor]:
        """The live tensors, to be saved or copied into."""
        return {f"{kind}.{index}": part for kind, parts in self._state.items() for index, part in enumerate(parts)}

    @torch.no_grad()
    def step(self) -> None:
        state, decay = self._state, self.settings.weight_decay
        gradients: list[Any] = [weight.grad for weight in self._rest]
        options: dict[str, Any] = {"lr": self.rate, "weight_decay": decay, "fused": True, "maximize": False}
        if self.settings.name == "sgd":
            sgd(
                self._rest,
                gradients,
                list(state["momentum"]),
                momentum=_MOMENTUM,
                dampening=0,
                nesterov=False,
                **options,
            )
        else:
            options |= {
                "beta1": _MOMENTUM,
                "beta2": 0.999,
                "eps": 1e-8,
                "amsgrad": False,
                "capturable": self.rate.is_cuda,
            }
            adamw(self._rest, gradients, state["momentum"], state["square"], [], state["count"], **options)
        if self._filters:
            self._muon()

    def _muon(self) -> None:
        weights, gradients, momenta = self._matrices
        torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
        ahead = torch._foreach_lerp(gradients, momenta, _MOMENTUM)
        updates = [update for _, alike in groupby(ahead, len) for update in orthogonalised(list(alike))]
        # Scaled to the size of an AdamW update, so that one rate serves both.
        torch._foreach_mul_(updates, [0.2 * max(update.shape) ** 0.5 for update in updates])
        torch._foreach_add_(updates, weights, alpha=self.settings.weight_decay)
        torch._foreach_mul_(updates, self.rate)
        torch._foreach_sub_(weights, updates)
