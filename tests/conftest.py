import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from fewseg.platform.environment import stay_on_the_machine

stay_on_the_machine()  # some tests use the libraries themselves

settings.register_profile(
    "quick", max_examples=20, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

SHARED = Path(__file__).parents[2] / "shared" / "data"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """`make test` has two processes. The platform's tests share clusters and servers, and are half of the time."""
    for item in items:
        on_services = item.nodeid.startswith(("tests/platform/", "tests/test_examples.py"))
        item.add_marker(pytest.mark.xdist_group("platform" if on_services else "rest"))


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu(count=1): needs that many GPUs, and is skipped without them")


def pytest_runtest_setup(item):
    if mark := item.get_closest_marker("gpu"):
        from fewseg.trainers.gpus import usable

        if usable() < (needed := mark.args[0] if mark.args else 1):
            pytest.skip("needs a GPU" if needed == 1 else f"needs {needed} GPUs")


@pytest.fixture(scope="session", autouse=True)
def _private_home(tmp_path_factory):
    """No test reads or writes the user's own runs, tracking server or cluster."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEWSEG_HOME", str(tmp_path_factory.mktemp("home")))
        for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of real data beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("needs the real data sets in ../shared/data")
    return SHARED


@pytest.fixture(scope="session")
def cli():
    """Run `fewseg ARGS` in a process of its own."""

    def run(*args, env=None, timeout=600):
        command = [sys.executable, "-m", "fewseg", *map(str, args)]
        return subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), timeout=timeout)

    return run
