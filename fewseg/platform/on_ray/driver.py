"""One training on Ray Train, seen from its driver: start the workers, pass on their reports, replace lost ones."""

import os
import shutil
import tempfile
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any

import ray
from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.torch import TorchTrainer

from fewseg.console import say, warn
from fewseg.errors import FewsegError
from fewseg.files import home
from fewseg.platform.environment import redacted
from fewseg.platform.on_ray import cluster
from fewseg.platform.on_ray.report_queue import ReportQueue
from fewseg.platform.on_ray.worker import Rendezvous, work
from fewseg.platform.tracking.recording import CHECKPOINT
from fewseg.trainers.engine.reporting import Facts, Reporter, Stopped
from fewseg.trainers.methods import method_class
from fewseg.trainers.spec import JobSpec
from fewseg.trust import trusted_modules

# Failures in a row with no new checkpoint between them. A run that advances may lose any number of nodes.
MOST_FRUITLESS_TRIES = 4
COLLECT_SECONDS = 1
WAITING_NOTE_SECONDS = 120


def run_on_ray(
    spec: JobSpec, folder: Path, reporter: Reporter, resources: Mapping[str, float], facts: Facts | None = None
) -> dict[str, Any]:
    """As `run_job`, on the connected cluster. `reporter` is called here, in this thread, and files land in `folder`."""
    return {**_on_workers(spec, folder, reporter, resources, facts=facts), "model": str(folder / "model")}


def steps_on_ray(spec: JobSpec, minutes: float) -> int:
    """As `steps_within`, with all the job's workers, on a cluster that is started if need be."""
    asked = time.time()
    with cluster.connected(), tempfile.TemporaryDirectory(dir=home()) as folder:
        resources = cluster.worker_resources(spec.workers, spec.device)
        cluster.check_data(spec.source)
        # The wait for a team's nodes is no part of a training.
        timing = {"minutes": minutes, "asked": asked if cluster.EMBEDDED in os.environ else None}
        return _on_workers(spec, Path(folder), Reporter(), resources, **timing)["steps"]


def _on_workers(
    spec: JobSpec, folder: Path, reporter: Reporter, resources: Mapping[str, float], **task: Any
) -> dict[str, Any]:
    """What `work` finishes with; `task` is added to its config."""
    gpu = bool(resources.get("GPU"))
    spec = spec.model_copy(update={"device": "cuda" if gpu else "cpu"})
    reports: Any = ray.remote(ReportQueue).options(num_cpus=0, scheduling_strategy=cluster.on_node()).remote(folder)
    storage = tempfile.mkdtemp(prefix="ray-", dir=folder)
    config = {
        "spec": spec,
        "method": method_class(spec.method.name),
        "trusted": trusted_modules(),
        "reports": reports,
        "checkpoint": Path(CHECKPOINT),
        **task,
    }
    attempt = fruitless = saved = 0
    try:
        while True:
            attempt += 1
            trainer = TorchTrainer(
                work,
                train_loop_config=config,
                torch_config=Rendezvous(backend="nccl" if gpu else "gloo", folder=storage),
                scaling_config=ScalingConfig(num_workers=spec.workers, use_gpu=gpu, resources_per_worker={**resources}),
                run_config=RunConfig(
                    name=f"fewseg-{folder.name}-{attempt}",  # Ray would silently resume a name that it has seen
                    storage_path=storage,
                    # This loop retries, and says so. Ray's type hints are still those of Train V1.
                    failure_config=FailureConfig(max_preemption_failures=0),  # type: ignore[call-arg]
                ),
            )
            seen = _relay(_in_background(trainer), reports, folder, reporter)
            if "finished" in seen:
                return seen["finished"]
            if "refused" in seen:
                raise seen["refused"]
            before, saved = saved, seen.get("checkpointed", saved)
            if "stopped" in seen or reporter.should_stop():
                raise Stopped(saved)
            fruitless = 1 if saved > before else fruitless + 1
            if fruitless >= MOST_FRUITLESS_TRIES:
                raise FewsegError(f"The workers failed {fruitless} times in a row. The last time:\n{seen['failure']}")
            since = "the last checkpoint" if (folder / CHECKPOINT).exists() else "the start"
            reason = seen["failure"].splitlines()[-1].strip()[:200]
            warn(f"A worker failed or was lost ({reason}). Going on from {since}.")
    finally:
        ray.kill(reports)  # workers that are still to start find it gone, and end
        shutil.rmtree(storage, ignore_errors=True)


def _relay(fit: Future, reports: Any, folder: Path, reporter: Reporter) -> dict[str, Any]:
    """Pass events on until this try ends. Returns the first argument of the last event of each kind."""
    seen: dict[str, Any] = {}
    next_note = time.monotonic() + WAITING_NOTE_SECONDS
    while True:
        ended = bool(wait([fit], COLLECT_SECONDS).done)
        stop = reporter.should_stop() or "refused" in seen
        try:
            events = ray.get(reports.collect.remote(stop))
        except ray.exceptions.RayError:
            if not reporter.should_stop():
                raise
            return seen  # the same signal ended a cluster that is not ours
        for kind, *arguments in events:
            seen[kind] = arguments[0] if arguments else None
            if kind in ("checkpointed", "picture"):
                arguments[-1] = folder / arguments[-1]
            if kind == "said":
                say(arguments[0])
            elif hasattr(Reporter, kind):
                getattr(reporter, kind)(*arguments)
        if ended:
            return seen | {"failure": redacted(fit.exception()).strip()}
        if "started" not in seen:
            if stop:  # there is nothing to save yet
                return seen
            if time.monotonic() > next_note:
                next_note += WAITING_NOTE_SECONDS
                say("Still waiting for the workers: for free nodes, or for the data to be fetched and prepared.")


def _in_background(trainer: TorchTrainer) -> Future:
    """Off the main thread, Ray leaves Ctrl-C to us; a daemon, so that waiting for nodes cannot keep us alive."""
    future: Future = Future()

    def fit() -> None:
        try:
            future.set_result(trainer.fit())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=fit, daemon=True).start()
    return future
