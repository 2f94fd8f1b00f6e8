"""A sweep whose trainings are known beforehand. It reuses those that have finished, and goes on with stopped ones."""

import re
from collections import defaultdict
from contextlib import AbstractContextManager
from typing import Any, TypedDict

from fewseg.console import say, warn
from fewseg.errors import FewsegError
from fewseg.imaging.data.dataset import Dataset
from fewseg.platform import results
from fewseg.platform.signals import StopRequest
from fewseg.platform.sweeps.placement import Slots, slots_for
from fewseg.platform.sweeps.runner import run_sweep
from fewseg.platform.sweeps.sweep import Sweep, Trial, can_go_on, checked_data
from fewseg.platform.tracking import provenance, store
from fewseg.trainers.spec import JobSpec


class FailedTraining(TypedDict):
    name: str
    error: str


class Grid(Sweep):
    """Knows each training by its `run_key`. `resumed` is a sweep whose own runs count, whatever they started from."""

    def __init__(self, resumed: str | None = None) -> None:
        self.runs: dict[str, str] = {}
        """The id of each training that has finished."""
        self.trials: list[Trial] = []
        """What was still to train."""
        self.failures: list[FailedTraining] = []
        self.reused = 0
        self._resumed = resumed
        self._numbers: dict[str, int] = {}
        self._datasets: dict[tuple, Dataset] = {}
        self._stored: dict[str, dict[str, list[results.Record]]] = {}

    def dataset(self, spec: JobSpec) -> Dataset:
        settings = spec.data.model_dump_json(), spec.network.start_from
        if settings not in self._datasets:
            self._datasets[settings] = checked_data(spec)
        return self._datasets[settings]

    def key(self, spec: JobSpec) -> str:
        fingerprint = self.dataset(spec).fingerprint
        return provenance.run_key(spec.model_dump(mode="json"), fingerprint, provenance.training_code(spec))

    def add(self, spec: JobSpec, name: str, tags: dict[str, Any]) -> str:
        """Ask for a training, and return its key."""
        key = self.key(spec)
        if key in self.runs or key in self._numbers:
            return key
        earlier = self._earlier(spec, key)
        if finished := [record["id"] for record in earlier if record["status"] == "FINISHED"]:
            self.runs[key] = finished[0]
            self.reused += 1
            return key
        stopped = next((record["id"] for record in earlier if can_go_on(record, spec)), None)
        number = self._numbers[key] = len(self.trials) + 1
        self.trials.append(Trial.of(spec, number, name, tags, stopped, self.dataset(spec)))
        return key

    def _earlier(self, spec: JobSpec, key: str) -> list[results.Record]:
        fingerprint = self.dataset(spec).fingerprint
        if fingerprint not in self._stored:
            self._stored[fingerprint] = defaultdict(list)
            for record in results.list_runs(kind="train", fingerprint=fingerprint):
                self._stored[fingerprint][record["key"]].append(record)
        # A run's name, a name in the registry, or a folder may stand for other weights by now.
        fixed = not spec.network.start_from or re.match(rf"runs:/+{store.RUN_ID.pattern}", spec.network.start_from)
        found = self._stored[fingerprint][key]
        return [record for record in found if fixed or (self._resumed and record["parent"] == self._resumed)]

    def slots(self, usual: JobSpec, parallel: int | None) -> AbstractContextManager[Slots | None]:
        return slots_for(self.trials[0].spec if self.trials else usual, len(self.trials), parallel)

    def train(self, title: str, parent: str, slots: Slots | None, stop: StopRequest) -> None:
        say(f"{title} {parent}: {len(self.trials)} to train, {self.reused} finished already.")
        if slots:
            run_sweep(self, self.trials, parent, slots, stop)

    def record(self, key: str) -> results.Record:
        return finished_record(self.runs[key])

    def started(self, trial: Trial, run_id: str) -> None:
        say(f"Training {trial.number} of {len(self.trials)}: {trial.name}.")

    def finished(self, trial: Trial, run_id: str, dice: float) -> None:
        self.runs[list(self._numbers)[trial.number - 1]] = run_id
        say(f"Finished {trial.name}: {trial.score_name} {dice:.3f}.")

    def failed(self, trial: Trial, message: str) -> None:
        self.failures.append({"name": trial.name, "error": message})
        warn(f"{trial.name} failed. {message}")


def finished_record(run_id: str) -> results.Record:
    record = results.get_run(run_id)
    if record["status"] != "FINISHED":  # a table would silently lack it
        raise FewsegError("The tracking store lacks the end of some runs. Once it works, repeat the command.")
    return record
