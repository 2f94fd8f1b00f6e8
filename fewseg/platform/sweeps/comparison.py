"""`compare`: train several methods on the same labels, and say what each gains over the supervised baseline."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any, Literal, NotRequired, TypedDict, cast, overload

from fewseg.console import say, warn
from fewseg.errors import FewsegError
from fewseg.platform import results, sizing
from fewseg.platform.on_ray import jobs
from fewseg.platform.sweeps.placement import slots_for
from fewseg.platform.sweeps.runner import run_sweep
from fewseg.platform.sweeps.sweep import Sweep, Trial, can_go_on, check_counts, checked_data, destination, stoppable
from fewseg.platform.sweeps.variants import Listed, expand, listed
from fewseg.platform.tracking import leaderboard, provenance, reports, store, tracker
from fewseg.settings import flattened
from fewseg.trainers.presets import stated
from fewseg.trainers.spec import JobSpec
from fewseg.trust import trust_typed

STEM = "comparison"


class FailedTraining(TypedDict):
    name: str
    error: str


class Comparison(TypedDict):
    """A finished comparison."""

    run_id: str
    rows: list[leaderboard.ComparisonRow]
    """By the cases that were scored, then by label count, then best first."""
    trained: int
    reused: int
    """Runs that had finished before."""
    failed: list[FailedTraining]
    files: list[str]
    job_id: NotRequired[str]
    """If it ran as a job on a cluster."""


@overload
def compare(
    data: str | Path,
    *,
    methods: Listed = None,
    networks: Listed = None,
    labelled: Listed = None,
    seeds: int = 3,
    preset: str | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    workers: int | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    parallel: int | None = None,
    out: str | Path | None = None,
    address: str | None = None,
    detach: Literal[False] = False,
) -> Comparison: ...
@overload
def compare(
    data: str | Path,
    *,
    methods: Listed = None,
    networks: Listed = None,
    labelled: Listed = None,
    seeds: int = 3,
    preset: str | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    workers: int | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    parallel: int | None = None,
    out: str | Path | None = None,
    address: str | None = None,
    detach: bool,
) -> Comparison | jobs.DetachedRun: ...
def compare(
    data: str | Path,
    *,
    methods: Listed = None,
    networks: Listed = None,
    labelled: Listed = None,
    seeds: int = 3,
    preset: str | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    workers: int | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    parallel: int | None = None,
    out: str | Path | None = None,
    address: str | None = None,
    detach: bool = False,
) -> Comparison | jobs.DetachedRun:
    """Train several methods on the same labels, and see what each gains over `supervised`.

    It trains `methods` x `networks` x `labelled` x `seeds`, and reuses the runs that have finished before.

    Args:
        data: The data set: a folder or an s3:// prefix.
        methods: Names, or variants with their own settings, as "pict[method.alpha=1]". By default the preset's.
        networks: Architectures, each with its own baseline.
        labelled: Numbers of labelled patients, or "all".
        seeds: Runs of each recipe.
        preset: "default" (our best recipe), "quick" (minutes on a CPU) or "paper".
        steps: Optimiser steps. By default the preset's.
        minutes: Instead of `steps`: as many as let one training, alone on its device, take about this long.
        seed: The first seed; the others count up from it.
        workers: Processes that train together through Ray Train, one a GPU.
        config: A YAML or JSON file of settings.
        settings: Single settings, such as `{"network.width": 8}`. They win over the file and the other arguments.
        parallel: Trainings at a time; more than there are GPUs share them. By default, what fits.
        out: The folder for the table as CSV, Markdown, LaTeX and a plot. By default the run's.
        address: A Ray cluster to run on, as http://HOST:8265. By default `RAY_ADDRESS`.
        detach: With a cluster, return as soon as it has accepted the job.

    Returns:
        A row for each recipe or, with `detach`, the job. Runs that failed are listed, not raised.

    Example:
        >>> result = fewseg.compare("scans", methods=["pict"], seeds=1, preset="quick", steps=2, parallel=1)
        >>> sorted(row["method"] for row in result["rows"]), result["failed"]
        (['pict', 'supervised'], [])
    """
    check_counts(seeds=seeds, parallel=parallel)
    sizing.check_minutes(minutes, steps)
    address = destination(data, address, detach, out)
    shared = flattened(stated(config, settings, preset=preset, steps=steps, seed=seed, workers=workers))
    grid = {"methods": listed(methods), "networks": listed(networks), "labelled": listed(labelled)}
    trust_typed(grid, settings)
    wanted = expand(data, shared, **grid, seeds=seeds)
    if not address:
        shared |= sizing.for_the_cluster(shared)
        if minutes:  # All get the steps of the slowest, so that they stay comparable.
            shared["steps"] = min(
                sizing.sweep_steps(spec, minutes) for _, spec in expand(data, shared, **grid, seeds=1)
            )
        wanted = expand(data, shared, **grid, seeds=seeds)
        return _compare(wanted, parallel, {**grid, "seeds": seeds, **shared}, out)
    arguments = {"data": wanted[0][1].source, **grid, "seeds": seeds, "settings": shared, "parallel": parallel}
    result = jobs.submit("compare", arguments | {"minutes": minutes}, address=address, detach=detach)
    if "rows" not in result:
        return cast(jobs.DetachedRun, result)
    return _with_files(result, reports.documents(result["rows"]), out)


def _with_files(result: dict[str, Any], documents: dict[str, bytes], out: str | Path | None) -> Comparison:
    files = reports.save(out or store.run_folder(result["run_id"]), STEM, documents)
    return cast(Comparison, result | {"files": [str(path) for path in files]})


def _compare(
    wanted: Sequence[tuple[str, JobSpec]], parallel: int | None, asked: Mapping[str, Any], out: str | Path | None
) -> Comparison:
    with stoppable() as stop:
        grid = _Grid(wanted)
        reused, first = len(grid.labels), wanted[0][1]
        data = PurePath(first.source).name
        with (
            slots_for(grid.trials[0].spec if grid.trials else first, len(grid.trials), parallel) as slots,
            tracker.start("compare", f"{data} comparison", params=asked, tags={"data": data}) as run,
        ):
            jobs.accept(run_id=run.id)
            say(f"Comparison {run.id}: {len(grid.trials)} to train, {reused} finished already.")
            if slots:
                run_sweep(grid, grid.trials, run.id, slots, stop)
            if not grid.labels:
                raise FewsegError(f"Every training failed. The first: {grid.failures[0]['error']}")
            records = [results.get_run(run_id) for run_id in grid.labels]
            if any(record["status"] != "FINISHED" for record in records):  # the table would silently lack them
                raise FewsegError("The tracking store lacks the end of some runs. Once it works, repeat the command.")
            rows = leaderboard.rows(records, results.scores, grid.labels)
            result = {"rows": rows, "trained": len(grid.labels) - reused, "reused": reused, "failed": grid.failures}
            run.log_json(f"{STEM}.json", result)
            documents = reports.documents(rows)
            for suffix, content in documents.items():
                run.log_bytes(STEM + suffix, content)
    return _with_files({"run_id": run.id, **result}, documents, out)


class _Grid(Sweep):
    def __init__(self, wanted: Sequence[tuple[str, JobSpec]]) -> None:
        self.labels: dict[str, str] = {}
        """The variant of each finished run."""
        self.failures: list[FailedTraining] = []
        self.trials: list[Trial] = []
        """What is still to train."""
        specs = {spec.data.model_dump_json(): spec for _, spec in wanted}
        datasets = {settings: checked_data(spec) for settings, spec in specs.items()}
        known = defaultdict(list)
        for fingerprint in {dataset.fingerprint for dataset in datasets.values()}:
            for record in results.list_runs(kind="train", fingerprint=fingerprint):
                known[record["key"]].append(record)
        networks = len({spec.network.name for _, spec in wanted}) > 1
        seen = set()
        for label, spec in wanted:
            dataset = datasets[spec.data.model_dump_json()]
            key = provenance.run_key(spec.model_dump(mode="json"), dataset.fingerprint, provenance.training_code(spec))
            if key in seen:
                continue
            seen.add(key)
            # A name in the registry, or a folder, may stand for other weights by now.
            fixed = not spec.network.start_from or spec.network.start_from.startswith("runs:/")
            earlier = known[key] if fixed else []
            if finished := [record["id"] for record in earlier if record["status"] == "FINISHED"]:
                self.labels[finished[0]] = label
                continue
            stopped = next((record["id"] for record in earlier if can_go_on(record, spec)), None)
            name = (
                f"{label}{f' {spec.network.name}' * networks}, {dataset.labelled_patients} labelled, seed {spec.seed}"
            )
            self.trials.append(Trial.of(spec, len(self.trials) + 1, name, {"variant": label}, stopped))

    def started(self, trial: Trial, run_id: str) -> None:
        say(f"Training {trial.number} of {len(self.trials)}: {trial.name}.")

    def finished(self, trial: Trial, run_id: str, dice: float) -> None:
        self.labels[run_id] = trial.tags["variant"]
        say(f"Finished {trial.name}: validation Dice {dice:.3f}.")

    def failed(self, trial: Trial, message: str) -> None:
        self.failures.append({"name": trial.name, "error": message})
        warn(f"{trial.name} failed. {message}")
