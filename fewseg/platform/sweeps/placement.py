"""How many trials run at a time, and what each reserves."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import psutil

from fewseg.errors import FewsegError
from fewseg.platform import s3
from fewseg.platform.environment import cluster_address
from fewseg.platform.on_ray import cluster
from fewseg.trainers.job import inspect_job
from fewseg.trainers.spec import JobSpec

_BYTES_FOR_A_TRAINING = 3e9


@dataclass(frozen=True)
class Slots:
    count: int
    """Trials at a time."""
    resources: dict[str, float]
    """What each of their workers reserves."""
    in_actor: bool
    """Whether a trial trains in its Tune actor, rather than driving Ray Train workers that may be on other nodes."""


@contextmanager
def slots_for(spec: JobSpec, trials: int, parallel: int | None) -> Iterator[Slots | None]:
    """A cluster's slots for `trials` trainings like `spec`, `parallel` at a time if given. None for no trials."""
    if not trials:
        yield None
        return
    if not cluster_address():
        inspect_job(spec, s3.local(spec.source))  # faults show once, and the trials find the cache
    with cluster.connected():
        kind = "GPU" if "GPU" in cluster.worker_resources(spec.workers, spec.device) else "CPU"
        cluster.check_data(spec.source)
        most = cluster.capacity()[kind]
        count = min(trials, parallel or _fitting(most, spec.workers))
        workers = count * spec.workers
        if kind == "CPU" and workers > most and cluster.EMBEDDED not in os.environ:
            raise FewsegError(f"--parallel {count} needs {workers} CPUs, and there are {most:g}. Lower it.")
        resources = gpu_share(count, spec.workers, most) if kind == "GPU" else cluster.worker_resources(workers, "cpu")
        yield Slots(count, resources, in_actor=spec.workers == 1 and cluster.is_one_machine())


def gpu_share(slots: int, workers: int, gpus: float) -> dict[str, float]:
    """What each worker reserves so that `slots` trainings fit on `gpus` GPUs."""
    sharing = math.ceil(slots * workers / gpus)
    if sharing > 1 and workers > 1:  # two workers of one training could land on one GPU, which NCCL refuses
        raise FewsegError(
            f"--parallel {slots} with --workers {workers} needs {slots * workers} GPUs, and there are {gpus:g}. "
            "Only trainings with one worker can share a GPU; lower either number."
        )
    return dict.fromkeys(("GPU", "CPU"), cluster.fraction(1 / sharing))


def _fitting(devices: float, workers: int) -> int:
    """Each training keeps a process on this machine, wherever its workers are."""
    return max(1, int(min(devices / workers, psutil.virtual_memory().available / _BYTES_FOR_A_TRAINING)))
