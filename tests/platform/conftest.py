"""Real services on loopback, each started on first use, and a tiny data set and job."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import fewseg.platform  # keeps the libraries from calling out

# `ray start` refuses to join a cluster that is confined to loopback.
JOIN = """
import sys, time
from ray._private.node import Node
from ray._private.parameter import RayParams
Node(RayParams(gcs_address=sys.argv[1], num_cpus=1, num_gpus=0, object_store_memory=10**8, node_manager_port=0,
               min_worker_port=0, max_worker_port=0, dashboard_agent_listen_port=0), head=False)
time.sleep(3600)
"""


def until(condition, what, seconds=300):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.25)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def program(name):
    found = shutil.which(name) or max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=None)
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {name}, which `. .ci/services` installs")
    return Path(found).resolve()


def is_alive(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def kill_all(processes):
    """With their descendants."""
    for parent in processes:
        with suppress(psutil.Error):
            for process in [parent, *parent.children(recursive=True)]:
                with suppress(psutil.Error):
                    process.kill()


class Service:
    """A process with its descendants and its log."""

    def __init__(self, log, *command, env=None, **options):
        self.log = log
        with log.open("ab") as file:
            self.process = psutil.Popen(
                list(map(str, command)), stdout=file, stderr=file, env=os.environ | (env or {}), **options
            )

    def await_answer(self, url):
        def answers():
            assert self.process.poll() is None, self.log.read_text()
            with suppress(OSError), urllib.request.urlopen(url, timeout=5):
                return True

        until(answers, url)

    def await_line(self, text):
        until(lambda: self.process.poll() is not None or text in self.log.read_text(), repr(text))
        assert self.process.poll() is None, self.log.read_text()

    def kill(self):
        kill_all([self.process])
        self.process.wait()


@pytest.fixture(scope="session")
def tools():
    """This file's helpers, which test modules cannot import."""
    return SimpleNamespace(**globals())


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
def minio(tmp_path_factory):
    """The variables that lead to a MinIO server with the buckets `data` and `artifacts`."""
    import boto3

    folder, port, secret = tmp_path_factory.mktemp("minio"), free_port(), secrets.token_hex(16)
    own = {"MINIO_ROOT_USER": "tester", "MINIO_ROOT_PASSWORD": secret, "MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
    command = program("minio"), "server", folder / "objects", "--address", f"127.0.0.1:{port}"
    server = Service(folder / "log", *command, env=own | {"HOME": str(folder)})
    try:
        url = f"http://127.0.0.1:{port}"
        server.await_answer(f"{url}/minio/health/cluster")
        client = boto3.client("s3", endpoint_url=url, aws_access_key_id="tester", aws_secret_access_key=secret)
        for bucket in ("data", "artifacts"):
            client.create_bucket(Bucket=bucket)
        yield {"AWS_ENDPOINT_URL": url, "AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": secret}
    finally:
        server.kill()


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
        (home / "ray_bootstrap_config.yaml").write_text("{}")  # or the head asks which cloud it is on
        env = self.s3 | self.token | {"HOME": str(home), "FEWSEG_HOME": str(home / "fewseg"), "OMP_NUM_THREADS": "1"}
        env |= {"RAY_TMPDIR": str(self.folder), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        env |= {"PYTHONUNBUFFERED": "1", "RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}
        env |= {"RAY_worker_niceness": "0"}  # or a busy machine starves them
        if self.nodes > 1:
            return self.start(home.name, sys.executable, "-c", JOIN, self.gcs, env=env)
        ports = {"port": self.gcs, "dashboard-port": self.address, "dashboard-agent-listen-port": f":{free_port()}"}
        options = [f"--{name}={address.rpartition(':')[2]}" for name, address in ports.items()]
        options += ["--min-worker-port=0", "--max-worker-port=0", f"--ray-client-server-port={free_port()}"]
        options += ["--num-cpus=1", "--num-gpus=0", "--object-store-memory=100000000", "--disable-usage-stats"]
        ray = sys.executable, "-m", "ray.scripts.scripts"
        return self.start(home.name, *ray, "start", "--head", "--block", *options, env=env)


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
