"""Deleting runs with their children and files, once it is clear what else that touches."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlparse
from urllib.request import url2pathname

from filelock import FileLock, Timeout

from fewseg.errors import FewsegError
from fewseg.imaging.naming import some
from fewseg.platform import results
from fewseg.platform.environment import redacted
from fewseg.platform.faults import reason
from fewseg.platform.registry import logged
from fewseg.platform.tracking import store

if TYPE_CHECKING:
    from mlflow import MlflowClient


@dataclass(frozen=True)
class Removal:
    runs: list[results.Record]
    """Those that were named, and then their children."""
    versions: list[tuple[str, str]]
    """The name and number of each registered version of their models."""
    notes: list[str]
    """What it means for the runs that stay."""

    @property
    def uris(self) -> list[str]:
        return [f"models:/{name}/{number}" for name, number in self.versions]


def plan_removal(run_ids: Sequence[str], unregister: bool) -> Removal:
    """What deleting these would remove. Refuses what is at work, or part of something that stays."""
    others = {record["id"]: record for record in results.list_runs()}
    # What `train --folds` returns is its model, which stands for the whole cross-validation.
    named = dict.fromkeys([*(one for one in others if others[one]["tags"].get("model") in run_ids), *run_ids])
    # One that was deleted in the MLflow UI is not listed, and still has its files.
    runs = [others.pop(one) if one in others else results.get_run(one, deleted=True) for one in named]
    for record in runs:  # it grows by each one's children
        if not record["kind"]:
            raise FewsegError(f"Run {record['id']} is not one of fewseg's. Delete it in MLflow.")
        if record["id"] not in named and (model := record["tags"].get("model")):
            raise FewsegError(
                f"`train --folds` went on from the folds of run {record['parent']}, and its model {model} would go "
                "too. If it may, name both."
            )
        runs += [others.pop(one) for one in [*others] if others[one]["parent"] == record["id"]]
    for record in runs:
        _require_free(record, others)
    with store.asking("the registered models") as client:
        found = (results.pages(client.search_model_versions, f"run_id = '{record['id']}'") for record in runs)
        versions = sorted((version.name, str(version.version)) for page in found for version in page)
    removal = Removal(runs, versions, list(_consequences(runs, list(others.values()))))
    if versions and not unregister:
        raise FewsegError(
            f"The registry offers what would be deleted as {some(removal.uris)}. "
            "Add --unregister to delete that too. Whatever uses it then fails, and `latest` becomes an earlier version."
        )
    return removal


def _require_free(record: results.Record, staying: Mapping[str, results.Record]) -> None:
    parent = staying.get(record["parent"])
    for run in filter(None, (record, parent)):
        if run["status"] == "RUNNING":
            mend = f"with `fewseg jobs stop {job}`" if (job := run["tags"].get("job")) else "with Ctrl-C"
            raise FewsegError(f"Run {run['id']} is still running on {run['tags'].get('host')}. Stop it first, {mend}.")
    # A comparison only tabulates its trainings, and repeats one that is gone. Any other parent's result names them.
    owners = [parent] if parent and parent["kind"] != "compare" else []
    owners += [run for run in staying.values() if record["id"] in run["tags"].get("folds", "")]
    if owners:
        raise FewsegError(
            f"Run {record['id']} is part of run {owners[0]['id']} ({owners[0]['name']}), whose results point at it. "
            "Delete that one too."
        )


def _consequences(runs: Sequence[results.Record], others: Sequence[results.Record]) -> Iterator[str]:
    ids, earliest = {record["id"] for record in runs}, min(record["started"] for record in runs)
    for other in others:
        if other["status"] != "FINISHED" and other["settings"].get("network.start_from"):
            if any(one in str(_start_of(other)) for one in ids):
                yield f"Run {other['id']} started from a model that goes, so it cannot be resumed."
        elif other["kind"] == "compare" and (other["ended"] or 0) > earliest:
            rows = []
            with suppress(FewsegError):
                rows = (results.document(other["id"], "comparison.json") or {}).get("rows", [])
            if any(ids.intersection(row["runs"]) for row in rows):
                yield f"Comparison {other['id']} keeps its saved table. Repeating it trains the deleted runs again."


def _start_of(record: results.Record) -> str:
    """Its spec has the run that an alias or a name stood for."""
    with suppress(FewsegError):
        if spec := results.document(record["id"], "spec.json"):
            return spec["network"]["start_from"]
    return record["settings"]["network.start_from"]


def remove(removal: Removal) -> None:
    """Children go first, and a run's record last, so that whatever a failure leaves can still be found and deleted."""
    with ExitStack() as locks, store.asking("the runs to delete") as client:
        for run_id in (record["id"] for record in removal.runs):
            if store.run_folder(run_id).is_dir():  # so that nobody resumes it meanwhile
                try:
                    locks.enter_context(FileLock(store.run_folder(run_id) / results.LOCK, timeout=2))
                except Timeout:
                    raise FewsegError(f"Run {run_id} is still running on this machine. Stop it first.") from None
        for record in reversed(removal.runs):
            _remove_run(client, record["id"])


def _remove_run(client: "MlflowClient", run_id: str) -> None:
    run = client.get_run(run_id)
    models = logged.models_of(client, run)
    for model in models:
        _remove_artifacts(client, model.artifact_location, model.model_id, run_id)
    _remove_artifacts(client, run.info.artifact_uri, run_id, run_id)
    for version in list(results.pages(client.search_model_versions, f"run_id = '{run_id}'")):
        client.delete_model_version(version.name, version.version)
    for model in models:
        client.delete_logged_model(model.model_id)
    if (folder := store.run_folder(run_id)).is_symlink():  # moved to another disk
        shutil.rmtree(folder.resolve(), ignore_errors=not folder.exists())
        folder.unlink()
    elif folder.exists():
        shutil.rmtree(folder)
    if run.info.lifecycle_stage != "active":
        client.restore_run(run_id)  # only then does it take a tag
    # MLflow can only hide a record. Without a kind it stays out of our lists even if someone restores it.
    client.set_tag(run_id, "fewseg.kind", "")
    client.delete_run(run_id)


def _remove_artifacts(client: "MlflowClient", location: str, owner: str, run_id: str) -> None:
    if not location.rstrip("/").endswith(f"/{owner}/artifacts"):  # it might hold anybody's files
        raise FewsegError(
            f"Run {run_id} keeps files in {redacted(location)}, which is not its own. Delete it in MLflow."
        )
    try:
        files = store.artifact_repository(client, location)
        files.delete_artifacts()
        cause = "the store kept some" if files.list_artifacts() else None  # S3 refuses single objects in silence
    except Exception as error:
        cause = reason(error)
    if cause:
        raise FewsegError(
            f"Cannot delete the files of run {run_id} in {redacted(location)}: {cause}. The run is still listed; "
            "check the right to delete there, and repeat the command."
        )
    if urlparse(location).scheme in ("file", ""):
        for folder in (place := Path(url2pathname(urlparse(location).path)), place.parent):
            with suppress(OSError):
                folder.rmdir()
