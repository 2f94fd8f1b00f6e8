"""`compare`: train several methods on the same labels, and say what each gains over the supervised baseline."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

from fewseg.console import say, warn
from fewseg.errors import FewsegError
from fewseg.platform import results
from fewseg.platform.on_ray import jobs
from fewseg.platform.sweeps.placement import check_counts, room_for
from fewseg.platform.sweeps.sweep import Agenda, Job, can_go_on, checked_data, destination, stoppable
from fewseg.platform.sweeps.variants import Listed, expand, listed
from fewseg.platform.tracking import leaderboard, reports, store, tracker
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
        return _carry_out(wanted, parallel, {**grid, "seeds": seeds, **shared}, out)
    arguments = {"data": wanted[0][1].source, **grid, "seeds": seeds, "settings": shared, "parallel": parallel}
    result = jobs.submit("compare", arguments, address=address, detach=detach)
    return _with_files(result, reports.documents(result["rows"]), out) if "rows" in result else result


def _with_files(result: dict[str, Any], documents: dict[str, bytes], out: str | Path | None) -> dict[str, Any]:
    files = reports.save(out or store.run_folder(result["run_id"]), STEM, documents)
    return result | {"files": [str(path) for path in files]}


def _carry_out(
    wanted: Sequence[tuple[str, JobSpec]], parallel: int | None, asked: Mapping[str, Any], out: str | Path | None
) -> dict[str, Any]:
    with stoppable() as stop:
        grid = _Grid(wanted)
        reused, first = len(grid.labels), wanted[0][1]
        data = PurePath(first.source).name
        with (
            room_for(grid.waiting[0].spec if grid.waiting else first, len(grid.waiting), parallel) as room,
            tracker.start("compare", f"{data} comparison", params=asked, tags={"data": data}) as run,
        ):
            jobs.accept(run_id=run.id)
            say(f"Comparison {run.id}: {len(grid.waiting)} to train, {reused} finished already.")
            room.work_off(grid, run.id, stop)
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


class _Grid(Agenda):
    def __init__(self, wanted: Sequence[tuple[str, JobSpec]]) -> None:
        self.labels: dict[str, str] = {}
        """The variant of each finished run."""
        self.failures: list[dict[str, Any]] = []
        self.waiting: list[Job] = []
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
            key = tracker.run_key(spec.model_dump(mode="json"), dataset.fingerprint)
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
            self.waiting.append(Job(len(self.waiting) + 1, spec, name, {"variant": label}, stopped))
        self._count = len(self.waiting)

    def next_job(self) -> Job | None:
        return self.waiting.pop(0) if self.waiting else None

    def started(self, job: Job, run_id: str) -> None:
        say(f"Training {job.number} of {self._count}: {job.name}.")

    def finished(self, job: Job, run_id: str, dice: float | None) -> None:
        self.labels[run_id] = job.tags["variant"]
        say(f"Finished {job.name}: validation Dice {dice or 0:.3f}.")

    def failed(self, job: Job, message: str) -> None:
        self.failures.append({"name": job.name, "error": message})
        warn(f"{job.name} failed. {message}")
