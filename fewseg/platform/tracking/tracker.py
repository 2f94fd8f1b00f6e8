"""Writing runs to MLflow.

    with tracker.start("tune", "my search", params={"trials": 12}) as run:
        run.log_metrics(0, {"dice": 0.8})

Leaving the block closes the run as FINISHED, KILLED (stopped) or FAILED. No call on a `Run` waits for the store.
"""

import json
import math
import os
import re
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from filelock import FileLock, Timeout

from fewseg.console import warn
from fewseg.errors import FewsegError
from fewseg.files import atomic
from fewseg.platform import results
from fewseg.platform.environment import in_job, redacted
from fewseg.platform.faults import Denied, Unreachable, failure, is_passing, reason
from fewseg.platform.signals import Interrupted
from fewseg.platform.tracking import store
from fewseg.platform.tracking.journal import Journal
from fewseg.platform.tracking.provenance import code_version
from fewseg.settings import flattened

if TYPE_CHECKING:
    from mlflow import MlflowClient

PATIENCE_SECONDS = 15 * 60
BRIEF_PATIENCE_SECONDS = 10


class Run:
    """An open MLflow run, with a folder on this machine."""

    def __init__(self, client: "MlflowClient", run_id: str) -> None:
        self.id = run_id
        self.folder = store.run_folder(run_id)
        self.folder.mkdir(parents=True, exist_ok=True)
        # Held for as long as the run lives: the system frees it however the process ends.
        self._lock = FileLock(self.folder / results.LOCK, thread_local=False)
        try:
            self._lock.acquire(timeout=2)
        except Timeout:
            raise FewsegError(f"Run {run_id} is still running on this machine. Stop it first.") from None
        self.journal = Journal(client, run_id, self.folder)

    def log_metrics(self, step: int, values: Mapping[str, float | None]) -> None:
        finite = {
            re.sub(r"[^\w. /-]", "_", key): float(value)  # one name that MLflow refuses would cost the whole batch
            for key, value in values.items()
            if value is not None and math.isfinite(value)
        }
        self.journal.write("metrics", step=step, values=finite)

    def log_params(self, values: Mapping[str, Any]) -> None:
        self.journal.write("params", values={key: _text(value) for key, value in flattened(values).items()})

    def log_tags(self, **values: Any) -> None:
        """Tags, under the prefix `fewseg.`."""
        self.journal.write("tags", values=_tags(values))

    def rename(self, name: str) -> None:
        self.journal.write("tags", values={"mlflow.runName": name})

    def log_file(self, path: Path) -> None:
        """Make an artifact of a file directly in `folder`."""
        self.journal.write("file", name=path.relative_to(self.folder).name)

    def log_json(self, name: str, value: Any) -> None:
        self.log_bytes(name, json.dumps(value, indent=1, default=str).encode())

    def log_bytes(self, name: str, content: bytes) -> None:
        with atomic(self.folder / name) as draft:
            draft.write_bytes(content)
        self.log_file(self.folder / name)

    def remove_file(self, name: str) -> None:
        (self.folder / name).unlink(missing_ok=True)
        self.journal.write("removal", name=name)

    def log_model(self) -> None:
        """Publish `folder/model` as a logged model, which `runs:/ID/model` names."""
        self.journal.write("model")

    def close(self, status: str) -> None:
        """Set the final status and wait for the store: long only after a success, and for one that may come back."""
        patient = status == "FINISHED" and not store.is_embedded()
        noted = delivered = False
        try:
            with suppress(OSError):  # on a full disk the run is left to be found lost, and can be resumed
                self.journal.write("status", status=status)
                noted = True
            with suppress(KeyboardInterrupt):
                delivered = self.journal.close(PATIENCE_SECONDS if patient else BRIEF_PATIENCE_SECONDS)
        finally:
            self._lock.release()
        if self.journal.denial and status == "FINISHED":  # on a cluster, the job must not pass for a success
            raise Denied(
                f"The tracking store denies us ({self.journal.denial}), so part of this run is only in {self.folder} "
                f"on {results.host()}. Mend the credentials or their rights; `fewseg resume {self.id}` there sends it."
            )
        if not (noted and delivered) and status != "FAILED":
            warn(f"The tracking store lacks part of this run. Once it is back, `fewseg resume {self.id}` sends it.")

    def discard(self) -> None:
        """Take back a closed run that never began, so that a mistyped path leaves no trace."""
        with suppress(FewsegError, OSError), store.asking(f"run {self.id}") as client:
            client.delete_run(self.id)
            shutil.rmtree(self.folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self.close("FINISHED")
        elif isinstance(error, Interrupted | KeyboardInterrupt | SystemExit):
            self.close("KILLED")
        else:
            with suppress(OSError):
                self.log_tags(error=redacted(error) or type(error).__name__, passing=is_passing(error))
            self.close("FAILED")


def start(
    kind: str,
    name: str,
    *,
    params: Mapping[str, Any] | None = None,
    tags: Mapping[str, Any] | None = None,
    parent: str | None = None,
) -> Run:
    """A new run. `kind` is the command that makes it; `tags` get the prefix `fewseg.`."""
    labels = _tags({"format": results.FORMAT, **_owner(), **(tags or {})})
    if parent:
        labels["mlflow.parentRunId"] = parent
    # A store that is down when a user starts is a mistake to report; halfway through a search, it is worth a wait.
    deadline = time.monotonic() + (PATIENCE_SECONDS if parent else 0)
    while True:
        try:
            with store.asking("a new run") as client:
                run_id = client.create_run(store.experiment_id(client), tags=labels, run_name=name[:200]).info.run_id
                if not parent:
                    close_lost()
            break
        except Unreachable:
            if time.monotonic() >= deadline:
                raise
            time.sleep(5)
    if not parent:
        try:
            _require_files(client, run_id)
        except FewsegError:
            with suppress(FewsegError), store.asking(f"run {run_id}") as client:
                client.delete_run(run_id)
            raise
    run = Run(client, run_id)
    run.log_params(params or {})
    run.log_tags(kind=kind)  # only now is it listed, so no list has a run without its settings
    run.journal.flush()
    return run


def reopen(run_id: str) -> Run:
    """Go on with a run that has ended, here or on another machine."""
    record = results.get_run(run_id)
    if record["status"] == "RUNNING" and record["tags"].get("host") != results.host():
        raise FewsegError(
            f"Run {run_id} is still running on {record['tags'].get('host')}. Stop it first; "
            f"if that machine is gone, try again in {results.LOST_AFTER_SECONDS // 60} minutes."
        )
    with store.asking(f"run {run_id}") as client:
        if not record["parent"]:
            _require_files(client, run_id)
        run = Run(client, run_id)
    run.log_tags(**_owner(), error="")
    run.journal.write("status", status="RUNNING")
    return run


def close_lost() -> None:
    """Mark as FAILED the runs whose process died without a word, so that MLflow's own pages show it too."""
    with suppress(FewsegError), store.asking("the running runs") as client:  # others' runs may be read-only
        for run in client.search_runs([store.experiment_id(client)], "attributes.status = 'RUNNING'"):
            run_id = run.info.run_id
            # Asked again, since a run that has just finished has let go of its lock too.
            if results.is_lost(run_id, run.data.tags) and client.get_run(run_id).info.status == "RUNNING":
                client.set_tag(run_id, "fewseg.error", results.LOST)
                client.set_terminated(run_id, "FAILED")


def _require_files(client: "MlflowClient", run_id: str) -> None:
    """A store may take a run and not its files, which go elsewhere. Find that out before the work, not after it."""
    if store.is_embedded():
        return
    try:
        client.log_dict(run_id, _owner(), "started.json")
    except Exception as error:  # each kind of artifact store has errors of its own
        raise failure(
            error,
            f"The tracking store at {redacted(store.tracking_uri())} takes no files, so the results would be lost: "
            f"{reason(error)}\nThis machine, or the server if it passes files on, needs the right to write to the "
            "experiment's artifact location.",
        ) from None


def _owner() -> dict[str, Any]:
    job = json.loads(os.environ["RAY_JOB_CONFIG_JSON_ENV_VAR"])["metadata"] if in_job() else {}
    return {
        "host": results.host(),
        "heartbeat": int(time.time()),
        "job": job.get("job_submission_id"),
        **code_version(),
    }


def _tags(values: Mapping[str, Any]) -> dict[str, str]:
    return {f"fewseg.{key}": _text(value) for key, value in values.items() if value is not None}


def _text(value: Any) -> str:
    """As `--set` would take it, cut to the length that every MLflow store accepts."""
    return (value if isinstance(value, str) else json.dumps(value, default=str))[:5000]
