"""The optimiser. It reads its rate from a device tensor, as a CUDA graph requires."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from fewseg.settings import Settings

Tensors = list[Tensor]

_STATE = {"sgd": ["momentum"], "adamw": ["momentum", "square", "count"], "muon": ["filter_momentum"]}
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


def parameter_groups(parameters: Sequence[Tensor], settings: OptimiserSettings) -> list[dict[str, Any]]:
    """Each with the `rule` that updates it. Muon takes convolution filters, and leaves the rest to AdamW."""
    if settings.name != "muon":
        return [{"params": list(parameters), "rule": settings.name}]
    filters, rest = ([weight for weight in parameters if (weight.ndim > 3) == wanted] for wanted in (True, False))
    return [{"params": filters, "rule": "muon"}, {"params": rest, "rule": "adamw"}]


class Optimiser(torch.optim.Optimizer):
    """Muon, AdamW or SGD for each group of parameters, on state that exists from the start, as a CUDA graph requires.

    A group's `lr` is a tensor: `rate`, unless it brings its own. torch's own Muon takes only matrices, and computes in
    bf16, which is slow on most CPUs.
    """

    def __init__(self, groups: list[dict[str, Any]], settings: OptimiserSettings, rate: Tensor) -> None:
        super().__init__(groups, {"lr": rate, "weight_decay": settings.weight_decay})

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        for weight in param_group["params"]:
            for kind in _STATE[param_group["rule"]]:
                self.state[weight][kind] = torch.zeros_like(param_group["lr"] if kind == "count" else weight)

    def named_state(self) -> dict[str, Tensor]:
        """The live tensors under their names in a checkpoint, to be saved or copied into."""
        kinds = defaultdict(list)
        for state in self.state.values():
            for kind, tensor in state.items():
                kinds[kind].append(tensor)
        return {f"{kind}.{index}": part for kind, parts in kinds.items() for index, part in enumerate(parts)}

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        for group in self.param_groups:
            if weights := [weight for weight in group["params"] if weight.grad is not None]:
                state = ([self.state[weight][kind] for weight in weights] for kind in _STATE[group["rule"]])
                with torch.no_grad():
                    _RULES[group["rule"]](group, weights, [weight.grad for weight in weights], *state)
        return loss


def _shared(group: dict[str, Any]) -> dict[str, Any]:
    return {"lr": group["lr"], "weight_decay": group["weight_decay"], "fused": True, "maximize": False}


def _sgd(group: dict[str, Any], weights: Tensors, gradients: Tensors, momenta: list[Any]) -> None:
    sgd(weights, gradients, momenta, momentum=_MOMENTUM, dampening=0, nesterov=False, **_shared(group))


def _adamw(
    group: dict[str, Any], weights: Tensors, gradients: Tensors, momenta: Tensors, squares: Tensors, counts: Tensors
) -> None:
    options: dict[str, Any] = _shared(group) | {"amsgrad": False, "capturable": group["lr"].is_cuda}
    adamw(weights, gradients, momenta, squares, [], counts, beta1=_MOMENTUM, beta2=0.999, eps=1e-8, **options)


def _muon(group: dict[str, Any], *tensors: Tensors) -> None:
    weights, gradients, momenta = (sorted(map(_as_matrix, part), key=len) for part in tensors)
    torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
    ahead = torch._foreach_lerp(gradients, momenta, _MOMENTUM)
    updates = [update for _, alike in groupby(ahead, len) for update in orthogonalised(list(alike))]
    # Scaled to the size of an AdamW update, so that one rate serves both.
    torch._foreach_mul_(updates, [0.2 * max(update.shape) ** 0.5 for update in updates])
    torch._foreach_add_(updates, weights, alpha=group["weight_decay"])
    torch._foreach_mul_(updates, group["lr"])
    torch._foreach_sub_(weights, updates)


_RULES: dict[str, Callable[..., None]] = {"sgd": _sgd, "adamw": _adamw, "muon": _muon}
