"""What `compare` and `tune` have in common: a series of trainings under one MLflow run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fewseg.errors import FewsegError
from fewseg.imaging.data.dataset import Dataset, open_dataset
from fewseg.platform import results, s3
from fewseg.platform.commands import training
from fewseg.platform.environment import redacted
from fewseg.platform.faults import is_passing
from fewseg.platform.on_ray import jobs
from fewseg.platform.signals import Interrupted, StopRequest, stop_requests
from fewseg.settings import flattened
from fewseg.trainers.engine.reporting import Reporter
from fewseg.trainers.presets import stated
from fewseg.trainers.spec import JobSpec

GO_ON = "Stopped. Repeat the command to go on; what has finished is kept."


@dataclass(frozen=True)
class Job:
    number: int
    spec: JobSpec
    name: str
    tags: dict[str, Any]
    earlier: str | None = None
    """An interrupted run of this job, to go on with."""


class Agenda(ABC):
    """Hands out jobs and hears how they fare, always in the driver's main thread."""

    @abstractmethod
    def next_job(self) -> Job | None: ...

    @abstractmethod
    def started(self, job: Job, run_id: str) -> None: ...

    def validated(self, job: Job, step: int, dice: float, weight: float) -> bool:
        """Whether the job should go on. `weight` is that of its unlabelled terms."""
        return True

    @abstractmethod
    def finished(self, job: Job, run_id: str, dice: float | None) -> None:
        """`dice` is the saved model's on validation."""

    @abstractmethod
    def failed(self, job: Job, message: str) -> None: ...

    def hear(self, job: Job, kind: str, *arguments: Any) -> bool | None:
        return getattr(self, kind)(job, *arguments)


class Messenger(Reporter):
    """Carries out a job, and passes its events to `tell` as the name of an `Agenda` method with its arguments."""

    def __init__(self, tell: Callable[..., Any]) -> None:
        self._tell = tell
        self.stopping = False

    def carry_out(self, job: Job, parent: str, resources: Mapping[str, float] | None = None) -> None:
        try:
            if job.earlier:
                result = training.continue_training(job.earlier, reporter=self, resources=resources)
            else:
                result = training.run_training(
                    job.spec, parent=parent, reporter=self, name=job.name, tags=job.tags, resources=resources
                )
        except Interrupted:
            if not self.stopping:
                raise
        except Exception as error:
            if is_passing(error):  # the next job would fare no better, and a search would blame this one's values
                error.__notes__ = ["Then repeat the command; what has finished is kept."]
                raise
            self._pass("failed", redacted(error if isinstance(error, FewsegError) else repr(error)))
        else:
            self._pass("finished", result["run_id"], result["validation"]["mean"]["dice"])

    def started(self, facts: dict[str, Any]) -> None:
        self._pass("started", facts["run_id"])

    def metrics(self, step: int, values: dict[str, float]) -> None:
        if "validation/dice" in values:
            self._pass("validated", step, values["validation/dice"], values["weight"])

    def should_stop(self) -> bool:
        return self.stopping

    def _pass(self, *event: Any) -> None:
        if not self.stopping and self._tell(*event) is False:
            self.stopping = True


def dotted(settings: Mapping[str, Any] | None) -> dict[str, Any]:
    """Settings with one full key each."""
    return flattened(stated(settings=settings))


def checked_data(spec: JobSpec) -> Dataset:
    dataset = open_dataset(s3.local(spec.source), spec.data)
    dataset.require_sound()
    return dataset


def can_go_on(record: results.Record, spec: JobSpec) -> bool:
    """Whether a run was cut short from outside, and can still find its data."""
    passing = record["error"] == results.LOST or record["tags"].get("passing") == "true"
    return (record["status"] == "KILLED" or (record["status"] == "FAILED" and passing)) and record[
        "source"
    ] == spec.source


@contextmanager
def stoppable() -> Iterator[StopRequest]:
    """However a series is stopped, the way to go on is the same."""
    try:
        with stop_requests() as request:
            yield request
    except (Interrupted, KeyboardInterrupt):
        raise Interrupted(GO_ON) from None


def destination(data: str | Path, address: str | None, detach: bool, out: str | Path | None) -> str | None:
    """The cluster to submit to, if any, once the mistakes that would only show at the very end are ruled out."""
    s3.check_form(data)
    address = jobs.destination(address, detach)
    if out and detach:
        raise FewsegError("--out needs this machine to wait for the job. Drop --detach, or take the files from MLflow.")
    if out:
        Path(out).expanduser().mkdir(parents=True, exist_ok=True)
    return address
