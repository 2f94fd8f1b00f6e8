"""Real services on loopback, each started on first use, and a tiny data set and job."""

import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import replace
from ipaddress import ip_address
from itertools import takewhile
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import fewseg
from tests.platform import services
from tests.platform.services import Service, free_port

# `ray start` refuses to join a cluster that is confined to loopback.
JOIN = """
import sys, time
from ray._private.node import Node
from ray._private.parameter import RayParams
Node(RayParams(gcs_address=sys.argv[1], num_cpus=1, num_gpus=0, object_store_memory=10**8, node_manager_port=0,
               min_worker_port=0, max_worker_port=0, dashboard_agent_listen_port=0), head=False)
time.sleep(3600)
"""


def program(name):
    found = shutil.which(name) or max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=None)
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {name}, which `. .ci/services` installs")
    return Path(found).resolve()


@pytest.fixture(scope="session")
def tools():
    return services


@pytest.fixture(scope="session")
def phantoms(tmp_path_factory):
    from fewseg.imaging.phantom import write_phantom

    folder = tmp_path_factory.mktemp("data") / "phantoms"
    write_phantom(folder, cases=10, labelled=6, shape=(6, 32, 32))
    return folder


@pytest.fixture(scope="session")
def tiny():
    """The arguments of a training of a few seconds."""
    settings = {"network.width": 8, "batch": 4, "device": "cpu", "precision": "fp32", "scoring.validations": 2}
    return {"method": "pict", "preset": "quick", "steps": 100, "settings": settings}


@pytest.fixture(scope="session")
def trained(phantoms, tiny):
    return fewseg.train(phantoms, **tiny)


@pytest.fixture(scope="session")
def assert_on_loopback():
    def check(processes):
        pids = {process.pid for process in processes}
        listening = [c.laddr.ip for c in psutil.net_connections("tcp") if c.pid in pids and c.status == "LISTEN"]
        assert listening
        assert all(ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in listening), listening

    return check


@pytest.fixture
def without_ray(monkeypatch):
    """Stands in for the Tuner, so that a test can patch the trainings. All else of a sweep is real."""
    from fewseg.platform.sweeps import grid, placement, runner, trainable, tuning

    def run(config, context, scheduler, stopper):
        actor, trial = object.__new__(trainable.TrialActor), SimpleNamespace(config=config)
        actor.setup(config, replace(context, variables={}))
        with suppress(RuntimeError):  # how a trial that has failed ends
            while not stopper.stop_all() and scheduler.on_trial_result(None, trial, actor.step()) == "CONTINUE":
                pass
        actor.cleanup()

    def fit(trials, context, slots, scheduler, stopper):
        if isinstance(trials, list):
            for trial in takewhile(lambda _: not stopper.stop_all(), trials):
                run({"trial": trial}, context, scheduler, stopper)
            return
        while not stopper.stop_all() and (config := trials.suggest("id")) != trials.FINISHED:
            run(config, context, scheduler, stopper)
            trials.on_trial_complete("id")

    monkeypatch.setattr(runner, "_fit", fit)
    monkeypatch.setattr(trainable, "_POLL_SECONDS", 0.01)
    slots = placement.Slots(1, {}, in_actor=True)
    for module in (grid, tuning):
        monkeypatch.setattr(module, "slots_for", lambda _, trials, __: nullcontext(slots if trials else None))


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with services.minio(program("minio"), tmp_path_factory.mktemp("minio")) as access:
        yield access


class Team:
    """What a team runs: an MLflow server on PostgreSQL and MinIO, and Ray nodes of one CPU and their own home each."""

    def __init__(self, folder, s3, stack):
        self.folder, self.s3, self.stack = folder, s3, stack
        self.gcs = f"127.0.0.1:{free_port()}"
        self.address, self.tracking = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self.token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(16)}
        self.laptop = s3 | self.token | {"MLFLOW_TRACKING_URI": self.tracking, "FEWSEG_HOME": str(folder / "laptop")}
        self.nodes = 0

    def start(self, name, *command, **options):
        service = Service(self.folder / f"{name}.log", *command, cwd=self.folder, **options)
        self.stack.callback(service.kill)
        return service

    def start_postgres(self):
        data, port = self.folder / "postgres", free_port()
        data.mkdir()
        user = {"user": "nobody"} if os.geteuid() == 0 else {}  # it refuses to run as root
        if user:
            shutil.chown(data, "nobody")
        initdb = program("initdb"), "--no-sync", "-A", "trust", "--no-locale", "-E", "UTF8", "-U", "mlflow", data
        subprocess.run(initdb, check=True, capture_output=True, cwd=data, **user)
        options = "-D", data, "-h", "127.0.0.1", "-p", port, "-k", data, "-F"
        server = self.start("postgres", program("postgres"), *options, **user)
        self.stack.callback(lambda: server.process.send_signal(signal.SIGQUIT) or server.process.wait(30))
        self.database = f"postgresql+psycopg2://mlflow@127.0.0.1:{port}/postgres"
        server.await_line("ready to accept connections")

    def start_mlflow(self):
        options = "--backend-store-uri", self.database, "--artifacts-destination", "s3://artifacts", "--workers", 1
        where = "--host", "127.0.0.1", "--port", self.tracking.rpartition(":")[2]
        env = self.s3 | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        self.mlflow = self.start("mlflow", sys.executable, "-m", "mlflow", "server", *options, *where, env=env)

    def start_node(self):
        self.nodes += 1
        home = self.folder / f"node{self.nodes}"
        home.mkdir()
        env = self.s3 | self.token | services.ray_variables(home, self.folder)
        env |= {"FEWSEG_HOME": str(home / "fewseg"), "OMP_NUM_THREADS": "1"}
        if self.nodes > 1:
            return self.start(home.name, sys.executable, "-c", JOIN, self.gcs, env=env)
        return self.start(home.name, *services.head_command(self.gcs, self.address, 1), env=env)


@pytest.fixture(scope="module")
def team(minio):
    with ExitStack() as stack:
        # Short, for Ray's sockets, and open to PostgreSQL's user.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True)))
        folder.chmod(0o711)
        team = Team(folder, minio, stack)
        team.start_postgres()
        team.start_mlflow()
        team.start_node().await_line("runtime started")
        team.second = team.start_node()
        team.mlflow.await_answer(f"{team.tracking}/health")
        yield team
