"""A short training on synthetic scans, in which the CUDA graph must do what the eager step does."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fewseg.trainers.engine.graph import Runner
from fewseg.trainers.engine.loop import Loop, seed_step
from fewseg.trainers.engine.pace import seconds_each
from fewseg.trainers.engine.reporting import Reporter
from fewseg.trainers.job import build_loop, inspect_job
from fewseg.trainers.runtime import keeping_random_state
from fewseg.trainers.spec import resolve_spec

# Sums in no fixed order differ in bf16's last digits. A graph that replays stale numbers differs by about 1.
TOLERANCE = 0.1
_PHASE_STEPS, _STEPS = 10, 1000


@dataclass(frozen=True)
class Comparison:
    with_unlabelled: bool
    failure: str | None
    """Why the step could not be captured."""
    difference: float
    """The largest relative one: in the gradient, or in the change of the student or of the teacher."""
    graph_seconds: float
    eager_seconds: float


def compare_steps(data: Path, settings: dict[str, Any], seconds: float = 1) -> list[Comparison]:
    """For each phase of the default recipe. It also pseudo-labels and validates, and times each step for `seconds`."""
    fixed = {"steps": _STEPS, "compile": False, "warmup": {"start": _PHASE_STEPS / _STEPS, "fit": 0}}
    spec, found = resolve_spec(data, settings=fixed | settings), []
    with keeping_random_state():
        loop = build_loop(spec, inspect_job(spec), data, Reporter())
        with closing(loop.runner):
            for _ in range(2):
                for _ in range(_PHASE_STEPS):
                    loop.take_step()
                found.append(_compare(loop, seconds))
            loop.validator(loop.network)
    return found


@torch.no_grad()
def _flat(tensors: Iterator[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors])


def _compare(loop: Loop, seconds: float) -> Comparison:
    """One step from the same state in both ways, so that rounding has no time to compound."""
    step, phase = loop.step, loop.progress.warmup_start is not None
    state = [*step.method.state_dict().values(), *step.optimiser.named_state().values()]
    saved, networks = [tensor.clone() for tensor in state], (step.method.student, step.method.teacher)

    def effects(runner: Runner) -> list[Tensor]:
        for tensor, earlier in zip(state, saved, strict=True):
            tensor.copy_(earlier)
        before = [_flat(network.parameters()) for network in networks]
        seed_step(step.spec.seed, loop.progress.step, step.runtime)
        runner(phase)
        changes = [_flat(network.parameters()) - old for network, old in zip(networks, before, strict=True)]
        return [_flat(weight.grad for weight in step.parameters if weight.grad is not None), *changes]

    eager = Runner(step, wanted=False)
    pairs = zip(effects(loop.runner), effects(eager), strict=True)
    difference = torch.stack([(ours - plain).norm() / plain.norm() for ours, plain in pairs]).max().item()
    graph_seconds = seconds_each(lambda: loop.runner(phase), step.runtime, seconds)
    eager_seconds = seconds_each(lambda: eager(phase), step.runtime, seconds)
    return Comparison(phase, loop.runner.failure, difference, graph_seconds, eager_seconds)
