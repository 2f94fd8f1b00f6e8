"""MinIO and a Ray head on loopback, for the platform's tests."""

import itertools
import os
import secrets
import socket
import sys
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil

_PORTS = itertools.count(20_000 + os.getpid() % 100 * 100)


def until(condition, what, seconds=300):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.25)
    return value


def free_port():
    """From below the ports that the system hands out, which a Ray process could take before their server has."""
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", port := next(_PORTS))):
            return port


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


@contextmanager
def minio(program, folder):
    """The variables that lead to a MinIO server with the buckets `data` and `artifacts`."""
    import boto3

    port, secret = free_port(), secrets.token_hex(16)
    own = {"MINIO_ROOT_USER": "tester", "MINIO_ROOT_PASSWORD": secret, "MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
    command = program, "server", folder / "objects", "--address", f"127.0.0.1:{port}"
    server = Service(folder / "minio.log", *command, env=own | {"HOME": str(folder)})
    try:
        url = f"http://127.0.0.1:{port}"
        server.await_answer(f"{url}/minio/health/cluster")
        client = boto3.client("s3", endpoint_url=url, aws_access_key_id="tester", aws_secret_access_key=secret)
        for bucket in ("data", "artifacts"):
            client.create_bucket(Bucket=bucket)
        yield {"AWS_ENDPOINT_URL": url, "AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": secret}
    finally:
        server.kill()


def ray_variables(home, sockets):
    """What keeps a Ray node on this machine. `sockets` is a folder with a short path."""
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # or the head asks which cloud it is on
    return {
        "HOME": str(home),
        "RAY_TMPDIR": str(sockets),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
        "RAY_worker_niceness": "0",  # or a busy machine starves them
        "PYTHONUNBUFFERED": "1",
    }


def head_command(gcs, address, cpus):
    ports = {"port": gcs, "dashboard-port": address, "dashboard-agent-listen-port": f":{free_port()}"}
    options = [f"--{name}={place.rpartition(':')[2]}" for name, place in ports.items()]
    options += ["--min-worker-port=0", "--max-worker-port=0", f"--ray-client-server-port={free_port()}"]
    options += [f"--num-cpus={cpus}", "--num-gpus=0", "--object-store-memory=100000000", "--disable-usage-stats"]
    return sys.executable, "-m", "ray.scripts.scripts", "start", "--head", "--block", *options


@contextmanager
def answering(status, body=b""):
    """A server on loopback that gives every request one answer. A test may change its `status` and `body`."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"  # boto3 waits a second for the "100 Continue" that 1.0 lacks

        def answer(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.requests.append((self.command, self.path))
            self.send_response(server.status)
            self.send_header("Content-Length", len(server.body))
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(server.body * (self.command != "HEAD"))

        do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = answer

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.body, server.requests = status, body, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()
