"""What `compare`, `tune` and `train --folds` have in common: many trainings under one MLflow run."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from fewseg.errors import FewsegError
from fewseg.files import require_paths
from fewseg.imaging.data.dataset import Dataset
from fewseg.imaging.metrics.scores import dice_name
from fewseg.platform import results, s3
from fewseg.platform.on_ray import jobs
from fewseg.platform.registry.models import model_folder
from fewseg.platform.signals import Interrupted, StopRequest, stop_requests
from fewseg.platform.tracking.provenance import training_code
from fewseg.settings import flattened
from fewseg.trainers.lineage import open_for_run
from fewseg.trainers.methods import Method, method_class
from fewseg.trainers.presets import stated
from fewseg.trainers.spec import JobSpec

GO_ON = "Stopped. Repeat the command to go on; what has finished is kept."


@dataclass(frozen=True)
class Trial:
    """One training of a sweep, with all that another process needs to run it."""

    spec: JobSpec
    method: type[Method]
    code: str
    number: int
    name: str
    tags: dict[str, Any]
    earlier: str | None
    """An interrupted run of this trial, to go on with."""
    score_name: str
    """Such as "validation Dice" or, where no case is held out, "training Dice"."""

    @classmethod
    def of(
        cls,
        spec: JobSpec,
        number: int,
        name: str,
        tags: dict[str, Any],
        earlier: str | None = None,
        dataset: Dataset | None = None,
    ) -> Self:
        cases = "training" if dataset and not dataset.held_out else "validation"
        score_name = f"{cases} {dice_name(bool(dataset and dataset.validates_on_marks))}"
        return cls(spec, method_class(spec.method.name), training_code(spec), number, name, tags, earlier, score_name)


class Sweep(ABC):
    """Is told how its trials fare, always in the driver."""

    @abstractmethod
    def started(self, trial: Trial, run_id: str) -> None: ...

    def validated(self, trial: Trial, step: int, dice: float, weight: float) -> bool:
        """Whether the trial should go on. `weight` is that of its unlabelled terms."""
        return True

    @abstractmethod
    def finished(self, trial: Trial, run_id: str, dice: float) -> None:
        """`dice` is the saved model's on validation."""

    @abstractmethod
    def failed(self, trial: Trial, message: str) -> None: ...

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its scheduler and searcher for `Tuner.restore`. A sweep goes on from MLflow instead."""
        return {}


def dotted(settings: Mapping[str, Any] | None) -> dict[str, Any]:
    """Settings with one full key each."""
    return flattened(stated(settings=settings))


def with_folds(folds: int | None, settings: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
    """`--folds` is short for the setting `data.folds`."""
    if folds is not None and folds < 2:
        raise FewsegError(f"--folds {folds}: give 2 or more.")
    return settings if folds is None else {"data.folds": folds, **(settings or {})}


def check_counts(**counts: int | None) -> None:
    for option, count in counts.items():
        if count is not None and count < 1:
            raise FewsegError(f"--{option} {count}: give 1 or more.")


def checked_data(spec: JobSpec) -> Dataset:
    ancestor = model_folder(spec.network.start_from) if spec.network.start_from else None
    dataset = open_for_run(s3.local(spec.source), spec.source, spec.data, ancestor)[0]
    dataset.require_sound()
    return dataset


def can_go_on(record: results.Record, spec: JobSpec) -> bool:
    """Whether a run was cut short from outside, and can still find its data."""
    passing = record["error"] == results.LOST or record["tags"].get("passing") == "true"
    cut_short = record["status"] == "KILLED" or (record["status"] == "FAILED" and passing)
    return cut_short and record["source"] == spec.source


@contextmanager
def stoppable() -> Iterator[StopRequest]:
    """However a sweep is stopped, the way to go on is the same."""
    try:
        with stop_requests() as request:
            yield request
    except (Interrupted, KeyboardInterrupt):
        raise Interrupted(GO_ON) from None


def destination(data: str | Path, address: str | None, detach: bool, out: str | Path | None) -> str | None:
    """The cluster to submit to, if any, once the mistakes that would only show at the very end are ruled out."""
    require_paths("Name a folder for the results.", out=out)
    s3.check_form(data)
    address = jobs.destination(address, detach)
    if out and detach:
        raise FewsegError("--out needs this machine to wait for the job. Drop --detach, or take the files from MLflow.")
    if out:
        Path(out).expanduser().mkdir(parents=True, exist_ok=True)
    return address
