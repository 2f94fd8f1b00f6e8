"""Fitting the batch and the resident data to the memory that a GPU has free, by a trial step."""

import math

import torch

from fewseg.console import warn
from fewseg.trainers import workers
from fewseg.trainers.engine.assembly import JobData, build_step
from fewseg.trainers.methods import Method, method_class
from fewseg.trainers.runtime import Runtime
from fewseg.trainers.spec import JobSpec

# For the gaps in a graph's memory, and for the passes of validation and pseudo-labelling beside it.
HEADROOM = 1.5
_LEAST_DATA_GB = 0.1


def fit_to_gpu(spec: JobSpec, data: JobData, runtime: Runtime) -> tuple[JobSpec, list[str]]:
    """`spec` with a smaller `batch` and `memory_gb` where those are unset and would not fit; and any warning.

    Several workers get no trial: one that ran out of memory would leave the others waiting in a collective.
    """
    if not runtime.on_gpu or workers.count() > 1:
        return spec, []
    free, warnings = runtime.free_memory(), []
    batch = usual = spec.total_batch(data.plan.dims, 1)
    while (need := HEADROOM * _step_bytes(spec, data, runtime, batch)) > free and batch > 1 and not spec.batch:
        batch //= 2
    if batch < usual:
        spec = spec.model_copy(update={"batch": batch})
        warnings.append(
            f"The GPU has {free / 1e9:.1f} GB free, too little for a batch of {usual}, so the batch is {batch}. "
            "That may cost accuracy."
        )
        warn(warnings[0])
    if not spec.memory_gb and (spare := (free - need) / 2) < runtime.data_budget():
        spec = spec.model_copy(update={"memory_gb": max(_LEAST_DATA_GB, spare / 1e9)})
    return spec, warnings


def _step_bytes(spec: JobSpec, data: JobData, runtime: Runtime, batch: int) -> float:
    """The memory of the run's largest step, with its networks and optimiser. Infinite if that is more than there is."""
    # The losses of some methods need what `between` does. As many labelled patches then stand in for the unlabelled.
    stand_in = bool(data.unlabelled) and method_class(spec.method.name).between is not Method.between
    trial = spec.model_copy(update={"batch": 2 * batch + batch % 2 if stand_in else batch, "memory_gb": _LEAST_DATA_GB})

    def take_step() -> None:
        step = build_step(trial, data, runtime)
        step.sampler.advance(0)
        step(bool(data.unlabelled) and not stand_in)

    try:
        return runtime.with_peak_memory(take_step)[1]
    except torch.OutOfMemoryError:
        return math.inf
