"""What MLflow and Ray Train cost a training step, and listing runs beside MLflow's `search_runs`."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from benchmarks.measure import Row, Took, call
from benchmarks.stores import copy_run
from fewseg.imaging.phantom import write_phantom
from fewseg.platform import results
from fewseg.platform.commands import training
from fewseg.platform.on_ray import cluster
from fewseg.platform.tracking import store
from fewseg.trainers.engine.reporting import Reporter
from fewseg.trainers.job import run_job
from fewseg.trainers.spec import resolve_spec

WARM_UP, WINDOW = 25, 15  # steps left out, and seconds timed
RUNS = 1000


class Pace(Reporter):
    """Seconds a step by the loop's own clock, from WARM_UP on; stops the run after WINDOW seconds."""

    def __init__(self):
        self.marks = []

    def metrics(self, step, values):
        if step >= WARM_UP:
            self.marks.append((step, values["seconds"]))

    def should_stop(self):
        return len(self.marks) > 1 and self.marks[-1][1] - self.marks[0][1] > WINDOW

    def of(self, train):
        with suppress(training.Stopped, training.Interrupted):
            train(self)
        (first, began), (last, ended) = self.marks[0], self.marks[-1]
        return (ended - began) / (last - first)


def throughput(scratch: Path) -> Iterator[Row]:
    data = write_phantom(scratch / "usual", cases=12, labelled=6)
    at_once = {"warmup.start": 0, "warmup.fit": 0}  # or the timed steps would have no unlabelled term
    spec = resolve_spec(data, preset="quick", method="pict", steps=100_000, settings=at_once)
    paces = {"MLflow": Pace().of(lambda pace: training.run_training(spec, reporter=pace))}
    bare = Pace().of(lambda pace: run_job(spec, scratch, pace))
    with cluster.connected():
        options = {"resources": cluster.worker_resources(1)}
        paces["Ray Train and MLflow"] = Pace().of(lambda pace: training.run_training(spec, reporter=pace, **options))
    for name, pace in paces.items():
        note = f"{1 - bare / pace:+.1%} of throughput lost, on {os.cpu_count()} cores shared with the training."
        yield Row(f"A step with {name}", "Python", "quick PICT", Took(pace), "the bare loop", Took(bare), note)


def _search_runs() -> None:
    client = store.client()
    client.search_runs([store.experiment_id(client)], max_results=50_000)


def _list_runs() -> None:
    results.list_runs()


def run(scratch: Path) -> Iterator[Row]:
    yield from throughput(scratch)
    runs = results.list_runs()
    copy_run(runs[0]["id"], RUNS - len(runs))
    yield Row("List the runs", "Python", f"{RUNS:,} runs", call(_list_runs), "MLflow's search_runs", call(_search_runs))
