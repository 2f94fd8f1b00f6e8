"""Running the student through `torch.compile`, for as long as that works."""

import math

import torch

from fewseg.console import warn
from fewseg.trainers import workers
from fewseg.trainers.engine.step import Step
from fewseg.trainers.runtime import first_line

# An estimate for GPUs, of a minute to compile and a fifth of a step saved. On a CPU compiling saves nothing.
_VOXELS_THAT_REPAY = 4e10


def worth_compiling(step: Step) -> bool:
    spec, plan = step.spec, step.sampler.plan
    voxels = 2 * spec.steps * spec.total_batch(plan.dims, 1) * math.prod(plan.patch)
    repays = step.runtime.on_gpu and workers.count() == 1 and voxels > _VOXELS_THAT_REPAY
    return repays if spec.compile is None else spec.compile


class Compiler:
    """Runs a `Step`: with its student compiled where that is wanted and succeeds, else as it is."""

    def __init__(self, step: Step, wanted: bool) -> None:
        self.step, self.compiled = step, wanted
        self.failure: str | None = None
        self._proven: set[bool] = set()
        if wanted:
            torch.compiler.reset()  # The networks of earlier trials would count towards its limit of recompilations.
            # Short of the full graph, it would skip what it cannot compile without a word.
            step.method.student.compile(dynamic=False, fullgraph=True)

    def __call__(self, with_unlabelled: bool) -> None:
        if self.failure is not None:
            self._uncompiled(with_unlabelled)
            return
        try:
            self.step(with_unlabelled)
        except Exception as error:  # The compiler's errors have no public class, but each phase compiles only once.
            if not self.compiled or with_unlabelled in self._proven or isinstance(error, torch.OutOfMemoryError):
                raise
            self._uncompiled(with_unlabelled)  # If compiling was not the cause, this raises too.
            self.compiled, self.failure = False, first_line(error)
            warn(f"torch.compile failed, so the network runs uncompiled: {self.failure}")
        self._proven.add(with_unlabelled)

    def _uncompiled(self, with_unlabelled: bool) -> None:
        with torch.compiler.set_stance("force_eager"):
            self.step(with_unlabelled)
