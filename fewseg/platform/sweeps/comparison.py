"""`compare`: train several methods on the same labels, and say what each gains over the supervised baseline."""

from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any, Literal, NotRequired, TypedDict, cast, overload

from fewseg.errors import FewsegError
from fewseg.platform import results, sizing
from fewseg.platform.on_ray import jobs
from fewseg.platform.sweeps.cross_validation import Folds
from fewseg.platform.sweeps.grid import FailedTraining, Grid, finished_record
from fewseg.platform.sweeps.sweep import check_counts, destination, stoppable, with_folds
from fewseg.platform.sweeps.variants import Listed, expand, listed
from fewseg.platform.tracking import leaderboard, reports, store, tracker
from fewseg.settings import flattened
from fewseg.trainers.presets import stated
from fewseg.trainers.spec import JobSpec
from fewseg.trust import trust_typed

STEM = "comparison"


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
    folds: int | None = None,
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
    folds: int | None = None,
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
    folds: int | None = None,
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
        folds: Score every labelled patient once, by cross-validation with this many trainings for each run.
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
    shared = flattened(
        stated(config, with_folds(folds, settings), preset=preset, steps=steps, seed=seed, workers=workers)
    )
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
        grid, first = Grid(), wanted[0][1]
        variants = _added(grid, wanted)
        data = PurePath(first.source).name
        with (
            grid.slots(first, parallel) as slots,
            tracker.start("compare", f"{data} comparison", params=asked, tags={"data": data}) as run,
        ):
            jobs.accept(run_id=run.id)
            grid.train("Comparison", run.id, slots, stop)
            finished = [(label, record) for label, part in variants if (record := _record(grid, part, run.id))]
            if not finished:
                raise FewsegError(f"No row is left, as trainings failed. The first: {grid.failures[0]['error']}")
            labels = {record["id"]: label for label, record in finished}
            rows = leaderboard.rows([record for _, record in finished], results.scores, labels)
            trained = len(grid.runs) - grid.reused
            result = {"rows": rows, "trained": trained, "reused": grid.reused, "failed": grid.failures}
            run.log_json(f"{STEM}.json", result)
            documents = reports.documents(rows)
            for suffix, content in documents.items():
                run.log_bytes(STEM + suffix, content)
    return _with_files({"run_id": run.id, **result}, documents, out)


def _added(grid: Grid, wanted: Sequence[tuple[str, JobSpec]]) -> list[tuple[str, str | Folds]]:
    """Each distinct run's variant, with the key of its training or with its folds."""
    networks = len({spec.network.name for _, spec in wanted}) > 1
    found: dict[str, tuple[str, str | Folds]] = {}
    for label, spec in wanted:
        if (key := grid.key(spec)) not in found:
            patients, tags = grid.dataset(spec).labelled_patients, {"variant": label}
            name = f"{label}{f' {spec.network.name}' * networks}, {patients} labelled, seed {spec.seed}"
            found[key] = label, Folds(grid, spec, name, tags) if spec.data.folds else grid.add(spec, name, tags)
    return list(found.values())


def _record(grid: Grid, part: str | Folds, parent: str) -> results.Record | None:
    """The finished run behind one seed of a row; None if a training of it failed."""
    if isinstance(part, str):
        return grid.record(part) if part in grid.runs else None
    if not part.runs:
        return None
    with part.opened(parent) as run:
        part.pool(run)
    return finished_record(run.id)
