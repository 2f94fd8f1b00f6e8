"""`compare`: train several methods on the same labels, and say what each gains over the supervised baseline."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

from fewseg.console import say, warn
from fewseg.errors import FewsegError
from fewseg.platform import results
from fewseg.platform.on_ray import jobs
from fewseg.platform.sweeps.placement import slots_for
from fewseg.platform.sweeps.runner import run_sweep
from fewseg.platform.sweeps.sweep import Sweep, Trial, can_go_on, check_counts, checked_data, destination, stoppable
from fewseg.platform.sweeps.variants import Listed, expand, listed
from fewseg.platform.tracking import leaderboard, provenance, reports, store, tracker
from fewseg.settings import flattened
from fewseg.trainers.presets import stated
from fewseg.trainers.spec import JobSpec

STEM = "comparison"


def compare(
    data: str | Path,
    *,
    methods: Listed = None,
    networks: Listed = None,
    labelled: Listed = None,
    seeds: int = 3,
    preset: str | None = None,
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
    """Train `methods` x `networks` x `labelled` counts x `seeds`, with `supervised` beside them, reusing finished runs.

    A method may carry settings of its own, as "pict[method.pseudo_loss=ce]". Returns `run_id`, `rows` (see
    `leaderboard.rows`), the counts `trained` and `reused`, the runs that `failed`, and the `files` written to `out`.
    """
    check_counts(seeds=seeds, parallel=parallel)
    address = destination(data, address, detach, out)
    shared = flattened(stated(config, settings, preset=preset, steps=steps, seed=seed, workers=workers))
    grid = {"methods": listed(methods), "networks": listed(networks), "labelled": listed(labelled)}
    wanted = expand(data, shared, **grid, seeds=seeds)
    if not address:
        return _compare(wanted, parallel, {**grid, "seeds": seeds, **shared}, out)
    arguments = {"data": wanted[0][1].source, **grid, "seeds": seeds, "settings": shared, "parallel": parallel}
    result = jobs.submit("compare", arguments, address=address, detach=detach)
    return _with_files(result, reports.documents(result["rows"]), out) if "rows" in result else result


def _with_files(result: dict[str, Any], documents: dict[str, bytes], out: str | Path | None) -> dict[str, Any]:
    files = reports.save(out or store.run_folder(result["run_id"]), STEM, documents)
    return result | {"files": [str(path) for path in files]}


def _compare(
    wanted: Sequence[tuple[str, JobSpec]], parallel: int | None, asked: Mapping[str, Any], out: str | Path | None
) -> dict[str, Any]:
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
        self.failures: list[dict[str, Any]] = []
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
