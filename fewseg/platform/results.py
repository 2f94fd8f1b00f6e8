"""Reading runs back from MLflow, as plain data. Nothing here changes the store."""

import json
import socket
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from fewseg.console import warn
from fewseg.errors import FewsegError
from fewseg.files import atomic
from fewseg.platform.environment import redacted
from fewseg.platform.registry import logged
from fewseg.platform.tracking import embedded, store
from fewseg.platform.tracking.embedded import StoredRun

if TYPE_CHECKING:
    from mlflow import MlflowClient

FORMAT = 1
LOCK = "running.lock"
LOST_AFTER_SECONDS = 300
LOST = "Its process died without closing the run."

Record = dict[str, Any]


def list_runs(*, kind: str | None = None, parent: str | None = None, **tags: str) -> list[Record]:
    """fewseg's runs in every experiment, newest first; with `tags`, those that have them. `_record` has the keys."""
    asked = {f"fewseg.{key}": value for key, value in tags.items()} | {
        "mlflow.parentRunId": parent,
        "fewseg.kind": kind,
    }
    having = {key: value for key, value in asked.items() if value is not None}
    runs = embedded.list_runs(store.database(), having) if store.is_embedded() else _search(having)
    wanted = [record for record in map(_record, runs) if record["kind"]]
    readable = list(filter(_is_readable, wanted))
    if len(readable) < len(wanted):
        warn("Runs that a later fewseg wrote are left out. Upgrade fewseg to see them.")
    return sorted(readable, key=lambda record: -record["started"])


def get_run(run_id: str, *, deleted: bool = False) -> Record:
    """`deleted` allows one that MLflow hides, and whose files are still there."""
    store.run_folder(run_id)  # refuses what is not an id
    if store.is_embedded() and not store.has_database():  # a client would create it
        raise FewsegError(f"There is no run {run_id} in {store.database()}. Check FEWSEG_HOME and MLFLOW_TRACKING_URI.")
    with store.asking(f"run {run_id}") as client:
        run = client.get_run(run_id)
    record = _record(_from_entity(run))
    if run.info.lifecycle_stage != "active" and not (deleted and record["kind"]):
        mend = " Restore it in the MLflow UI to use it." if record["kind"] else ""
        raise FewsegError(f"Run {run_id} is deleted.{mend}")
    if not _is_readable(record):
        raise FewsegError(f"Run {run_id} was written by a later fewseg. Upgrade fewseg to read it.")
    return record


def scores_key(split: str, partial: bool) -> str:
    """What the metrics of a split begin with. Those on partial labels stay apart, in MLflow's own tables too."""
    return f"{split}_partial" if partial else split


def history(run_id: str, keys: list[str] | None = None) -> dict[str, list[tuple[int, float]]]:
    """(step, value) pairs in step order for each of `keys`, by default for every metric."""
    keys = sorted(get_run(run_id)["metrics"]) if keys is None else keys
    with store.asking(f"run {run_id}") as client:
        return {key: sorted((m.step, m.value) for m in client.get_metric_history(run_id, key)) for key in keys}


def scores(run_id: str) -> dict[str, Any] | None:
    """What `train` returned: `validation`, `test`, `plain`, `basis`, `warnings`... None until it has finished."""
    return document(run_id, "result.json")


def finished_scores(run_id: str) -> dict[str, Any]:
    """The `scores` of a run that has finished."""
    if not (found := scores(run_id)):
        raise FewsegError(f"Run {run_id} has finished, but its result.json is gone. Delete it, and repeat the command.")
    return found


def document(run_id: str, name: str, *, fresh: bool = False) -> Any:
    """One of a run's JSON files; None if there is none. If our copy is damaged, the store's replaces it."""
    path = artifact(run_id, name, fresh=fresh)
    with suppress(ValueError):
        return json.loads(path.read_bytes()) if path else None
    if not fresh and (mended := document(run_id, name, fresh=True)):
        return mended
    raise FewsegError(
        f"{path} is damaged, and the tracking store has no whole copy. Restore it from a backup, or use "
        f"`fewseg runs delete {run_id}` and run its command again."
    )


def model_folder(run_id: str) -> Path:
    target = store.run_folder(run_id) / "model"
    if target.exists():
        return target
    record = get_run(run_id)
    if trained := record["tags"].get("model"):  # a cross-validation's
        return model_folder(trained)
    with store.asking(f"run {run_id}") as client:
        model = logged.ready_model(client, client.get_run(run_id))
    if model:
        return _fetched(target, f"the model of run {run_id}", lambda client, into: logged.fetch(client, model, into))
    if folder := artifact(run_id, f"{logged.NAME}/{logged.INNER_FOLDER}"):
        return folder
    mend = f", and `fewseg resume {run_id}` finishes a stopped one" * (record["status"] != "FINISHED")
    raise FewsegError(f"Run {run_id} has no model; it is {record['status']}. Only a finished training has one{mend}.")


def pictures(run_id: str) -> list[Path]:
    folder = store.run_folder(run_id)
    if not (folder / "journal.jsonl").exists():  # it ran elsewhere
        for name in _artifact_names(run_id, None):
            if name.endswith(".png"):
                artifact(run_id, name)
    return sorted(folder.glob("*.png"))


