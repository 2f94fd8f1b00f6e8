"""Being connected to Ray: the cluster in RAY_ADDRESS, or else one that lives and dies with this process."""

import json
import logging
import math
import os
import re
import shutil
import signal
import site
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any

import psutil
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import fewseg
from fewseg.errors import FewsegError
from fewseg.platform import s3
from fewseg.platform.environment import cluster_address, in_job, redacted, stay_on_the_machine, variables
from fewseg.platform.on_ray import internals
from fewseg.platform.signals import shielding_children
from fewseg.platform.tracking import store
from fewseg.settings import read_settings
from fewseg.trainers import gpus

EMBEDDED = "FEWSEG_EMBEDDED_RAY"  # set for everything in an embedded cluster

# A process has one connection to Ray, so threads take turns: else one would shut it down under another.
_turn = threading.RLock()


@contextmanager
def connected() -> Iterator[None]:
    """Ray, ready for use. If it already is, nothing changes."""
    stay_on_the_machine()
    with _turn:
        if ray.is_initialized():
            yield
            return
        address = cluster_address()
        # Ray reports a lost worker on standard output, which belongs to --json.
        with redirect_stdout(sys.stderr), _attached(address) if address else embedded():
            yield


def capacity() -> dict[str, float]:
    """The most CPUs and GPUs that the cluster can ever have: its nodes now, or its autoscaler's limits."""
    most = {name: ray.cluster_resources().get(name, 0) for name in ("CPU", "GPU")}
    launched = Path.home() / "ray_bootstrap_config.yaml"  # `ray up` leaves it on the head
    config = read_settings(launched) if launched.exists() and EMBEDDED not in os.environ else {}
    for name in most:
        nodes, head = [], 0
        for kind, group in config.get("available_node_types", {}).items():
            amount = group.get("resources", {}).get(name, 0)
            head += amount if kind == config.get("head_node_type") else 0
            nodes += [amount] * group.get("max_workers", 0)
        scaled = head + sum(sorted(nodes, reverse=True)[: config.get("max_workers")])
        most[name] = max(most[name], scaled, float(os.environ.get(f"FEWSEG_CLUSTER_{name}S", 0)))
    return most


