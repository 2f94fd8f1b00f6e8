"""What Ray, MLflow and S3 cost around a training, beside the script in `stock`. The S3 rows need `minio` on PATH."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import fewseg
from benchmarks import services
from benchmarks.measure import Row, Took, call, command
from benchmarks.workload import SUBMITTER, copy_run, small_job, stock, typed
from fewseg.imaging.phantom import write_phantom
from fewseg.platform import results, s3
from fewseg.platform.commands import training
from fewseg.platform.environment import variables
from fewseg.platform.on_ray import cluster, jobs
from fewseg.platform.tracking import store
from fewseg.trainers.engine.reporting import Reporter
from fewseg.trainers.job import run_job
from fewseg.trainers.spec import resolve_spec

WARM_UP, WINDOW = 25, 15  # steps left out, and seconds timed
SCRIPT, RAY_SCRIPT = "a script with MLflow", "a script with Ray Train and MLflow"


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


def stopped(job: dict) -> tuple[str, Path]:
    """A run that was stopped after its first step, and its checkpoint."""
    stops = Reporter()
    stops.should_stop = lambda: True
    stops.started = (facts := {}).update
    with suppress(training.Interrupted):
        training.run_training(resolve_spec(**job), reporter=stops)
    return facts["run_id"], store.run_folder(facts["run_id"]) / "checkpoint.safetensors"


def trainings(job: dict, size: str) -> Iterator[Row]:
    script, inner = stock("train", job=job)
    yield Row("train", "command", size, command("train", *typed(job)), SCRIPT, script)
    yield Row("train", "Python", size, call(fewseg.train, **job), SCRIPT, inner)
    run_id, checkpoint = stopped(job)
    script, inner = stock("train", job=job, checkpoint=checkpoint)
    yield Row("resume", "command", size, command("resume", run_id), SCRIPT, script)
    yield Row("resume", "Python", size, call(fewseg.resume, stopped(job)[0]), SCRIPT, inner)


def _search_runs() -> None:
    client = store.client()
    client.search_runs([store.experiment_id(client)], max_results=50_000)


def _list_runs() -> None:
    results.list_runs()


def listing(size: str) -> Iterator[Row]:
    yield Row("List the runs", "Python", size, call(_list_runs), "MLflow's search_runs", call(_search_runs))


def _copy_job(gcs: str, job_id: str, copies: range) -> None:
    from ray._raylet import GcsClient

    table, prefix = GcsClient(address=gcs), "_ray_internal_job_info_"
    record = table.internal_kv_get(f"{prefix}{job_id}".encode(), b"job")
    for number in copies:
        table.internal_kv_put(f"{prefix}copy{number}".encode(), record, True, b"job")


def on_a_cluster(job: dict, size: str) -> Iterator[Row]:
    with services.ray_head() as (address, gcs):
        theirs, _ = stock("submit", address=address, function="ray_train", job=job)
        ours = command("train", *typed(job), "--address", address, "--json")
        yield Row("train", "cluster job", size, ours, RAY_SCRIPT, theirs, SUBMITTER)
        note = f"{SUBMITTER} The script's time is that of its training above, which has one step more."
        resumed = command("resume", stopped(job)[0], "--address", address)
        yield Row("resume", "cluster job", size, resumed, RAY_SCRIPT, theirs, note)
        for count in (20, 200):
            call(_copy_job, gcs, json.loads(ours.result)["job_id"], range(count - 3))
            script, inner = stock("list_jobs", address=address)
            peer, listed = "Ray's JobSubmissionClient", call(jobs.list, address)
            assert len(listed.result["jobs"]) == count
            yield Row(
                "jobs list", "command", f"{count} jobs", command("jobs", "list", "--address", address), peer, script
            )
            yield Row("jobs list", "Python", f"{count} jobs", listed, peer, inner)


def transfers(scratch: Path) -> Iterator[Row]:
    peer = "boto3 in 10 threads"
    with services.minio("minio", scratch) as access, variables(access):
        for count in (200, 2000):
            size, folder, copy = f"{count:,} files of 20 kB", scratch / f"files{count}", scratch / f"copy{count}"
            for path in (folder, copy):
                path.mkdir()
            for number in range(count):
                (folder / f"{number}.png").write_bytes(os.urandom(20_000))
            script, inner = stock("push", folder=folder, prefix=f"theirs{count}")
            yield Row(
                "data push", "command", size, command("data", "push", folder, f"s3://data/a{count}"), peer, script
            )
            yield Row("data push", "Python", size, call(s3.push, folder, f"s3://data/b{count}"), peer, inner)
            _, inner = stock("fetch", prefix=f"a{count}", folder=copy)
            yield Row("Fetch from S3", "Python", size, call(s3.local, f"s3://data/a{count}"), peer, inner)


def run(scratch: Path) -> Iterator[Row]:
    job, run_id = small_job(scratch)
    yield from throughput(scratch)
    if shutil.which("minio"):
        yield from transfers(scratch)
    copy_run(run_id, 1000 - len(results.list_runs()))
    yield from listing("1,000 runs")
    yield from trainings(job, "4 steps, 1,000 runs stored")
    copy_run(run_id, 10_000 - len(results.list_runs()))
    yield Row("List the runs", "Python", "10,000 runs", call(_list_runs))
    large = job | {"steps": 40}, "40 steps, 10,000 runs stored"
    yield from trainings(*large)
    yield from on_a_cluster(*large)
