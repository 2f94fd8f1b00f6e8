"""Where an agenda's trainings run: in turn in this process, or side by side on Ray."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

import psutil
import torch

from fewseg.errors import FewsegError
from fewseg.platform import s3
from fewseg.platform.environment import cluster_address, variables
from fewseg.platform.signals import StopRequest
from fewseg.platform.sweeps.sweep import Agenda, Messenger
from fewseg.trainers.job import inspect_job
from fewseg.trainers.spec import JobSpec

_STEPS_THAT_REPAY_RAY = 2000
_BYTES_FOR_A_TRAINING = 3e9


@dataclass(frozen=True)
class Room:
    slots: int = 1
    """Trainings at a time."""
    resources: dict[str, float] | None = None
    """What each of their workers reserves."""
    inside: bool = False
    """Whether a slot trains in its own process, rather than driving workers that may be on other nodes."""

    def work_off(self, agenda: Agenda, parent: str, stop: StopRequest) -> None:
        if self.slots > 1:
            from fewseg.platform.sweeps.runner import side_by_side

            side_by_side(agenda, parent, self, stop)
            return
        while job := agenda.next_job():
            Messenger(partial(agenda.hear, job)).carry_out(job, parent, self.resources)


@contextmanager
def room_for(spec: JobSpec, count: int, parallel: int | None) -> Iterator[Room]:
    """Room for `count` trainings like `spec`, `parallel` at a time if given. Ray starts only if it is needed."""
    attached, brief = bool(cluster_address()), count * spec.steps < _STEPS_THAT_REPAY_RAY
    if count and not attached:
        inspect_job(spec, s3.local(spec.source))  # faults show once, and the trainings find the cache
        gpus = 0 if spec.device == "cpu" else torch.cuda.device_count()
        parallel = min(count, parallel or (1 if brief else _fitting(gpus or torch.get_num_threads(), spec.workers)))
    if not count or (not attached and parallel == spec.workers == 1):
        yield Room()
        return
    from fewseg.platform.on_ray import cluster

    with cluster.connected((parallel or 1) * spec.workers):
        resources = cluster.worker_resources(spec.workers, spec.device)
        cluster.check_data(spec.source)
        most = cluster.capacity()["GPU" if "GPU" in resources else "CPU"]
        inside = spec.workers == 1 and cluster.is_one_machine()
        on_our_cpus = inside and "GPU" not in resources
        slots = min(count, parallel or (1 if brief and on_our_cpus else _fitting(most, spec.workers)))
        if on_our_cpus and slots == 1:
            # One claim for them all: Ray takes up to a second to hand the same CPUs out again.
            claim = cluster.claimed(int(resources["CPU"])) if brief else nullcontext(False)
            with claim as claimed, variables({"RAY_ADDRESS": None} if claimed else {}):
                yield Room()
            return
        if "GPU" in resources:
            resources = gpu_share(slots, spec.workers, most)
        elif slots * spec.workers > most:
            raise FewsegError(
                f"--parallel {slots} needs {slots * spec.workers} CPUs, and there are {most:g}. Lower it."
            )
        else:
            resources = cluster.worker_resources(slots * spec.workers, "cpu")
        yield Room(slots, resources, inside)


def check_counts(**counts: int | None) -> None:
    for option, count in counts.items():
        if count is not None and count < 1:
            raise FewsegError(f"--{option} {count}: give 1 or more.")


def gpu_share(slots: int, workers: int, gpus: float) -> dict[str, float]:
    """What each worker reserves so that `slots` trainings fit on `gpus` GPUs."""
    sharing = math.ceil(slots * workers / gpus)
    if sharing > 1 and workers > 1:  # two workers of one training could land on one GPU, which NCCL refuses
        raise FewsegError(
            f"--parallel {slots} with --workers {workers} needs {slots * workers} GPUs, and there are {gpus:g}. "
            "Only trainings with one worker can share a GPU; lower either number."
        )
    return dict.fromkeys(("GPU", "CPU"), math.floor(1e4 / sharing) / 1e4)  # Ray counts in ten-thousandths


def _fitting(devices: float, workers: int) -> int:
    """Each training keeps a process on this machine, wherever its workers are."""
    return max(1, int(min(devices / workers, psutil.virtual_memory().available / _BYTES_FOR_A_TRAINING)))