def worker_resources(workers: int, device: str = "auto") -> dict[str, float]:
    """What each of `workers` workers reserves. Refuses a number that could never start."""
    most, ours = capacity(), EMBEDDED in os.environ
    name = "GPU" if device == "cuda" or (device == "auto" and most["GPU"]) else "CPU"
    # On the user's own machine, workers may outnumber the cores.
    least = min(1, fraction(most["CPU"] / workers)) if ours else 1
    if ours and device == "cuda" and not most["GPU"]:
        raise FewsegError(gpus.refusal())
    if workers > most[name] and not (ours and name == "CPU"):
        mend = ", or use CPUs with --set device=cpu" if name == "GPU" else ""
        hint = "" if ours else f" If it autoscales, state its limit in FEWSEG_CLUSTER_{name}S there."
        raise FewsegError(
            f"The job needs {workers} {name}{'s' * (workers > 1)}, one a worker, and "
            f"{'this machine' if ours else 'the cluster'} can have at most {most[name]:g}. Lower --workers{mend}.{hint}"
        )
    if name == "GPU":
        return {"GPU": 1, "CPU": least}
    sizes = [int(node["Resources"].get("CPU", 0)) for node in _nodes()]
    fitting = (n for n in range(max(sizes), 0, -1) if sum(size // n for size in sizes) >= workers)
    return {"CPU": next(fitting, least)}


def fraction(share: float) -> float:
    """Rounded down to the ten-thousandths in which Ray counts resources."""
    return math.floor(1e4 * share) / 1e4


def is_one_machine() -> bool:
    """Whether the cluster is this machine and cannot grow, so that there is nowhere else to place a training."""
    if [node["NodeID"] for node in _nodes()] != [ray.get_runtime_context().get_node_id()]:
        return False
    return all(ray.cluster_resources().get(name, 0) >= most for name, most in capacity().items())


def check_data(source: str) -> None:
    """Refuse data that some node which might train could not read."""
    if s3.is_s3(source):
        s3.listing(source)
        return
    here = ray.get_runtime_context().get_node_id()
    exists = ray.remote(num_cpus=0)(os.path.exists)
    for node in _nodes():
        if node["NodeID"] == here:
            found = Path(source).exists()
        else:
            found = ray.get(exists.options(scheduling_strategy=on_node(node["NodeID"])).remote(source))
        if not found:
            raise FewsegError(
                f"The cluster's node {node['NodeManagerHostname']} cannot see {source}. Put the data on a disk that "
                f"all nodes share, or upload it with `fewseg data push {source} s3://BUCKET/PREFIX` and train on that."
            )


def on_node(node_id: str | None = None) -> NodeAffinitySchedulingStrategy:
    """The `scheduling_strategy` for one node, by default this one."""
    return NodeAffinitySchedulingStrategy(node_id or ray.get_runtime_context().get_node_id(), soft=False)


def _nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


@contextmanager
def _attached(address: str) -> Iterator[None]:
    # Only what holds no secret: a runtime environment is shown on Ray's dashboard.
    shared = {"FEWSEG_HOME": str(store.database().parent)} if store.is_embedded() and in_job() else {}
    for name in ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME"):
        if (value := os.environ.get(name)) and value == redacted(value):
            shared[name] = value
    for name, value in shared.items():
        if re.search(r"\$[\w{]", value):  # the workers would silently use another place
            raise FewsegError(f"{name} is {value}, in which Ray takes $ to begin a variable. Choose a name without it.")
    if in_job():  # its code is on its way already, and Ray refuses a variable that the job has set
        given = json.loads(os.environ["RAY_JOB_CONFIG_JSON_ENV_VAR"])["runtime_env"].get("env_vars", {})
        environment: dict[str, Any] = {"env_vars": {name: shared[name] for name in shared.keys() - given.keys()}}
    else:
        environment = {"env_vars": shared, "py_modules": [fewseg], "excludes": ["__pycache__"]}
    try:
        _init(address=address, runtime_env=environment)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise FewsegError(
            f"Cannot join the Ray cluster at {redacted(address)}, which RAY_ADDRESS names: {redacted(error)}\n"
            "Unset RAY_ADDRESS to run on this machine."
        ) from None
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def embedded() -> Iterator[None]:
    """A cluster of this machine alone, on loopback and under a token, for the length of the block."""
    stay_on_the_machine()
    # Private, and short: it holds sockets, whose paths may have 107 bytes at most.
    scratch = Path(tempfile.mkdtemp(prefix="fewseg", dir="/tmp" if os.name == "posix" else None))
    lasting = {
        EMBEDDED: "1",
        "FEWSEG_HOME": str(store.database().parent),
        "RAY_TMPDIR": str(scratch),
        "NCCL_SOCKET_IFNAME": "lo",
        "PYTHONUSERBASE": site.getuserbase(),
    }
    # Workers find the user's credentials, and the user's own methods and networks, as this process does.
    workers = {
        "HOME": str(Path.home()),
        "PYTHONPATH": os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path),
    }
    others = set(psutil.Process().children())
    servers: set[psutil.Process] = set()
    try:
        with variables(lasting), internals.on_loopback(), internals.under_a_new_token():
            try:
                with shielding_children(), internals.without_cloud_lookup(scratch):
                    # Left to itself, Ray counts the driver's GPUs, which this PyTorch may be unable to use.
                    options = {"num_gpus": gpus.usable(), "runtime_env": {"env_vars": workers}}
                    _init(address="local", include_dashboard=False, **options)
                servers = set(psutil.Process().children()) - others
                yield
            finally:
                _shut_down(servers)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _init(**options: Any) -> None:
    internals.never_upload_the_working_folder()
    handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(logging_level=logging.ERROR, log_to_driver=False, **options)
    finally:
        if threading.current_thread() is threading.main_thread() and handler is not None:
            signal.signal(signal.SIGTERM, handler)  # Ray's own would exit without saving


def _shut_down(servers: set[psutil.Process]) -> None:
    """Ray's workers and agents outlive `ray.shutdown` by some seconds; wait for none of them."""
    descendants = []
    for server in servers:
        with suppress(psutil.Error):
            descendants += server.children(recursive=True)
    internals.shut_down_at_once()
    for process in descendants:
        with suppress(psutil.Error):
            process.kill()
