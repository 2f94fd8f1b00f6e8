"""`doctor`: the state of this installation, fit to paste into a public report.

So it is made of versions, numbers and our own sentences. It holds no path, address or name, and of an error from
outside only the type: a message may repeat whatever was sent.
"""

import os
import platform
import re
import shutil
import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Literal, TypedDict
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import urlopen

import psutil

import fewseg
from fewseg.console import say
from fewseg.files import home
from fewseg.platform import s3
from fewseg.platform.environment import cluster_address, jobs_address, redacted, stay_on_the_machine, variables
from fewseg.platform.faults import Denied, cause, is_denial
from fewseg.platform.on_ray import jobs
from fewseg.platform.tracking import store

SECONDS_TO_ANSWER = 10
_LIBRARIES = "torch", "monai", "numpy", "simpleitk", "pydicom", "ray", "mlflow", "optuna", "boto3", "streamlit"
_DATABASES = "postgresql", "mysql", "mssql"
# Every other source of credentials asks some host for them, or runs a program that may.
_STORED_KEYS = "env", "shared-credentials-file", "config-file"
_PATCHES = (224, 224), (96, 96, 96)

State = Literal["ok", "fault", "skipped"]
Findings = Iterator[tuple[State, str]]


class Finding(TypedDict):
    topic: str
    """machine, home, GPU, store, cluster or S3."""
    state: State
    detail: str


class Diagnosis(TypedDict):
    versions: dict[str, str | None]
    """Of fewseg, Python, the system and the main libraries. None for one that is not installed."""
    findings: list[Finding]
    problems: list[str]
    """The findings that are faults, in sentences; empty if all is well."""


def doctor() -> Diagnosis:
    """Check this installation: versions, devices, the tracking store, the cluster and S3.

    On a GPU it also trains on synthetic scans for about a minute, and compares the CUDA graph with the eager step.
    It contacts only what `MLFLOW_TRACKING_URI`, `RAY_ADDRESS` and `AWS_ENDPOINT_URL` name.

    Returns:
        What it found, with no password, path, address or patient's name in it.

    Example:
        >>> report = fewseg.doctor()
        >>> report["versions"]["fewseg"] == fewseg.__version__, report["problems"]
        (True, [])
    """
    stay_on_the_machine()
    checks: dict[str, tuple[Callable[[], Findings], str]] = {
        "machine": (_machine, "Install PyTorch again."),
        "home": (_home, "Set FEWSEG_HOME to a folder that you may write to."),
        "GPU": (_gpu, "Train with --set graph=false, or --set device=cpu."),
        "store": (_store, "Check MLFLOW_TRACKING_URI, _USERNAME and _PASSWORD; `fewseg runs list` says more."),
        "cluster": (_cluster, "Check RAY_ADDRESS, RAY_AUTH_TOKEN and any tunnel."),
        "S3": (_s3, "Check AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."),
    }
    brief = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}
    brief |= dict.fromkeys(("MLFLOW_HTTP_REQUEST_TIMEOUT", "PGCONNECT_TIMEOUT"), str(SECONDS_TO_ANSWER))
    with variables(brief | {"AWS_EC2_METADATA_DISABLED": "true"}):
        findings = [
            Finding(topic=topic, state=state, detail=detail)
            for topic, (check, mend) in checks.items()
            for state, detail in _survived(check, mend)
        ]
    problems = [f"{one['topic']}: {one['detail']}" for one in findings if one["state"] == "fault"]
    return {"versions": _versions(), "findings": findings, "problems": problems}


def _survived(check: Callable[[], Findings], mend: str) -> Findings:
    try:
        yield from check()
    except Exception as error:  # whatever is broken, the other checks still count
        denied = isinstance(error, Denied) or is_denial(error)
        kind = type(cause(error.__context__ or error)).__name__
        yield "fault", f"{'The credentials are denied' if denied else 'It cannot be used'} ({kind}). {mend}"


def _versions() -> dict[str, str | None]:
    found: dict[str, str | None] = {"fewseg": fewseg.__version__, "python": platform.python_version()}
    found |= {"system": platform.platform()} | dict.fromkeys(_LIBRARIES)
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def _machine() -> Findings:
    import torch

    from fewseg.trainers.runtime import Runtime

    memory, kind = psutil.virtual_memory(), torch.backends.cpu.get_cpu_capability()
    cpu = f"{os.cpu_count()} CPUs ({kind}, {Runtime.choose('cpu').precision}), {torch.get_num_threads()} in use"
    yield "ok", f"{cpu}; {memory.available / 1e9:.1f} of {memory.total / 1e9:.1f} GB of memory free."


def _home() -> Findings:
    with tempfile.TemporaryFile(dir=home()):
        free = shutil.disk_usage(home()).free / 1e9
    yield ("ok", f"{free:.0f} GB free.") if free >= 1 else ("fault", "Under 1 GB is free on the disk of FEWSEG_HOME.")


