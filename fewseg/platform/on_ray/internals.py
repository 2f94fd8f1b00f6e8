"""Every private name and undocumented switch of Ray that fewseg uses. None has a public equivalent.

Ray reads some variables once, as it is imported. That may have happened before fewseg was called, so the values that
it read are set as well.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray
from ray._private import ray_constants, worker
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from fewseg.platform.environment import variables

_EMBEDDED = {
    # Makes Ray use 127.0.0.1, on Linux too. Given that address itself, it would swap it for the network's.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # At Ray's 15, any other busy program starves a training that would get its fair share outside Ray.
    "RAY_worker_niceness": "0",
    # On a busy machine, the head takes longer to start than Ray waits for it.
    "RAY_DASHBOARD_STARTUP_TIMEOUT_S": "300",
    "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT": "300",
}


def never_upload_the_working_folder() -> None:
    """Under `uv run`, Ray would send it to the cluster, scans included."""
    ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False


def shut_down_at_once() -> None:
    """`ray.shutdown` would wait a second for each process to heed SIGTERM, which an embedded cluster's do not."""
    node: Any = worker._global_node
    if node:
        kill = node.kill_all_processes
        node.kill_all_processes = lambda **options: kill(**options | {"allow_graceful": False})
    ray.shutdown(wait_for_processes=True)


@contextmanager
def on_loopback() -> Iterator[None]:
    """A cluster that starts in this block listens on loopback only."""
    before, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        with variables(_EMBEDDED):
            yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before


@contextmanager
def under_a_new_token() -> Iterator[None]:
    """Ray keeps the first token that it reads, which may be that of a team's cluster."""
    loader = AuthenticationTokenLoader.instance()
    try:
        with variables({"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}):
            loader.reset_cache()
            yield
    finally:
        loader.reset_cache()


@contextmanager
def without_cloud_lookup(scratch: Path) -> Iterator[None]:
    """Unless this file is in its home, a head asks the cloud metadata addresses which cloud it is on."""
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    with variables({"HOME": str(scratch)}):
        yield
