"""Commands as jobs on a Ray cluster: submit, list, logs and stop. `job_entry` is the other end."""

import builtins
import json
import logging
import os
import shlex
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypedDict

import fewseg
from fewseg.console import say
from fewseg.errors import FewsegError, unknown
from fewseg.platform.environment import in_worker, jobs_address, redacted, stay_on_the_machine, variables
from fewseg.platform.faults import Denied
from fewseg.platform.tracking import store
from fewseg.trust import trust_variable

__all__ = ["list", "logs", "stop"]

REQUEST = "FEWSEG_JOB"
# Starts the lines of a job's log that are meant for the submitter rather than for people.
MARK = "fewseg-job: "
# What Ray calls a deleted job that it has listed anew.
WITHDRAWN = "Entrypoint not found."
POLL_SECONDS = 0.5
SECONDS_TO_SAVE = 120


class DetachedRun(TypedDict):
    """A job that the cluster has accepted, and its MLflow run."""

    job_id: str
    run_id: str


class Job(TypedDict):
    """A job on a Ray cluster."""

    job_id: str
    status: str
    """PENDING, RUNNING, STOPPED, SUCCEEDED or FAILED."""
    command: str
    data: str | None
    started: float | None
    """In seconds since 1970."""
    ended: float | None


class JobList(TypedDict):
    jobs: builtins.list[Job]
    """Newest first."""


class JobLog(Job):
    log: str


def submit(
    command: str,
    arguments: Mapping[str, Any],
    *,
    address: str,
    detach: bool = False,
    files: Mapping[str, str | Path | None] | None = None,
    tracked: bool = True,
) -> dict[str, Any]:
    """Call `fewseg.<command>(**arguments)` on the cluster and return its result, with `job_id`.

    `files` are arguments that name small local text files, such as `config`; they travel with the job. The command
    checks what it needs from the cluster's side, then calls `accept`. A job that fails before that is withdrawn and its
    message raised here; `detach` returns at that point, with what was passed to `accept`.
    """
    request = {
        "arguments": dict(arguments),
        "files": {name: _attachment(Path(path)) for name, path in (files or {}).items() if path},
        "store": _our_store() if tracked else None,
    }
    # The cluster's Python is the one on its PATH, unless it has this very virtual environment.
    python = f"command -v {shlex.quote(sys.executable)} || " if sys.prefix != sys.base_prefix else ""
    python += "command -v python || command -v python3"
    with _connection(address) as client:
        job_id = client.submit_job(
            entrypoint=f'exec "$({python})" -P -m fewseg.platform.on_ray.job_entry {command}',
            runtime_env={
                "py_modules": [fewseg],  # never `working_dir`, which would upload the user's folder
                "excludes": ["__pycache__"],
                "env_vars": {
                    REQUEST: json.dumps(request, default=str).replace("$", r"\u0024"),  # Ray expands $NAME
                    "RAY_JOB_STOP_WAIT_TIME_S": str(SECONDS_TO_SAVE),
                    **trust_variable(),
                },
            },
            metadata={"command": command, "data": redacted(arguments.get("data", ""))},
        )
        notes: dict[str, Any] = {}
        try:
            for kind, value in _follow(client, job_id):
                news, notes[kind] = kind not in notes, value
                if kind == "accepted" and news:
                    say(f"Job {job_id} is running, and needs this machine no longer.")
                    if detach:
                        return {"job_id": job_id, **value}
        except KeyboardInterrupt:
            raise FewsegError(f"No longer following job {job_id}, which goes on. `fewseg jobs stop` ends it.") from None
        if "result" in notes:
            return {"job_id": job_id, **notes["result"]}
        if "error" in notes and "accepted" not in notes:
            time.sleep(2)  # Ray's monitor lists a job anew if it is deleted before its last look
            client.delete_job(job_id)
            raise FewsegError(f"The cluster refused the job. {notes['error']}")
        info = client.get_job_info(job_id)
        reason = notes.get("error") or (info.message or "").partition(", last available logs")[0]
        raise FewsegError(f"Job {job_id} {info.status.value.lower()}. {redacted(reason)}")


def destination(address: str | None, detach: bool) -> str | None:
    """Where a command with these options is to be submitted; None if it runs from here."""
    address = jobs_address(address)
    if detach and not address:
        raise FewsegError("--detach needs a cluster to leave the job on. Add --address http://HOST:8265.")
    return address


def accept(**facts: Any) -> None:
    """Tell the submitter, if there is one, that the checks are passed. Only the first call counts."""
    note("accepted", facts)


def was_submitted() -> bool:
    """Whether this process is the driver of a job that `submit` sent."""
    return REQUEST in os.environ and not in_worker()


def note(kind: str, value: Any) -> None:
    if was_submitted():
        sys.stdout.write(f"{MARK}{json.dumps([kind, value], default=str)}\n")
        sys.stdout.flush()


def list(address: str | None = None) -> JobList:
    """List the jobs that were submitted to a cluster.

    Args:
        address: The cluster, as http://HOST:8265. By default `RAY_ADDRESS`.

    Returns:
        The jobs, newest first.

    Example:
        >>> [job["status"] for job in fewseg.jobs.list("http://127.0.0.1:8265")["jobs"]]  # doctest: +SKIP
        ['RUNNING', 'SUCCEEDED']
    """
    with _connection(address) as client:
        found = [_summary(info) for info in client.list_jobs() if info.submission_id and info.entrypoint != WITHDRAWN]
    return {"jobs": sorted(found, key=lambda job: -(job["started"] or time.time()))}


