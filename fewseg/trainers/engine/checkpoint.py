"""Checkpoints: one safetensors file with all that the next step depends on.

Schedules, random numbers and the resident window are functions of the seed and the step, so those two stand for them.
"""

import json
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fewseg.errors import FewsegError
from fewseg.files import atomic
from fewseg.imaging.data.dataset import Case, Dataset
from fewseg.imaging.data.inspection import digest_of
from fewseg.imaging.geometry import Grid
from fewseg.imaging.planning.plan import Plan
from fewseg.trainers.engine.step import Step
from fewseg.trainers.tensor_files import read_tensors, write_tensors

FORMAT = 1


@dataclass
class Progress:
    step: int = 0
    seconds: float = 0
    warmup_start: int | None = None
    """The step at which the unlabelled terms began."""
    last_dice: float = 0
    best_dice: float = -1
    best_step: int = 0
    best_weights: dict[str, Tensor] = field(default_factory=dict)


def save_checkpoint(path: Path, step: Step, progress: Progress, fingerprint: str) -> None:
    pool = step.sampler.unlabelled
    groups = {
        "method": step.method.state_dict(),
        "best": progress.best_weights,
        "optimiser": step.optimiser.named_state(),
        "drafts": {  # Pseudo-labels.
            str(case): torch.frombuffer(bytearray(labels), dtype=torch.uint8)
            for case, labels in (pool.pseudo_labels if pool else {}).items()
        },
    }
    tensors = {f"{group}/{key}": value for group, members in groups.items() for key, value in members.items()}
    numbers = {key: value for key, value in vars(progress).items() if key != "best_weights"}
    record = {"format": FORMAT, "fingerprint": fingerprint, "steps": step.spec.steps, "progress": numbers}
    with atomic(path) as draft:
        write_tensors(draft, tensors, json.dumps(record))


def fingerprints(dataset: Dataset, plan: Plan) -> set[str]:
    """Those under which a run on this very data may have begun.

    A plan with no spacing has no use for one that was found since, as in files of which 0.2.0 read none. And
    in that release, `data.sparse` alone stood for the blank slices of every case.
    """

    def bare(case: Case) -> Case:
        return replace(case, digest=digest_of(case.voxels, Grid(case.grid.shape).as_dict(), case.channels))

    def changed(one: Dataset, change: Callable[[Case], Case]) -> Dataset:
        parts: dict[str, Any] = {part: tuple(map(change, cases)) for part, cases in one.parts().items()}
        return replace(one, **parts)

    forms = [dataset] if plan.spacing else [dataset, changed(dataset, bare)]
    forms += [changed(one, lambda case: replace(case, gaps=False)) for one in forms if dataset.classes.sparse]
    return {one.fingerprint for one in forms}


def load_checkpoint(path: Path, step: Step, known: Collection[str]) -> Progress:
    groups: dict[str, dict[str, Tensor]] = {"method": {}, "best": {}, "optimiser": {}, "drafts": {}}
    try:
        tensors, note = read_tensors(path)
        record = json.loads(note)
        if record["format"] > FORMAT:
            raise FewsegError(f"{path} was saved by a later fewseg. Upgrade fewseg to resume it.")
        for name, tensor in tensors.items():
            group, key = name.split("/", 1)
            groups[group][key] = tensor
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise FewsegError(f"The checkpoint {path} is damaged ({error}). Start a new run with `fewseg train`.") from None
    if record["fingerprint"] not in known:
        raise FewsegError(
            "The scans, labels or split have changed since this run began, or an earlier release misread them. "
            "Restore them, or train anew."
        )
    if record["steps"] != step.spec.steps:
        raise FewsegError(f"This run began with steps={record['steps']}; another length would make its schedules jump.")

    step.method.load_state_dict(groups["method"])
    for name, tensor in step.optimiser.named_state().items():
        tensor.copy_(groups["optimiser"][name])
    if step.sampler.unlabelled:
        step.sampler.unlabelled.use_pseudo_labels(
            {int(case): part.numpy().tobytes() for case, part in groups["drafts"].items()}
        )
    return Progress(**record["progress"], best_weights=groups["best"])