def _gpu() -> Findings:
    from fewseg.trainers import gpus
    from fewseg.trainers.runtime import first_line

    for card in gpus.cards():
        yield "ok", f"{card.name}, {card.megabytes} MiB, compute capability {card.capability}, driver {card.driver}."
    if not gpus.usable():
        yield "fault" if gpus.wasted() else "skipped", gpus.why_none()
        return
    yield "ok", f"PyTorch can use {gpus.usable()}."
    try:
        yield from _self_test()
    except (RuntimeError, fewseg.FewsegError) as error:  # CUDA's words are worth having, and the scans are synthetic
        yield "fault", f"The self-test failed: {_before_any_path(first_line(error))}"


def _self_test() -> Findings:
    from fewseg.imaging.phantom import write_phantom
    from fewseg.trainers.graph_check import TOLERANCE, compare_steps
    from fewseg.trainers.runtime import Runtime

    say(f"Testing the GPU in {Runtime.choose('cuda').precision}, for about a minute.")
    with tempfile.TemporaryDirectory() as scratch, variables({"FEWSEG_HOME": str(Path(scratch, "home"))}):
        data = write_phantom(Path(scratch, "scans"), cases=6, labelled=3, shape=(32, 48, 48))
        for patch in _PATCHES:
            for one in compare_steps(data, {"device": "cuda", "plan.patch": patch}):
                step = f"{len(patch)}D step {'with' if one.with_unlabelled else 'without'} unlabelled scans"
                times = f"{1e3 * one.graph_seconds:.1f} ms from the graph, {1e3 * one.eager_seconds:.1f} ms eagerly"
                if one.failure:
                    yield "fault", f"{step}: it cannot be captured, so it runs slower. {_before_any_path(one.failure)}"
                elif one.difference <= TOLERANCE:
                    yield "ok", f"{step}: {times}; they differ by {one.difference:.1%}."
                else:
                    yield "fault", f"{step}: the graph is off by {one.difference:.0%}. Train with --set graph=false."


def _before_any_path(text: str) -> str:
    return re.sub(r"\S*[/\\].*", "...", text)


def _store() -> Findings:
    uri = store.tracking_uri()
    if (database := urlsplit(uri).scheme.partition("+")[0]) in _DATABASES:
        from sqlalchemy import NullPool, create_engine

        with create_engine(uri, poolclass=NullPool).connect():  # MLflow would retry for minutes, then make its tables
            yield "ok", f"A {database} database. It answers."
        return
    file, kind = store.sqlite_file(uri), "An MLflow server"
    if file:
        kind = "The embedded store" if store.is_embedded() else "An SQLite file"
    if file and not file.exists():
        yield "ok", f"{kind}. The first run will create it."
    elif not file and (not store.is_server() or {"MLFLOW_TRACKING_AUTH", "MLFLOW_TRACKING_AWS_SIGV4"} & {*os.environ}):
        yield "skipped", "Not asked, as signing in to this kind of store may contact other hosts."
    else:
        with store.asking("the experiments") as client:
            client.search_experiments(max_results=1)
        yield "ok", f"{kind}. It answers."


def _cluster() -> Findings:
    if address := jobs_address():
        with suppress(HTTPError):  # Ray's own client would wait for ever
            urlopen(redacted(address), timeout=SECONDS_TO_ANSWER).close()
        running = sum(job["status"] == "RUNNING" for job in jobs.list(address)["jobs"])
        yield "ok", f"Ray's Jobs API answers. Jobs running: {running}."
    elif not (address := cluster_address()):
        yield "skipped", "RAY_ADDRESS names none, so jobs run on this machine."
    elif (place := urlsplit(address if "://" in address else f"//{address}")).port:
        socket.create_connection((place.hostname, place.port), SECONDS_TO_ANSWER).close()
        yield "ok", "The head's port is open. The cluster was not joined, so its token is untested."
    else:
        yield "skipped", "Not asked, as RAY_ADDRESS names no port."


def _s3() -> Findings:
    if not (endpoint := s3.endpoint()):
        yield "skipped", "AWS_ENDPOINT_URL is not set, so s3:// means AWS, which was not asked."
        return
    from botocore.config import Config
    from botocore.exceptions import ClientError
    from botocore.session import get_session

    session = get_session()
    sources = session.get_component("credential_provider")
    sources.providers = [source for source in sources.providers if source.METHOD in _STORED_KEYS]
    if not session.get_credentials():
        yield "skipped", "Not asked, as no keys are in the environment or in AWS's files."
        return
    config = Config(connect_timeout=SECONDS_TO_ANSWER, read_timeout=SECONDS_TO_ANSWER, retries={"max_attempts": 0})
    try:
        session.create_client("s3", endpoint_url=endpoint, config=config).list_buckets()
    except ClientError as error:
        if error.response["Error"].get("Code") != "AccessDenied":  # wrong keys have other codes
            raise
        yield "ok", "The endpoint answers. The keys may not list its buckets, which fewseg does not need."
    else:
        yield "ok", "The endpoint answers, and takes the keys."
