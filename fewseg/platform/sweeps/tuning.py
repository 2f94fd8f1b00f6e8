"""`tune`: search settings with Optuna, on validation alone, in an MLflow run that can be taken up again."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from filelock import FileLock

from fewseg.console import say, warn
from fewseg.errors import FewsegError
from fewseg.files import home
from fewseg.platform import results
from fewseg.platform.on_ray import jobs
from fewseg.platform.sweeps import asha, search_space
from fewseg.platform.sweeps.placement import check_counts, room_for
from fewseg.platform.sweeps.search_space import Params, Space
from fewseg.platform.sweeps.sweep import Agenda, Job, can_go_on, checked_data, destination, dotted, stoppable
from fewseg.platform.tracking import reports, store, studies, tracker
from fewseg.settings import merged, read_settings
from fewseg.trainers.presets import source_of, stated
from fewseg.trainers.spec import JobSpec, resolve_spec

MOST_TRIALS = 1000
_FAILURES_BEFORE_ANY_SUCCESS = 3
_TRIAL_SETTINGS = {"scoring.test": False, "scoring.plain": False}


def tune(
    data: str | Path,
    *,
    trials: int = 20,
    space: str | Path | Mapping[str, Any] | None = None,
    method: str | None = None,
    network: str | None = None,
    preset: str | None = None,
    labelled: int | None = None,
    steps: int | None = None,
    seed: int | None = None,
    workers: int | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    parallel: int | None = None,
    out: str | Path | None = None,
    address: str | None = None,
    detach: bool = False,
) -> dict[str, Any]:
    """Search `space` (a file or mapping) until the study has `trials` trials; the same call again goes on with it.

    Returns the study as `studies.get_study` does, and `config`, a file of the best settings for `train`, in `out`.
    """
    check_counts(trials=trials, parallel=parallel)
    if trials > MOST_TRIALS:
        raise FewsegError(f"--trials {trials}: a search may have {MOST_TRIALS}.")
    address = destination(data, address, detach, out)
    options: dict[str, Any] = {"method": method, "network": network, "preset": preset, "labelled": labelled}
    options |= {"steps": steps, "seed": seed, "workers": workers}
    recipe = _Recipe(source_of(data), stated(config, settings, **options))
    entries = space if space is None or isinstance(space, Mapping) else read_settings(space)
    base = recipe.spec({})
    chosen = None if entries is None else search_space.build_space(entries, recipe.spec)
    if chosen == {}:
        raise FewsegError(f"The search space {space} is empty. Add a line such as 'network.width: [8, 16]'.")
    if address:
        arguments = {"data": base.source, "trials": trials, "space": entries, "settings": settings, **options}
        files = {"config": config}
        result = jobs.submit("tune", arguments | {"parallel": parallel}, address=address, detach=detach, files=files)
    else:
        result = _carry_out(recipe, chosen, set(dotted(settings or {})), trials, parallel)
    if "best" not in result:
        return result
    folder = out or store.run_folder(result["run_id"])
    (path,) = reports.save(folder, "best", {".yaml": studies.best_file(result["best"])})
    return result | {"config": str(path)}


@dataclass(frozen=True)
class _Recipe:
    data: str
    given: dict[str, Any]
    """Read once, as the settings file may be edited while we run."""

    def spec(self, params: Params) -> JobSpec:
        return resolve_spec(self.data, settings=merged(self.given, params, _TRIAL_SETTINGS))

    def settings(self, params: Params) -> dict[str, Any]:
        """What `train` needs to repeat a trial, and then to score the test cases."""
        spec = self.spec(params)
        return merged({"preset": spec.preset, "method.name": spec.method.name}, self.given, params)


def _carry_out(recipe: _Recipe, space: Space | None, pinned: set[str], wanted: int, parallel: int | None) -> dict:
    base = recipe.spec({})
    with stoppable() as stop:
        dataset = checked_data(base)
        if not dataset.held_out:
            raise FewsegError(
                "No patient is held out for validation, so a search would pick what fits the training labels best. "
                "Label another patient, lower --labelled, or set data.validation=1."
            )
        if space is None:
            entries = search_space.default_space(base, bool(dataset.unlabelled))
            space = search_space.build_space({k: v for k, v in entries.items() if k not in pinned}, recipe.spec)
            if not space:
                raise FewsegError(
                    f"{base.method.name} has nothing left to search here. Name settings with --space FILE."
                )
        described = {key: dimension.described() for key, dimension in space.items()}
        key = tracker.key_of(tracker.run_key(base.model_dump(mode="json"), dataset.fingerprint), described)
        trials = _taken_up(_search_of(key))
        data = PurePath(base.source).name
        about: dict[str, Any] = {
            "params": base.model_dump(mode="json"),
            "tags": {"data": data, "study": key, "cohort": dataset.cohort},
        }
        with (
            room_for(base, max(wanted, len(trials)) - _done(trials), parallel) as room,
            _opened(key, f"{data} search", about) as run,
        ):
            trials = _taken_up(run.id)  # again, now that no other process can add to them
            wanted = max(wanted, len(trials))
            jobs.accept(run_id=run.id)
            say(f"Search {run.id} over {', '.join(space)}: {_done(trials)} of {wanted} trials done.")
            search = _Search(run, recipe, space, trials, wanted, bool(dataset.unlabelled))
            search.save()
            room.work_off(search, run.id, stop)
            study = search.document()
            if not study["best"]:
                raise FewsegError(f"No trial finished. {next((t['error'] for t in trials if t['error']), '')}")
            run.log_bytes("best.yaml", studies.best_file(study["best"]))
    return {"run_id": run.id, "status": "FINISHED", **study}


def _search_of(key: str) -> str | None:
    return next((run["id"] for run in results.list_runs(study=key)), None)


def _opened(key: str, name: str, about: dict[str, Any]) -> tracker.Run:
    with FileLock(home() / "search.lock"):  # or the same command, started twice, would make two searches
        earlier = _search_of(key)
        if earlier:
            studies.get_study(earlier)  # fetches what another machine has added, before the run becomes ours
        return tracker.reopen(earlier) if earlier else tracker.start("tune", name, **about)


def _taken_up(run_id: str | None) -> list[dict[str, Any]]:
    """A search's trials so far. Those to be run again are INTERRUPTED."""
    trials = studies.get_study(run_id)["trials"] if run_id else []
    # If none has finished, the fault was hardly in the trials' values.
    again = ("RUNNING",) if any(trial["state"] == "COMPLETE" for trial in trials) else ("RUNNING", "FAIL")
    return [trial | {"state": "INTERRUPTED", "error": None} if trial["state"] in again else trial for trial in trials]


