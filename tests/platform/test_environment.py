"""Importing changes nothing, yet no library is used with its telemetry on."""

import os
import subprocess
import sys

import pytest

from fewseg.platform.environment import DEFAULTS, NO_CALLING_OUT

OURS = [*NO_CALLING_OUT, *DEFAULTS, "AWS_EC2_METADATA_DISABLED"]

# Ends the process at the first import of a library, and says whether it was silenced by then.
AT_FIRST_IMPORT = """
import os, sys
def watch(event, arguments):
    if event == "import" and arguments[0].partition(".")[0] in ("ray", "mlflow", "boto3", "botocore"):
        names = "MLFLOW_DISABLE_TELEMETRY", "RAY_USAGE_STATS_ENABLED", "AWS_EC2_METADATA_DISABLED"
        print(*map(os.environ.get, names), flush=True)
        os._exit(0)
sys.addaudithook(watch)
import fewseg
from fewseg.platform import s3
from fewseg.platform.tracking import store, tracker
"""

# The libraries are imported with their telemetry on, so nothing may leave the process.
OFFLINE = """
import sys
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise OSError("offline")
sys.addaudithook(refuse)
"""


@pytest.fixture
def python(tmp_path):
    """The output of code in a user's environment: none of ours, and none by which MLflow knows a test."""

    def run(code, **variables):
        env = {name: os.environ[name] for name in ("PATH", "PYTHONPATH", "OMP_NUM_THREADS") if name in os.environ}
        env |= {"HOME": str(tmp_path), **variables}
        done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run


def test_no_import_sets_a_variable_and_a_library_imported_earlier_is_silenced_too(python):
    code = f"""
import importlib, os, pkgutil, traceback, fewseg
def watch(event, arguments):
    if event in ("os.putenv", "os.unsetenv"):
        callers = [frame.filename for frame in traceback.extract_stack()[:-1] if not frame.filename.startswith("<")]
        assert not callers[-1].startswith(fewseg.__path__[0]), (callers[-1], arguments)
sys.addaudithook(lambda *event: importing and watch(*event))
for module in pkgutil.walk_packages(fewseg.__path__, "fewseg."):
    if not module.name.endswith(("__main__", "dashboard.app")):  # programs
        importlib.import_module(module.name)
importing = False
print([name for name in {OURS} if name in os.environ])

from mlflow.telemetry import get_telemetry_client
print(get_telemetry_client() is not None)
os.environ["MLFLOW_TRACKING_URI"] = "http://127.0.0.1:1"  # making a client asks nothing of it
fewseg.platform.tracking.store.client()
print(get_telemetry_client() is not None)
"""
    assert python(f"{OFFLINE}importing = True{code}").split() == ["[]", "True", "False"]


@pytest.mark.parametrize(
    "use",
    [
        "store.client()",
        "tracker.start('train', 'a run')",
        "s3.listing('s3://bucket/scans')",
        "fewseg.jobs.list('http://127.0.0.1:1')",
    ],
)
def test_the_libraries_are_silenced_before_their_first_import(python, use):
    assert python(AT_FIRST_IMPORT + use, MLFLOW_DISABLE_TELEMETRY="false") == "true 0 true"


def test_reading_runs_loads_no_heavy_library(python):
    code = "import sys, fewseg.platform.results; print({'ray', 'mlflow', 'torch', 'boto3', 'numpy'} & set(sys.modules))"
    assert python(code) == "set()"
