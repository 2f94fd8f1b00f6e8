"""What Ray and MLflow cost: the wait for the first step, a long run's throughput, and listing many runs."""

import os
import sqlite3
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import closing
from pathlib import Path

from benchmarks.measure import seconds
from fewseg.imaging.phantom import write_phantom
from fewseg.platform import results, store, training
from fewseg.platform.environment import variables
from fewseg.platform.on_ray import cluster
from fewseg.trainers.job import run_job
from fewseg.trainers.reporting import Reporter
from fewseg.trainers.spec import resolve_spec

WARM_UP, WINDOW = 25, 30  # steps left out, and seconds timed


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
        try:
            train(self)
        except (training.Stopped, training.Interrupted):
            (first, began), (last, ended) = self.marks[0], self.marks[-1]
            return (ended - began) / (last - first)
        raise RuntimeError("the run ended before the window did")


def first_step(data: Path) -> float:
    command = [sys.executable, "-m", "fewseg", "train", data, "--preset", "quick", "--method", "pict", "--steps", "2"]
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as child:
        times = [time.perf_counter() - began for line in child.stderr if line.startswith("Step 1 ")]
    return times[0]


def multiply_run(run_id: str, copies: int) -> None:
    with closing(sqlite3.connect(store.database())) as database, database:
        for table in ("runs", "tags", "params", "latest_metrics"):
            cursor = database.execute(f"SELECT * FROM {table} WHERE run_uuid = ?", [run_id])
            rows, slots = cursor.fetchall(), ",".join("?" * len(cursor.description))
            for number in range(copies):
                copy = uuid.UUID(int=number).hex
                values = [[copy if cell == run_id else cell for cell in row] for row in rows]
                database.executemany(f"INSERT INTO {table} VALUES ({slots})", values)


def run() -> list[dict]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with variables({"FEWSEG_HOME": str(folder / "home"), "MLFLOW_TRACKING_URI": None, "RAY_ADDRESS": None}):
            data = write_phantom(folder / "data", cases=12, labelled=6)
            first_step(data)  # creates the store and fills the cache
            start = first_step(data)

            at_once = {"warmup.start": 0, "warmup.fit": 0}  # or the timed steps would have no unlabelled term
            spec = resolve_spec(data, preset="quick", method="pict", steps=100_000, settings=at_once)
            bare = Pace().of(lambda pace: run_job(spec, folder, pace))
            tracked = Pace().of(lambda pace: training.run_training(spec, reporter=pace))
            with cluster.connected():
                resources = cluster.worker_resources(1)
                on_ray = Pace().of(lambda pace: training.run_training(spec, reporter=pace, resources=resources))

            multiply_run(next(iter(results.finished_runs().values()))["id"], 1000)
            client = store.client()
            ours = seconds(results.list_runs, 2)
            theirs = seconds(lambda: client.search_runs([store.experiment_id(client)], max_results=2000))

    def step_row(task: str, pace: float) -> dict:
        note = f"{1 - bare / pace:+.1%} of throughput lost, on {os.cpu_count()} cores shared with the training"
        return {"task": task, "ours": pace, "peer": "the bare loop", "theirs": bare, "note": note}

    return [
        {"task": "`fewseg train` to its first step, warm", "ours": start, "peer": "", "theirs": None, "note": ""},
        step_row("A quick PICT step with MLflow", tracked),
        step_row("A quick PICT step with Ray Train and MLflow", on_ray),
        {"task": "List 1,000 runs", "ours": ours, "peer": "MLflow's search_runs", "theirs": theirs, "note": ""},
    ]
