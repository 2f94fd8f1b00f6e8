"""One optimiser step, from sampling to the teacher's update, and its capture in a CUDA graph."""

import torch
from torch import Tensor

from fewseg.console import warn
from fewseg.trainers import workers
from fewseg.trainers.data.sampler import Sampler
from fewseg.trainers.engine.optimiser import Optimiser
from fewseg.trainers.methods import Method
from fewseg.trainers.runtime import Runtime
from fewseg.trainers.spec import JobSpec

# Real steps run eagerly before a capture, so that cuDNN, NCCL and the optimiser have made their allocations.
_STEPS_BEFORE_CAPTURE = 3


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
        self.optimiser = Optimiser(spec.optimiser, self.parameters, self.rate)
        self._student, self._teacher = (
            [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]
            for network in (method.student, method.teacher)
        )

    def __call__(self, with_unlabelled: bool) -> None:
        batch = self.sampler.draw(with_unlabelled)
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


class Runner:
    """Runs a `Step`: replayed from a CUDA graph where capture succeeds, else eagerly."""

    def __init__(self, step: Step, wanted: bool) -> None:
        self.step = step
        self.captures = wanted and step.runtime.device.type == "cuda"
        self.failure: str | None = None
        self._graph: torch.cuda.CUDAGraph | None = None
        self._phase, self._calls = False, 0

    @property
    def graphed(self) -> bool:
        return self._graph is not None

    def __call__(self, with_unlabelled: bool) -> None:
        if with_unlabelled != self._phase:
            self._phase, self._calls, self._graph = with_unlabelled, 0, None
        if self._graph is not None:
            self._graph.replay()
            return
        # Timing cuDNN's algorithms pays for the step's fixed shapes, but not for inference, whose shapes vary.
        earlier, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
        try:
            if self.captures:
                self._warm_up()
            else:
                self.step(with_unlabelled)
        finally:
            torch.backends.cudnn.benchmark = earlier

    def _warm_up(self) -> None:
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            self.step(self._phase)
        torch.cuda.current_stream().wait_stream(side)
        self._calls += 1
        if self._calls == _STEPS_BEFORE_CAPTURE:
            self._capture()

    def _capture(self) -> None:
        """Capturing runs nothing, so it costs no step."""
        graph, device = torch.cuda.CUDAGraph(), self.step.runtime.device
        generator = torch.cuda.default_generators[device.index]
        stream, state = torch.cuda.current_stream(), generator.clone_state()
        try:
            # Thread-local: NCCL's watchdog may query events meanwhile.
            with torch.cuda.graph(graph, capture_error_mode="thread_local"):
                self.step(self._phase)
            self._graph = graph
        except RuntimeError as error:
            # A capture that breaks off leaves its stream current, and the generator marked as capturing.
            torch.cuda.set_stream(stream)
            generator.graphsafe_set_state(state)
            self.captures, self.failure = False, str(error).partition("\n")[0]
            warn(f"The step cannot be captured in a CUDA graph, so it runs eagerly: {self.failure}")
