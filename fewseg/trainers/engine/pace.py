"""How long a run will take, from a few steps and passes of networks that are then thrown away."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch

from fewseg.trainers import workers
from fewseg.trainers.engine.assembly import JobData, build_step
from fewseg.trainers.engine.graph import STEPS_BEFORE_CAPTURE, Runner
from fewseg.trainers.inference.sliding_window import Segmenter
from fewseg.trainers.methods import Method, method_class
from fewseg.trainers.runtime import Runtime
from fewseg.trainers.spec import JobSpec

# For each voxel of a scan's own grid: reading it, resampling there and back, cleaning, and surface distances.
_SECONDS_TO_SCORE_A_VOXEL = 4e-8
_PICTURED_CASES = 3


@dataclass(frozen=True)
class Pace:
    """All in seconds."""

    labelled_step: float
    unlabelled_step: float
    """A step once the unlabelled terms have started."""
    labelling: float
    """Pseudo-labelling, for each voxel that passes the network."""
    validation: float
    closing: float
    """The saved model's scores."""
    step_voxels: int
    unlabelled_voxels: int
    """Of all the unlabelled scans, in all their views."""

    @classmethod
    def measure(cls, spec: JobSpec, data: JobData, trial_seconds: float = 1) -> "Pace":
        runtime, plan = Runtime.choose(spec.device, spec.precision), data.plan
        step = build_step(spec, data, runtime)
        step.sampler.advance(0)
        runner = Runner(step, spec.graph)
        labelled = seconds_each(lambda: runner(False), runtime, trial_seconds / 2)
        if not data.unlabelled:
            unlabelled = labelled
        elif type(step.method).between is Method.between:
            unlabelled = seconds_each(lambda: runner(True), runtime, trial_seconds / 2)
        else:  # Its losses may need what `between` does.
            unlabelled = 1.85 * labelled

        segmenter = Segmenter(step.method.teacher, plan, runtime)
        window = torch.zeros(plan.channels, *[4] * (plan.dims == 2), *plan.patch)
        views = len(segmenter.views)
        voxel = seconds_each(lambda: [*segmenter.probabilities(window)], runtime, 0) / (views * window[0].numel())
        voxel /= workers.count()

        def passed(shapes: list[tuple[int, ...]]) -> int:
            return sum(map(segmenter.voxels_passed, shapes))

        dataset, scoring = data.dataset, spec.scoring
        scored = [*dataset.validation[:_PICTURED_CASES], *dataset.validation, *(dataset.test if scoring.test else ())]
        passes = {scoring.enhanced: views if scoring.enhanced else 1} | ({False: 1} if scoring.plain else {})
        closing = voxel * sum(passes.values()) * passed([plan.prepared_shape(case.grid) for case in scored])
        own_voxels = sum(math.prod(case.grid.shape) for case in scored) * len(passes) / workers.count()
        shapes = [case.shape for case in data.unlabelled]
        unlabelled_voxels = sum(map(math.prod, shapes))
        return cls(
            labelled,
            unlabelled,
            labelling=voxel * passed(shapes) / max(1, unlabelled_voxels),
            validation=voxel * passed([case.shape for case in data.validation]),
            closing=closing + _SECONDS_TO_SCORE_A_VOXEL * own_voxels,
            step_voxels=2 * spec.total_batch(plan.dims, workers.count()) * math.prod(plan.patch),
            unlabelled_voxels=views * unlabelled_voxels,
        )

    def seconds(self, spec: JobSpec, done: int = 0) -> float:
        """For the rest of a run that has `done` steps behind it."""
        start = math.ceil(spec.warmup.start * spec.steps)
        first, second = max(0, start - done), spec.steps - max(start, done)
        voxels = method_class(spec.method.name).labelled_between_steps(
            spec.method, (spec.steps - start) * self.step_voxels, self.unlabelled_voxels
        )
        steps = first * self.labelled_step + second * self.unlabelled_step
        labelling = voxels * self.labelling * second / max(1, spec.steps - start)
        return steps + labelling + self.validation * spec.scoring.validations * (1 - done / spec.steps) + self.closing


def seconds_each(call: Callable[[], object], runtime: Runtime, seconds: float) -> float:
    """The mean time of `call` once it is warm, over `seconds` or a little more. All workers call it equally often."""
    for _ in range(STEPS_BEFORE_CAPTURE if runtime.on_gpu else 1):
        call()
    runtime.synchronise()
    began, calls, elapsed = time.monotonic(), 0, -1.0
    while elapsed < seconds:
        call()
        runtime.synchronise()
        own = torch.tensor(time.monotonic() - began, device=runtime.device)
        calls, elapsed = calls + 1, workers.total(own).item() / workers.count()
    return elapsed / calls
