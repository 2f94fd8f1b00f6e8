"""From a job spec and its data to the finished parts that the loop takes."""

import math
from dataclasses import dataclass
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

import torch
from torch import nn

from fewseg.errors import FewsegError
from fewseg.imaging.data.dataset import Dataset
from fewseg.imaging.data.learnt import Learnt
from fewseg.imaging.planning.plan import Plan
from fewseg.imaging.planning.planner import make_plan
from fewseg.trainers import workers
from fewseg.trainers.data.augment import Augment
from fewseg.trainers.data.cache import Prepared, prepare_cases, without_labels
from fewseg.trainers.data.pool import Pool, voxel_bytes
from fewseg.trainers.data.sampler import Sampler
from fewseg.trainers.engine.norms import synchronise_batch_norms
from fewseg.trainers.engine.reporting import Facts
from fewseg.trainers.engine.step import Step
from fewseg.trainers.engine.validation import Validator
from fewseg.trainers.inference.model import Model, frame_of
from fewseg.trainers.lineage import open_for_run
from fewseg.trainers.methods import Kit, method_class
from fewseg.trainers.networks import build_network, with_changes
from fewseg.trainers.runtime import Runtime
from fewseg.trainers.spec import JobSpec

_VALIDATION_SHARE = 0.1


@dataclass(frozen=True)
class JobData:
    dataset: Dataset
    learnt: Learnt
    """Whom the finished model will have learnt from."""
    plan: Plan
    labelled: list[Prepared]
    unlabelled: list[Prepared]
    """Partly labelled cases are here too, for the sake of their unmarked voxels."""
    validation: list[Prepared]


def inspect_job(spec: JobSpec, data: Path | None = None, facts: Facts | None = None) -> JobData:
    """Check the data, plan, and fill the cache. `data` is a local copy of `spec.source`.

    A run that has begun gives the `facts` that it reported then, and keeps its split and its plan.
    """
    opened = partial(open_for_run, data or Path(spec.source), spec.source, spec.data, spec.network.start_from)
    dataset, inherited = opened(facts["split"] if facts else None)
    if (first := workers.gather([dataset.split()])[0]) != dataset.split():  # each machine remembers its own roles
        dataset, inherited = opened(first)
    dataset.require_sound()
    plan = Plan.model_validate(facts["plan"]) if facts else make_plan(dataset, spec.plan)
    uses_unlabelled = method_class(spec.method.name).uses_unlabelled
    groups = dataset.labelled, dataset.unlabelled if uses_unlabelled else (), dataset.validated
    cases = [case for group in groups for case in group]
    prepared = iter(prepare_cases(cases, dataset.classes, plan, taught=len(dataset.labelled)))
    labelled, unlabelled, validation = ([next(prepared) for _ in group] for group in groups)
    learnt = inherited.and_from(dataset, bool(unlabelled))
    if uses_unlabelled:
        unlabelled += map(without_labels, compress(labelled, [case.partial for case in dataset.labelled]))
    return JobData(dataset, learnt, plan, labelled, unlabelled, validation)


def _budget(spec: JobSpec, runtime: Runtime) -> float:
    return spec.memory_gb * 1e9 if spec.memory_gb else runtime.data_budget()


def build_validator(spec: JobSpec, data: JobData, runtime: Runtime) -> Validator:
    budget = int(_VALIDATION_SHARE * _budget(spec, runtime))
    return Validator(data.validation, data.plan, len(data.dataset.classes), runtime, budget)


def _build_sampler(spec: JobSpec, data: JobData, runtime: Runtime) -> Sampler:
    plan, batch = data.plan, spec.total_batch(data.plan.dims, workers.count())
    budget = (1 - _VALIDATION_SHARE) * _budget(spec, runtime)
    labelled, unlabelled = (
        voxel_bytes(plan) * sum(math.prod(case.shape) for case in cases) for cases in (data.labelled, data.unlabelled)
    )
    # Each pool may have half, and whatever the other does not need.
    first = min(labelled, max(budget / 2, budget - unlabelled))
    return Sampler(
        Pool(data.labelled, plan, batch, int(first), spec.seed, runtime.device),
        Pool(data.unlabelled, plan, batch, int(budget - first), spec.seed, runtime.device) if unlabelled else None,
        Augment(spec.augment, plan, runtime.device),
        plan,
        batch,
    )


def _inherit(network: nn.Module, earlier: Model, same_classes: bool) -> None:
    """Copy the earlier weights; the last layer only if it stands for the same classes."""
    own, theirs = network.state_dict(), earlier.network.state_dict()
    last = next(reversed(theirs)).rpartition(".")[0] + "."
    usable = {key: value for key, value in theirs.items() if same_classes or not key.startswith(last)}
    fitting = {key: value for key, value in usable.items() if key in own and own[key].shape == value.shape}
    if len(fitting) < 0.6 * len(own):
        raise FewsegError(
            f"network.start_from: only {len(fitting)} of {len(own)} weight tensors fit. That model is "
            f"{earlier.plan.dims}D with {earlier.settings!r}. Leave out the network and plan settings that differ."
        )
    network.load_state_dict(fitting, strict=False)


def build_step(spec: JobSpec, data: JobData, runtime: Runtime) -> Step:
    frame = frame_of(data.plan, data.dataset.classes)

    def network(**changes: Any) -> nn.Module:
        return build_network(with_changes(spec.network, changes), frame)

    torch.default_generator.manual_seed(spec.seed)
    kit = Kit(frame, network, torch.zeros((), device=runtime.device), data.plan.coverage)
    method = method_class(spec.method.name)(spec.method, kit)
    if spec.network.start_from:
        earlier = Model.load(spec.network.start_from, "cpu")
        for part in (method.student, method.teacher):
            _inherit(part, earlier, earlier.classes.values == data.dataset.classes.values)
    synchronise_batch_norms(runtime.place(method), runtime)
    return Step(method, _build_sampler(spec, data, runtime), spec, runtime)