def _done(trials: list[dict[str, Any]]) -> int:
    return sum(trial["state"] != "INTERRUPTED" for trial in trials)


class _Search(Agenda):
    def __init__(
        self, run: tracker.Run, recipe: _Recipe, space: Space, trials: list[dict], wanted: int, unlabelled: bool
    ) -> None:
        self._run, self._recipe, self._space, self._trials = run, recipe, space, trials
        self._wanted, self._unlabelled = wanted, unlabelled
        self._base = recipe.spec({})
        self._importances = search_space.importances(space, trials)

    def next_job(self) -> Job | None:
        states = [trial["state"] for trial in self._trials]
        if "COMPLETE" not in states and states.count("FAIL") >= _FAILURES_BEFORE_ANY_SUCCESS:
            return None
        trial = self._trials[states.index("INTERRUPTED")] if "INTERRUPTED" in states else self._new_trial()
        if trial is None:
            return None
        number, earlier = trial["number"], None
        try:
            spec = self._recipe.spec(trial["params"])
        except FewsegError as error:  # each value is sound, but not with the others
            self._end(number, "FAIL", f"cannot run. {error}", error=str(error))
            return self.next_job()
        if trial["run_id"]:
            with suppress(FewsegError):  # it may have been deleted
                record = results.get_run(trial["run_id"])
                # It may have finished in the moment before the search was killed; then going on just reports that.
                earlier = record["id"] if record["status"] == "FINISHED" or can_go_on(record, spec) else None
        trial["state"] = "RUNNING"
        self.save()
        return Job(number, spec, f"Trial {number}", {"trial": number}, earlier)

    def started(self, job: Job, run_id: str) -> None:
        trial = self._trials[job.number]
        trial["run_id"] = run_id
        self.save()
        values = ", ".join(f"{key}={value}" for key, value in trial["params"].items())
        say(f"Trial {job.number}{' (the defaults)' * (job.number == 0)}: {values}")

    def validated(self, job: Job, step: int, dice: float, weight: float) -> bool:
        trial, rung = self._trials[job.number], asha.rung_at(job.spec, step)
        trial.update(step=step, dice=dice)
        if rung and asha.is_warm(job.spec, step, weight, self._unlabelled):
            name = str(rung)
            rivals = [other["rungs"][name] for other in self._trials if name in other["rungs"] and other is not trial]
            trial["rungs"][name] = dice
            # The defaults always finish: the others are measured against them.
            if job.number and not asha.survives(dice, rivals):
                self._end(
                    job.number, "PRUNED", f"stopped at step {step}: validation Dice {dice:.3f} is in the worse half."
                )
                return False
        self.save()
        return True

    def finished(self, job: Job, run_id: str, dice: float | None) -> None:
        dice = dice or 0.0
        self._run.log_metrics(job.number, {"trial/dice": dice})
        self._end(job.number, "COMPLETE", f"finished: validation Dice {dice:.3f}.", dice=dice, step=job.spec.steps)

    def failed(self, job: Job, message: str) -> None:
        self._end(job.number, "FAIL", f"failed. {message}", error=message)

    def document(self) -> dict[str, Any]:
        best = max((t for t in self._trials if t["state"] == "COMPLETE"), key=lambda t: t["dice"], default=None)
        if best:
            best = {key: best[key] for key in ("number", "params", "dice", "run_id")}
            best["settings"] = self._recipe.settings(best["params"])
        return {
            "wanted": self._wanted,
            "space": {key: dimension.described() for key, dimension in self._space.items()},
            "trials": self._trials,
            "importances": self._importances,
            "best": best,
        }

    def save(self) -> None:
        self._run.log_json(studies.DOCUMENT, {"format": studies.FORMAT, **self.document()})

    def _new_trial(self) -> dict[str, Any] | None:
        number = len(self._trials)
        if number >= self._wanted:
            return None
        if number == 0:
            params: Params | None = {key: search_space.value_of(self._base, key) for key in self._space}
        else:
            params = search_space.propose(self._space, self._trials, self._base.seed)
        if params is None:
            say(f"The search space has no new values after {number} trials.")
            return None
        unknown = dict.fromkeys(("dice", "step", "run_id", "error"))
        self._trials.append({"number": number, "params": params, "state": "RUNNING", **unknown, "rungs": {}})
        return self._trials[-1]

    def _end(self, number: int, state: str, message: str, **facts: Any) -> None:
        self._trials[number].update(state=state, **facts)
        self._importances = search_space.importances(self._space, self._trials)
        self.save()
        (warn if state == "FAIL" else say)(f"Trial {number} {message}")
