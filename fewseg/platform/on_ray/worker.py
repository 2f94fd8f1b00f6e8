"""What runs on each Ray Train worker: the same `run_job` as a local run, reporting through the report queue."""

import io
import os
import socket
import tempfile
import time
import uuid
from dataclasses import dataclass, replace
from datetime import timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import psutil
import ray
import ray.train
import torch.distributed
from ray.train.torch import TorchConfig

from fewseg.console import console
from fewseg.errors import FewsegError
from fewseg.files import home, is_full_disk
from fewseg.platform import s3
from fewseg.platform.environment import stay_on_the_machine
from fewseg.platform.faults import Unreachable, is_passing
from fewseg.platform.on_ray.report_queue import pack, unpack
from fewseg.trainers import gpus
from fewseg.trainers.engine.reporting import Reporter, Stopped
from fewseg.trainers.job import run_job, steps_within
from fewseg.trainers.lineage import FACTS
from fewseg.trainers.methods import register_method
from fewseg.trust import trust_modules

POST_SECONDS = 0.5
# Asking Ray whether a node will be taken back makes the workers wait for each other, so it is done seldom.
PREEMPTION_STEPS = 100


def work(config: dict[str, Any]) -> None:
    stay_on_the_machine()
    reports, spec = config["reports"], config["spec"]
    first = ray.train.get_context().get_world_rank() == 0
    if first:
        console.file = _Log(reports)
    trust_modules(config["trusted"])
    register_method(spec.method.name, config["method"])  # it may be the user's own
    with tempfile.TemporaryDirectory(prefix="worker-", dir=home()) as name:
        scratch = Path(name)

        def fetched(path: Path) -> Path | None:
            files = ray.get(reports.fetch.remote(path))
            return unpack(files, scratch / "given", path.name) if files else None

        try:
            if spec.network.start_from:
                fetched(Path(spec.network.start_from).with_name(FACTS))  # whom a model of format 1 was trained on
                network = spec.network.model_copy(update={"start_from": str(fetched(Path(spec.network.start_from)))})
                spec = spec.model_copy(update={"network": network})
            if "minutes" in config:
                # Starting has taken this long, and will again for the training.
                starting = time.time() - config["asked"] if config["asked"] else 0
                steps = steps_within(spec, config["minutes"], s3.local(spec.source), overhead=2 * starting)
                if first:
                    ray.get(reports.post.remote("finished", {"steps": steps}))
                return
            reporter = _QueueReporter(reports) if first else _SpotReporter()
            result = run_job(
                spec,
                scratch,
                reporter,
                data=s3.local(spec.source),
                checkpoint=fetched(config["checkpoint"]),
                facts=config["facts"],
            )
            if first:
                ray.get(reports.store.remote("model", pack(scratch / "model"), "finished", result))
        except Stopped as stopped:
            if first:
                ray.get(reports.post.remote("stopped", stopped.step))
        except (FewsegError, OSError) as error:
            lasting = isinstance(error, FewsegError) and not isinstance(error, Unreachable)
            if lasting or is_full_disk(error):  # another try would end the same way
                ray.get(reports.post.remote("refused", error if is_passing(error) else FewsegError(str(error))))
            raise


class _SpotReporter(Reporter):
    """Asks for one checkpoint when Ray has notice that a worker's node will be taken back."""

    _warned = _unsaved = False

    def stepped(self, step: int) -> None:
        if step % PREEMPTION_STEPS == 0 and not self._warned:  # every worker gets the same answer
            self._warned = self._unsaved = ray.train.get_preemption_info() is not None

    def should_save(self) -> bool:
        unsaved, self._unsaved = self._unsaved, False
        return unsaved


class _QueueReporter(_SpotReporter):
    """Passes the first worker's reports on. It waits for no answer, so the step never does."""

    def __init__(self, reports: Any) -> None:
        self._reports = reports
        self._answer: Any = None
        self._next_post = 0.0
        self._stop = False

    def started(self, facts: dict[str, Any]) -> None:
        self._reports.post.remote("started", facts)

    def stepped(self, step: int) -> None:
        super().stepped(step)
        if time.monotonic() < self._next_post:
            return
        self._next_post = time.monotonic() + POST_SECONDS
        if self._answer is not None:
            if not ray.wait([self._answer], timeout=0)[0]:
                return
            self._stop = ray.get(self._answer)
        self._answer = self._reports.post.remote("stepped", step)

    def metrics(self, step: int, values: dict[str, float]) -> None:
        self._reports.post.remote("metrics", step, values)

    def checkpointed(self, step: int, path: Path) -> None:
        self._reports.store.remote(path.name, pack(path), "checkpointed", step, path.name)

    def picture(self, path: Path) -> None:
        self._reports.store.remote(path.name, pack(path), "picture", path.name)

    def should_stop(self) -> bool:
        return self._stop


class _Log(io.TextIOBase):
    def __init__(self, reports: Any) -> None:
        self._reports = reports

    def write(self, text: str) -> int:
        if text.strip():
            self._reports.post.remote("said", text.rstrip())
        return len(text)


@dataclass
class Rendezvous(TorchConfig):
    """Ray's torch set-up, except that on loopback the workers meet in a file: torch's TCP store listens everywhere."""

    folder: str = ""

    @property
    def backend_cls(self) -> type:
        return _Backend


class _Backend(TorchConfig().backend_cls):  # type: ignore[misc]
    """Ray's own also destroys the process group at the end, without which a worker may abort as it exits."""

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        # Failing here would pass for a lost worker. Over gloo, one that cannot use its GPU gets to say why.
        if backend_config.backend == "nccl" and not all(worker_group.execute(_has_nccl)):
            backend_config = replace(backend_config, backend="gloo")
        addresses = worker_group.execute(_use_the_nodes_interface)
        if not all(ip_address(address).is_loopback for address in addresses):
            return super().on_start(worker_group, backend_config)
        meeting = Path(backend_config.folder, uuid.uuid4().hex)
        return worker_group.execute(_meet, backend_config.backend, meeting, backend_config.timeout_s)


def _has_nccl() -> bool:
    return torch.distributed.is_nccl_available() and gpus.usable() > 0


def _use_the_nodes_interface() -> str:
    """Gloo would go by the host name, which often stands for loopback on a cluster and for the network on a laptop."""
    address = ray.util.get_node_ip_address()
    for interface, entries in psutil.net_if_addrs().items():
        if any(entry.address == address for entry in entries if entry.family in (socket.AF_INET, socket.AF_INET6)):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    return address


def _meet(backend: str, file: Path, seconds: int) -> None:
    context = ray.train.get_context()
    size = context.get_world_size()
    store = torch.distributed.FileStore(str(file), size)
    timeout = timedelta(seconds=seconds)
    torch.distributed.init_process_group(
        backend, store=store, rank=context.get_world_rank(), world_size=size, timeout=timeout
    )