def logs(job_id: str, address: str | None = None, *, follow: bool = False) -> JobLog:
    """Read a job's log.

    Args:
        job_id: From `list`, or from a command that was given `detach`.
        address: The cluster, as http://HOST:8265. By default `RAY_ADDRESS`.
        follow: Show the log as it grows, and return when the job ends.

    Returns:
        The job, with its log so far.

    Example:
        >>> job = fewseg.train("s3://bucket/scans", detach=True)  # doctest: +SKIP
        >>> fewseg.jobs.logs(job["job_id"], follow=True)["status"]  # doctest: +SKIP
        'SUCCEEDED'
    """
    with _connection(address) as client:
        _info(client, job_id)
        if follow:
            builtins.list(_follow(client, job_id))
        lines = [line for line in client.get_job_logs(job_id).splitlines() if not line.startswith(MARK)]
        return {**_summary(_info(client, job_id)), "log": "\n".join(lines)}


def stop(job_id: str, address: str | None = None) -> Job:
    """Stop a job, and wait while it saves a checkpoint for `resume`.

    Args:
        job_id: From `list`, or from a command that was given `detach`.
        address: The cluster, as http://HOST:8265. By default `RAY_ADDRESS`.

    Returns:
        The job as it ended.

    Example:
        >>> job = fewseg.train("s3://bucket/scans", detach=True)  # doctest: +SKIP
        >>> fewseg.jobs.stop(job["job_id"])["status"]  # doctest: +SKIP
        'STOPPED'
    """
    with _connection(address) as client:
        _info(client, job_id)
        client.stop_job(job_id)
        deadline = time.monotonic() + SECONDS_TO_SAVE + 30
        while not (info := _info(client, job_id)).status.is_terminal() and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
    return _summary(info)


def _follow(client: Any, job_id: str) -> Iterator[builtins.list[Any]]:
    """Show the log until the job ends, and yield its notes."""
    shown, ended = 0, False
    while not ended:
        ended = client.get_job_status(job_id).is_terminal()
        lines = client.get_job_logs(job_id).split("\n")[:-1]  # the last may be half written
        for line in lines[shown:]:
            if line.startswith(MARK):
                yield json.loads(line.removeprefix(MARK))
            elif "Runtime env is setting up" not in line and not line.startswith(("Running entrypoint", "Error: ")):
                say(line)
        shown = max(shown, len(lines))
        time.sleep(0 if ended else POLL_SECONDS)


def _info(client: Any, job_id: str) -> Any:
    known = {info.submission_id: info for info in client.list_jobs() if info.submission_id}
    if job_id not in known:
        raise FewsegError(unknown("job", job_id, builtins.list(known)[-10:]))
    return known[job_id]


def _summary(info: Any) -> Job:
    metadata = info.metadata or {}
    return {
        "job_id": info.submission_id,
        "status": info.status.value,
        "command": metadata.get("command") or redacted(info.entrypoint),
        "data": metadata.get("data") or None,
        "started": info.start_time and info.start_time / 1000,
        "ended": info.end_time and info.end_time / 1000,
    }


def _attachment(path: Path) -> dict[str, str]:
    return {"name": path.name, "content": path.expanduser().read_bytes().hex()}


def _our_store() -> dict[str, Any]:
    """The store in which this user will look for the runs, without credentials: the cluster uses its own."""
    uri = store.tracking_uri()
    described = {"uri": redacted(uri), "experiment": os.environ.get("MLFLOW_EXPERIMENT_NAME"), "home": None}
    if file := store.sqlite_file(uri):
        if not file.exists():
            with store.asking("the experiments") as client:
                client.search_experiments(max_results=1)
        return described | {
            "uri": store.sqlite_uri(file.resolve()),
            "inode": file.stat().st_ino,  # tells this file from another machine's of the same name
            "home": str(file.parent) if store.is_embedded() else None,
        }
    return described


@contextmanager
def _connection(address: str | None) -> Iterator[Any]:
    address = jobs_address(address)
    if not address:
        raise FewsegError("Name the cluster with --address http://HOST:8265, or in RAY_ADDRESS.")
    if not address.startswith(("http://", "https://")):
        raise FewsegError(f"--address {redacted(address)}: give the address of Ray's dashboard, as http://HOST:8265.")
    stay_on_the_machine()
    from ray.exceptions import AuthenticationError
    from ray.job_submission import JobSubmissionClient

    for name in ("ray", "ray.dashboard.modules.dashboard_sdk"):
        logging.getLogger(name).setLevel(logging.ERROR)
    try:
        with variables({"RAY_ADDRESS": None, "RAY_API_SERVER_ADDRESS": None}):  # either would override `address`
            client = JobSubmissionClient(address)
        yield client
    except AuthenticationError:
        raise Denied(
            f"The cluster at {redacted(address)} wants its token, and got none or another. "
            "Set RAY_AUTH_TOKEN, or RAY_AUTH_TOKEN_PATH to a file that holds it."
        ) from None
    except (OSError, RuntimeError) as error:
        raise FewsegError(
            f"Cannot use the cluster at {redacted(address)}: {redacted(error)}\n"
            "Check the address and any tunnel to it. Jobs that are running there go on; see `fewseg jobs list`."
        ) from None
