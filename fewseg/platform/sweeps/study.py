"""A search's trials: which runs next, which is stopped, and the document from which it goes on."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fewseg.console import say, warn
from fewseg.errors import FewsegError
from fewseg.imaging.data.dataset import Dataset
from fewseg.platform import results
from fewseg.platform.registry.models import model_folder
from fewseg.platform.sweeps import asha, search_space
from fewseg.platform.sweeps.search_space import Params, Space
from fewseg.platform.sweeps.sweep import Sweep, Trial, can_go_on
from fewseg.platform.tracking import studies, tracker
from fewseg.platform.tracking.studies import Best, StudyDocument, TrialRecord
from fewseg.settings import merged
from fewseg.trainers.spec import JobSpec, resolve_spec

_FAILURES_BEFORE_ANY_SUCCESS = 3
_TRIAL_SETTINGS = {"scoring.test": False, "scoring.plain": False}


@dataclass(frozen=True)
class Recipe:
    """What all trials share."""

    data: str
    given: dict[str, Any]
    """Read once, as the settings file may be edited while we run."""

    def spec(self, params: Params) -> JobSpec:
        return resolve_spec(self.data, settings=merged(self.given, params, _TRIAL_SETTINGS), find_model=model_folder)

    def settings(self, params: Params) -> dict[str, Any]:
        """What `train` needs to repeat a trial, and then to score the test cases."""
        spec = self.spec(params)
        return merged({"preset": spec.preset, "method.name": spec.method.name}, self.given, params)


def stored_trials(run_id: str | None) -> list[TrialRecord]:
    """A search's trials so far. Those to be run again are INTERRUPTED."""
    trials: list[TrialRecord] = studies.get_study(run_id)["trials"] if run_id else []
    # If none has finished, the fault was hardly in the trials' values.
    again = ("RUNNING",) if any(record["state"] == "COMPLETE" for record in trials) else ("RUNNING", "FAIL")
    for record in trials:
        if record["state"] in again:
            record.update({"state": "INTERRUPTED", "error": None})
    return trials


def count_ended(trials: Sequence[TrialRecord]) -> int:
    return sum(record["state"] != "INTERRUPTED" for record in trials)


class Study(Sweep):
    def __init__(self, run: tracker.Run, recipe: Recipe, space: Space, wanted: int, dataset: Dataset) -> None:
        self._run, self._recipe, self._dataset = run, recipe, dataset
        self._base = recipe.spec({})
        self.space, self.seed = space, self._base.seed
        self.trials = stored_trials(run.id)
        self.wanted = max(wanted, len(self.trials))
        self._importances = search_space.importances(space, self.trials)
        self._save()

    def next_record(self, draw: Callable[[int], Params]) -> TrialRecord | None:
        """The trial to run next, if any. `draw` gives the values of a new one from its number."""
        states = [record["state"] for record in self.trials]
        if "COMPLETE" not in states and states.count("FAIL") >= _FAILURES_BEFORE_ANY_SUCCESS:
            return None
        if "INTERRUPTED" in states:
            return self.trials[states.index("INTERRUPTED")]
        number = len(self.trials)
        if number >= self.wanted:
            return None
        params = draw(number) if number else {key: search_space.value_of(self._base, key) for key in self.space}
        if any(params == record["params"] for record in self.trials):
            say(f"The search space has no new values after {number} trials.")
            return None
        self.trials.append(
            TrialRecord(
                number=number, params=params, state="RUNNING", dice=None, step=None, run_id=None, error=None, rungs={}
            )
        )
        return self.trials[-1]

    def begin(self, record: TrialRecord) -> Trial | None:
        """The training for `record`; None, and the trial has failed, if its values do not go together."""
        number = record["number"]
        try:
            spec = self._recipe.spec(record["params"])
        except FewsegError as error:
            record.update({"state": "FAIL", "error": str(error)})
            self._end(record, f"cannot run. {error}")
            return None
        record["state"] = "RUNNING"
        self._save()
        return Trial.of(spec, number, f"Trial {number}", {"trial": number}, _earlier_run(record, spec), self._dataset)

    def started(self, trial: Trial, run_id: str) -> None:
        record = self.trials[trial.number]
        record["run_id"] = run_id
        self._save()
        values = ", ".join(f"{key}={value}" for key, value in record["params"].items())
        say(f"Trial {trial.number}{' (the defaults)' * (trial.number == 0)}: {values}")

    def validated(self, trial: Trial, step: int, dice: float, weight: float) -> bool:
        record, rung = self.trials[trial.number], asha.rung_at(trial.spec, step)
        record.update({"step": step, "dice": dice})
        if rung and asha.is_warm(trial.spec, step, weight, bool(self._dataset.unlabelled)):
            name = str(rung)
            rivals = [other["rungs"][name] for other in self.trials if name in other["rungs"] and other is not record]
            record["rungs"][name] = dice
            # The defaults always finish: the others are measured against them.
            if trial.number and not asha.survives(dice, rivals):
                record["state"] = "PRUNED"
                self._end(record, f"stopped at step {step}: {trial.score_name} {dice:.3f} is in the worse half.")
                return False
        self._save()
        return True

    def finished(self, trial: Trial, run_id: str, dice: float) -> None:
        record = self.trials[trial.number]
        self._run.log_metrics(
            trial.number, {f"{results.scores_key('trial', self._dataset.validates_on_marks)}/dice": dice}
        )
        record.update({"state": "COMPLETE", "dice": dice, "step": trial.spec.steps})
        self._end(record, f"finished: {trial.score_name} {dice:.3f}.")

    def failed(self, trial: Trial, message: str) -> None:
        record = self.trials[trial.number]
        record.update({"state": "FAIL", "error": message})
        self._end(record, f"failed. {message}")

    def best(self) -> Best | None:
        complete = [record for record in self.trials if record["state"] == "COMPLETE"]
        if not complete:
            return None
        best = max(complete, key=lambda record: record["dice"] or 0)
        return {
            "number": best["number"],
            "params": best["params"],
            "dice": best["dice"] or 0.0,
            "run_id": str(best["run_id"]),
            "settings": self._recipe.settings(best["params"]),
        }

    def document(self) -> StudyDocument:
        return {
            "wanted": self.wanted,
            "partial": self._dataset.validates_on_marks,
            "space": search_space.described(self.space),
            "trials": self.trials,
            "importances": self._importances,
        }

    def _save(self) -> None:
        self._run.log_json(studies.DOCUMENT, {"format": studies.FORMAT, **self.document(), "best": self.best()})

    def _end(self, record: TrialRecord, message: str) -> None:
        self._importances = search_space.importances(self.space, self.trials)
        self._save()
        (warn if record["state"] == "FAIL" else say)(f"Trial {record['number']} {message}")


def _earlier_run(record: TrialRecord, spec: JobSpec) -> str | None:
    if record["run_id"]:
        with suppress(FewsegError):  # it may have been deleted
            run = results.get_run(record["run_id"])
            # It may have finished in the moment before the search was killed; then going on just reports that.
            if run["status"] == "FINISHED" or can_go_on(run, spec):
                return run["id"]
    return None