def artifact(run_id: str, name: str, *, fresh: bool = False) -> Path | None:
    """A run's file or folder on this machine, fetched if it is not here yet (or `fresh`); None if there is none."""
    remote = PurePosixPath(name)
    target = store.run_folder(run_id) / remote.name
    if target.exists() and not fresh:
        return target
    if name not in _artifact_names(run_id, str(remote.parent) if "/" in name else None):
        return None
    what = f"{name} of run {run_id}"
    return _fetched(target, what, lambda client, into: client.download_artifacts(run_id, name, into), fresh)


def _fetched(target: Path, what: str, download: Callable[["MlflowClient", str], str], fresh: bool = False) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.parent / "fetching.lock"), store.asking(what) as client:
        if fresh or not target.exists():
            with atomic(target) as draft, tempfile.TemporaryDirectory(dir=draft.parent) as scratch:
                Path(download(client, scratch)).rename(draft)
    return target


def link(record: Record, ui: str | None = None) -> str | None:
    """The run's page in the MLflow UI at `ui`, by default the tracking server; None if there is neither."""
    ui = ui or (redacted(store.tracking_uri()) if store.is_server() else None)
    return ui and f"{ui.rstrip('/')}/#/experiments/{record['experiment']}/runs/{record['id']}"


def can_resume(run: Mapping[str, Any]) -> bool:
    """Whether `resume` is the way to go on. A trial, or a run of a comparison, goes on with its parent's command."""
    return run["kind"] in ("train", "folds") and run["status"] in ("KILLED", "FAILED") and not run["parent"]


def host() -> str:
    return socket.gethostname()


def is_lost(run_id: str, tags: Mapping[str, str]) -> bool:
    """Whether the process behind a run that MLflow takes for RUNNING is gone."""
    if "fewseg.heartbeat" not in tags:
        return False
    folder = store.run_folder(run_id)
    if tags.get("fewseg.host") == host() and (folder / "journal.jsonl").exists():
        try:
            with FileLock(folder / LOCK, timeout=0):
                return True
        except Timeout:
            return False
    return time.time() - int(tags["fewseg.heartbeat"]) > LOST_AFTER_SECONDS


def _is_readable(record: Record) -> bool:
    return int(record["tags"].get("format", FORMAT)) <= FORMAT


def _record(run: StoredRun) -> Record:
    run_id, experiment, name, status, started, ended, tags, params, metrics = run
    ours = {key.removeprefix("fewseg."): value for key, value in tags.items() if key.startswith("fewseg.")}
    if status == "RUNNING" and is_lost(run_id, tags):
        status, ours["error"] = "FAILED", LOST
    settings = {key: _value(text) for key, text in params.items()}
    return {
        "id": run_id,
        "experiment": str(experiment),
        "name": name,
        "status": status,  # RUNNING, FINISHED, KILLED (stopped) or FAILED
        "error": ours.get("error") or None,
        "parent": tags.get("mlflow.parentRunId"),
        "started": started / 1000,
        "ended": ended / 1000 if ended and status != "RUNNING" else None,
        **{key: ours.get(key) for key in ("kind", "data", "cohort", "fingerprint", "key")},
        **{key: params.get(key) for key in ("source", "preset")},
        **{key: settings.get(key) for key in ("seed", "steps")},
        "method": params.get("method.name"),
        "network": params.get("network.name"),
        "labelled": _value(ours.get("labelled", "null")),  # patients
        "seconds": metrics.get("final/seconds", metrics.get("seconds")),
        "settings": settings,
        "metrics": metrics,  # each one's last value; the scores of the saved model are under "final/"
        "tags": ours,
    }


@lru_cache(maxsize=4096)
def _parsed(text: str) -> Any:
    try:
        return json.loads(text, parse_constant=str)
    except ValueError:
        return text


def _value(text: str) -> Any:
    value = _parsed(text)
    return json.loads(text) if isinstance(value, list | dict) else value  # never share what can be changed


def _search(having: Mapping[str, str]) -> list[StoredRun]:
    wanted = " AND ".join(f"tags.`{key}` = {value!r}" for key, value in having.items()) or "tags.`fewseg.kind` != ''"
    with store.asking("the list of runs") as client:
        experiments = [experiment.experiment_id for experiment in pages(client.search_experiments)]
        return list(map(_from_entity, pages(client.search_runs, experiments, wanted))) if experiments else []


def pages(search: Any, *arguments: Any) -> Iterator[Any]:
    page = search(*arguments)
    yield from page
    while page.token:
        page = search(*arguments, page_token=page.token)
        yield from page


def _from_entity(run: Any) -> StoredRun:
    info = run.info
    columns = info.run_id, info.experiment_id, info.run_name, info.status, info.start_time, info.end_time
    return StoredRun(*columns, run.data.tags, run.data.params, run.data.metrics)


def _artifact_names(run_id: str, folder: str | None) -> list[str]:
    with store.asking(f"run {run_id}") as client:
        return [entry.path for entry in client.list_artifacts(run_id, folder)]
