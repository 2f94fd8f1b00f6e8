"""What the topics `overhead` and `search` share: a training so small that what surrounds it is most of the time."""

import json
import sqlite3
import uuid
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import fewseg
from benchmarks.measure import Took, python
from fewseg.imaging.phantom import write_phantom
from fewseg.platform.tracking import store

SUBMITTER = "Memory is the submitter's."


def small_job(scratch: Path) -> tuple[dict, str]:
    """The arguments of the training, and the id of a first run of it, which has made the store and the cache."""
    data = write_phantom(scratch / "small", cases=10, labelled=6, shape=(6, 32, 32))
    settings = {"network.width": 4, "scoring.validations": 1, "scoring.test": False}
    job = {"data": str(data), "method": "pict", "preset": "quick", "steps": 4, "settings": settings}
    return job, fewseg.train(**job)["run_id"]


def typed(job: dict) -> list[str]:
    """A function's arguments as its command takes them."""
    options = [f"--{key}={value}" for key, value in job.items() if key not in ("data", "settings")]
    return [job["data"], *options, *(f"--set={key}={value}" for key, value in job["settings"].items())]


def stock(function: str, /, **arguments) -> tuple[Took, Took]:
    """One run of the baseline, timed as a script and as a call."""
    if "job" in arguments:
        arguments["uri"] = store.tracking_uri()
    took = python("-m", "benchmarks.stock", function, json.dumps(arguments, default=str))
    return took, replace(took, seconds=float(took.result.split()[-1]))


def copy_run(run_id: str, copies: int) -> None:
    """Fill the store with copies of a run's record."""
    with closing(sqlite3.connect(store.database())) as database, database:
        database.execute("PRAGMA cache_size = -500000")
        database.execute("CREATE TEMPORARY TABLE copies (id)")
        database.executemany("INSERT INTO copies VALUES (?)", sorted([uuid.uuid4().hex] for _ in range(copies)))
        for table in ("runs", "tags", "params", "latest_metrics"):
            columns = [column[0] for column in database.execute(f"SELECT * FROM {table}").description]
            values = ", ".join("id" if column == "run_uuid" else column for column in columns)
            query = f"INSERT INTO {table} SELECT {values} FROM copies CROSS JOIN {table} WHERE run_uuid = ?"
            database.execute(query, [run_id])
