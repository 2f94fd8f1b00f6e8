"""`ui`: the dashboard and the MLflow UI, each a process that lives no longer than this one."""

import http.client
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from fewseg.console import say, warn
from fewseg.errors import FewsegError
from fewseg.files import home
from fewseg.platform.environment import redacted
from fewseg.platform.signals import stop_requests
from fewseg.platform.tracking import store

LOOPBACK = "127.0.0.1"
DASHBOARD_PORT, MLFLOW_PORT = 8501, 5000
# The browser itself then refuses whatever a page might ask of another host.
CONTENT_POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; frame-ancestors 'self'"
_START_SECONDS = 300
_DRAWS = 20


class Addresses(TypedDict):
    dashboard: str
    mlflow: str


@dataclass(frozen=True)
class _Server:
    name: str
    process: subprocess.Popen
    log: Path

    def check(self) -> None:
        if self.process.poll() is not None:
            said = "\n".join(self.log.read_text(errors="replace").splitlines()[-8:])
            raise FewsegError(f"{self.name} stopped with status {self.process.returncode}.\n{redacted(said)}")

    def await_answer(self, host: str, port: int, path: str) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline:
            self.check()
            # Not urllib, which would go through the user's proxy.
            with suppress(OSError), closing(http.client.HTTPConnection(host, port, timeout=5)) as connection:
                connection.request("GET", path)
                if connection.getresponse().status == 200:
                    return
            time.sleep(0.1)
        raise FewsegError(f"{self.name} did not answer within {_START_SECONDS} s. Its log is {self.log}.")


def ui(
    port: int | None = None,
    *,
    host: str = LOOPBACK,
    mlflow_url: str | None = None,
    on_ready: Callable[[Addresses], object] | None = None,
) -> Addresses:
    """Serve the dashboard and the MLflow UI, until Ctrl-C or SIGTERM.

    A team's tracking server is its own MLflow UI, so none is started for it.

    Args:
        port: The dashboard's port. By default 8501, or any free one.
        host: Where the dashboard listens. It has no login.
        mlflow_url: Link to the MLflow UI that browsers reach at this address, and start none.
        on_ready: Called with the addresses once both answer. By default they are printed.

    Returns:
        The addresses that were served.

    Example:
        >>> import webbrowser
        >>> fewseg.ui(on_ready=lambda addresses: webbrowser.open(addresses["dashboard"]))  # doctest: +SKIP
    """
    if store.is_embedded():
        store.has_database()  # a damaged one is best reported from here
    addresses: Addresses = {"dashboard": "", "mlflow": redacted(mlflow_url or store.tracking_uri())}
    with suppress(KeyboardInterrupt), stop_requests(), ExitStack() as stack:
        port = stack.enter_context(_reserved(host, port, DASHBOARD_PORT))
        reachable = LOOPBACK if host == "0.0.0.0" else host
        addresses["dashboard"] = f"http://{reachable}:{port}"
        if host not in (LOOPBACK, "localhost"):
            warn(
                f"The dashboard has no login: whoever can reach port {port} on {host} can see the runs and their scans."
            )
        # Uploads pass through here, so they go with it even if the dashboard is killed.
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="ui-", dir=home()))
        waits = []
        if not (mlflow_url or store.is_server()):
            own = stack.enter_context(_reserved(LOOPBACK, None, MLFLOW_PORT))
            addresses["mlflow"] = f"http://{LOOPBACK}:{own}"
            mlflow = stack.enter_context(_running("The MLflow UI", "platform.ui.mlflow_ui", scratch, own))
            waits.append((mlflow, LOOPBACK, own, "/health"))
        dashboard = _running("The dashboard", "dashboard", scratch, port, host, addresses["mlflow"])
        waits.append((stack.enter_context(dashboard), reachable, port, "/_stcore/health"))
        for server, address, number, path in waits:
            server.await_answer(address, number, path)
        (on_ready or _announce)(addresses)
        while True:
            time.sleep(0.5)
            for server, *_ in waits:
                server.check()
    return addresses


def exit_with_parent() -> None:
    """For the servers: `ui` holds their standard input open, and the system closes it however `ui` ends."""

    def watch() -> None:
        os.read(0, 1)
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()


def _announce(addresses: Addresses) -> None:
    say(f"The dashboard is at {addresses['dashboard']} and MLflow at {addresses['mlflow']}.")


@contextmanager
def _reserved(host: str, wanted: int | None, usual: int) -> Iterator[int]:
    """A free port that no other `ui` will take.

    A server needs seconds to start listening, and Streamlit cannot be handed a socket. So the UDP port of the same
    number is held as a token: every user of the machine sees it, and it is given up however this process ends.
    """
    any_free = [0] * _DRAWS  # the system picks one that is free for UDP, and it may be busy for TCP
    for port in [usual, *any_free] if wanted is None else [wanted] if wanted else any_free:
        with socket.socket(type=socket.SOCK_DGRAM) as token:
            try:
                token.bind((LOOPBACK, port))
                socket.create_server((host, token.getsockname()[1])).close()
            except (OSError, OverflowError) as error:
                cause = str(error).partition(" (while")[0].rstrip(".")
            else:
                yield token.getsockname()[1]
                return
    options = "--port" if host == LOOPBACK else "--port or --host"
    raise FewsegError(f"Cannot listen on {host} at port {port}: {cause}. Choose another {options}.")


def free_port(host: str, wanted: int | None, usual: int) -> int:
    """For a server that listens at once."""
    with _reserved(host, wanted, usual) as port:
        return port


@contextmanager
def _running(name: str, module: str, scratch: str, port: int, *arguments: object) -> Iterator[_Server]:
    log = home() / "logs" / f"{module.rpartition('.')[2]}-{port}.log"
    log.parent.mkdir(exist_ok=True)
    # -P: a file in the working folder must not pass for a library.
    command = [sys.executable, "-P", "-m", f"fewseg.{module}", str(port), *map(str, arguments)]
    with log.open("wb") as file:
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=file,
            stderr=file,
            env=os.environ | {"TMPDIR": scratch},
            start_new_session=True,  # Ctrl-C is for us alone, or a server that was quicker would seem to have failed
        )
    with process:
        try:
            yield _Server(name, process, log)
        finally:
            process.kill()  # neither has anything to save, and both would wait for open connections
