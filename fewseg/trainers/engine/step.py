"""One optimiser step, from sampling to the teacher's update."""

import torch
from torch import Tensor

from fewseg.trainers import workers
from fewseg.trainers.data.sampler import Sampler
from fewseg.trainers.engine.optimiser import Optimiser, parameter_groups
from fewseg.trainers.methods import Method
from fewseg.trainers.runtime import Runtime
from fewseg.trainers.spec import JobSpec


class Step:
    """Everything that changes from step to step lives in a tensor, so the same kernels serve every step."""

    def __init__(self, method: Method, sampler: Sampler, spec: JobSpec, runtime: Runtime) -> None:
        self.method, self.sampler, self.spec, self.runtime = method, sampler, spec, runtime
        self.rate, self.weight, self.decay = (torch.zeros((), device=runtime.device) for _ in range(3))
        self.sums: dict[str, Tensor] = {}
        """For each loss term, its sum and the number of steps in it."""

        self.parameters: list[Tensor] = [parameter for parameter in method.parameters() if parameter.requires_grad]
        # One flat gradient makes averaging over workers a single collective, which a graph can hold.
        sizes = [parameter.numel() for parameter in self.parameters]
        self._gradient = torch.zeros(sum(sizes), device=runtime.device)
        for parameter, part in zip(self.parameters, self._gradient.split(sizes), strict=True):
            parameter.grad = part.as_strided(parameter.shape, parameter.stride())
        self.optimiser = Optimiser(parameter_groups(self.parameters, spec.optimiser), spec.optimiser, self.rate)
        self._student, self._teacher = (
            [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]
            for network in (method.student, method.teacher)
        )

    def __call__(self, with_unlabelled: bool) -> None:
        batch = self.sampler.draw(with_unlabelled, self.method.labelled_share)
        with self.runtime.autocast():
            terms = self.method.losses(batch) if with_unlabelled else self.method.supervised(batch)
        weights = dict.fromkeys(terms, self.weight) | {"supervised": self.spec.supervised_weight}
        loss = torch.stack([term * weights[name] for name, term in terms.items()]).sum()
        self._gradient.zero_()
        loss.backward()
        if workers.count() > 1:
            torch.distributed.all_reduce(self._gradient.div_(workers.count()))
        self.optimiser.step()
        with torch.no_grad():
            change = torch._foreach_sub(self._student, self._teacher)
            torch._foreach_mul_(change, 1 - self.decay)
            torch._foreach_add_(self._teacher, change)
            for name, term in (terms | {"total": loss}).items():
                if name not in self.sums:
                    self.sums[name] = torch.zeros(2, device=self.runtime.device)
                self.sums[name] += torch.stack([term, torch.ones_like(term)])

    def mean_losses(self) -> dict[str, float]:
        """Each term's mean over all workers since the last call."""
        sums = workers.total(torch.stack(list(self.sums.values()))).tolist()
        torch._foreach_zero_(list(self.sums.values()))
        return {name: value / steps for name, (value, steps) in zip(self.sums, sums, strict=True) if steps}
