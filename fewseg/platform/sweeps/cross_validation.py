"""`--folds`: a recipe's folds as trainings of a `Grid`, and the one run that pools their scores."""

from pathlib import PurePath
from typing import Any

from filelock import FileLock

from fewseg.console import say
from fewseg.errors import FewsegError
from fewseg.files import home
from fewseg.imaging.data.inspection import digest_of
from fewseg.platform import results, sizing
from fewseg.platform.on_ray import jobs
from fewseg.platform.sweeps.grid import Grid
from fewseg.platform.sweeps.sweep import stoppable
from fewseg.platform.tracking import folds, provenance, tracker
from fewseg.platform.tracking.recording import final_metrics
from fewseg.settings import validated
from fewseg.trainers.inference.calibration import calibrate_on_folds
from fewseg.trainers.spec import JobSpec


class Folds:
    """The cross-validation of `spec`. Making one checks the data of every fold, and adds its training to `grid`."""

    def __init__(self, grid: Grid, spec: JobSpec, name: str, tags: dict[str, Any]) -> None:
        self._grid, self._spec, self._name, self._tags = grid, spec, name, tags
        self.dataset, self.key = grid.dataset(spec), grid.key(spec)
        self._keys = []
        for number in range(1, (spec.data.folds or 0) + 1):
            fold = f"fold {number} of {spec.data.folds}"
            try:
                self._keys.append(grid.add(_fold_spec(spec, number), f"{name}, {fold}", tags))
            except FewsegError as error:
                raise FewsegError(f"Without the patients of {fold}, {error}") from None

    @property
    def runs(self) -> list[str] | None:
        """The folds' runs, once all have finished."""
        found = [self._grid.runs[key] for key in self._keys if key in self._grid.runs]
        return found if len(found) == len(self._keys) else None

    def opened(self, parent: str | None = None) -> tracker.Run:
        """Its run: the one that these folds already have, one that was cut short, or else a new one."""
        dataset, settings = self.dataset, self._spec.model_dump(mode="json")
        tags = self._tags | {
            "data": PurePath(self._spec.source).name,
            "key": self.key,
            "training_code": provenance.training_code(self._spec),
            "fingerprint": dataset.fingerprint,
            "cohort": dataset.cohort,
            "scored": digest_of(dataset.cohort, sorted((case.digest, case.label_key) for case in dataset.labelled)),
            "labelled": dataset.labelled_patients,
        }
        with FileLock(home() / "folds.lock", mode=0o600):  # or one command, started twice, would train every fold twice
            for record in results.list_runs(kind=folds.KIND, key=self.key):
                if record["status"] != "FINISHED" or folds.trainings(record) == self.runs:
                    run = tracker.reopen(record["id"])
                    break
            else:
                name = f"{self._name}, {len(self._keys)} folds"
                run = tracker.start(folds.KIND, name, params=settings, tags=tags, parent=parent)
        run.log_json("spec.json", settings)
        return run

    def pool(self, run: tracker.Run) -> folds.CrossValidation:
        """Write the scores of the finished folds to `run`."""
        records = [self._grid.record(key) for key in self._keys]
        if [record["key"] for record in records] != self._keys:
            raise FewsegError(
                "The folds did not all see the same scans, labels and split, so their scores cannot be pooled. If the "
                "data changed meanwhile, repeat the command; on a cluster, give the split in a manifest."
            )
        outcomes = {record["id"]: results.finished_scores(record["id"]) for record in records}
        scores = folds.pooled(run.id, outcomes, self._grid.dataset(_fold_spec(self._spec, 1)).classes)
        seconds = sum(outcome["seconds"] for outcome in outcomes.values())
        result = {"cross_validation": scores, "seconds": seconds, "basis": scores["basis"]}
        run.log_json("result.json", result | {"warnings": scores["warnings"]})
        run.log_metrics(self._spec.steps, final_metrics(result))
        run.log_tags(folds=" ".join(outcomes), basis=scores["basis"], warnings="\n".join(scores["warnings"]) or None)
        return scores


def _fold_spec(spec: JobSpec, number: int) -> JobSpec:
    scoring = spec.scoring.model_copy(update={"test": True, "plain": False})
    return spec.model_copy(update={"data": spec.data.model_copy(update={"fold": number}), "scoring": scoring})


def fitted(spec: JobSpec, minutes: float) -> JobSpec:
    """With the steps that let the folds and the final model end within `minutes`, even if they train in turn."""
    count = (spec.data.folds or 0) + 1
    say(f"The {count} trainings share the {minutes:g} minutes.")
    return spec.model_copy(update={"steps": sizing.sweep_steps(spec, minutes / count)})


def cross_validate(
    spec: JobSpec, parallel: int | None = None, resumed: results.Record | None = None, name: str | None = None
) -> str:
    """Train the folds and, beside them, a model on all their labels. Returns that model's run, which has the scores.

    A user's `name` is the cross-validation's while there is something to resume, and then the model's.
    """
    title = name or f"{PurePath(spec.source).name} {spec.method.name} seed {spec.seed}"
    with stoppable() as stop:
        grid = Grid(resumed["id"] if resumed else None)
        validation = Folds(grid, spec, title, {})
        if resumed and resumed["key"] != validation.key:
            raise FewsegError(
                f"The scans, labels or training code have changed since run {resumed['id']} began, so its folds "
                "cannot be completed. Start anew with `fewseg train --folds`."
            )
        final = grid.add(spec, f"{title}, all labels", {})
        for note in validation.dataset.notes:
            say(note)
        with grid.slots(spec, parallel) as slots, validation.opened() as run:
            if name:
                run.rename(name)
                run.log_tags(name=name)
            jobs.accept(run_id=run.id)
            grid.train("Cross-validation", run.id, slots, stop)
            if grid.failures:
                raise FewsegError(
                    "\n".join(f"{failure['name']} failed. {failure['error']}" for failure in grid.failures)
                    + "\nOnce that is mended, repeat the command; what has finished is kept."
                )
            scores, model = validation.pool(run), grid.record(final)["id"]
            outcome = results.finished_scores(model)
            warnings = list(dict.fromkeys([*outcome["warnings"], *scores["warnings"]]))
            calibrate_on_folds(results.model_folder(model), [*map(results.model_folder, scores["folds"])])
            with tracker.reopen(model) as trained:
                trained.log_model()
                trained.log_json("result.json", outcome | {"cross_validation": scores, "warnings": warnings})
                if name:
                    trained.rename(name)
                    run.rename(f"{name}, {spec.data.folds} folds")
            run.log_tags(model=model)
    return model


def go_on(record: results.Record, workers: int | None) -> str:
    """As `cross_validate`, for a cross-validation that has begun."""
    if record["status"] == "FINISHED" and "model" in record["tags"]:
        return record["tags"]["model"]
    if not (settings := results.document(record["id"], "spec.json")):
        raise FewsegError(f"Run {record['id']} ended before it had saved its settings. Repeat its command.")
    spec = validated(JobSpec, settings)
    if workers not in (None, spec.workers):
        raise FewsegError(f"--workers {workers}: all folds train alike, and these began with {spec.workers}. Drop it.")
    return cross_validate(spec, resumed=record, name=record["tags"].get("name"))
