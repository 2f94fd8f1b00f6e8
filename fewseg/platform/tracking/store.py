"""Where the MLflow store is, and a client for it. MLflow itself is imported only when a client is asked for."""

import logging
import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote

from filelock import FileLock

from fewseg.errors import FewsegError
from fewseg.files import DATABASE, atomic, home
from fewseg.platform.environment import redacted, stay_on_the_machine
from fewseg.platform.faults import cause, failure, reason
from fewseg.platform.tracking import embedded

if TYPE_CHECKING:
    from mlflow import MlflowClient

RUN_ID = re.compile(r"[0-9a-f]{32}")


def database() -> Path:
    """The embedded store's SQLite file."""
    return home() / DATABASE


def sqlite_uri(file: Path) -> str:
    return "sqlite:///" + re.sub(r"[%?#]", lambda found: quote(found[0]), str(file))


def sqlite_file(uri: str) -> Path | None:
    """The inverse of `sqlite_uri`; None for any other kind of store."""
    return Path(unquote(uri.removeprefix("sqlite:///").partition("?")[0])) if uri.startswith("sqlite:///") else None


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or sqlite_uri(database())


def is_embedded() -> bool:
    return tracking_uri() == sqlite_uri(database())


def is_server() -> bool:
    return tracking_uri().startswith(("http://", "https://"))


def run_folder(run_id: str) -> Path:
    """A run's files on this machine: those that it wrote here, or those fetched from the store."""
    if not RUN_ID.fullmatch(run_id):
        raise FewsegError(f"{run_id!r} is not a run id, which has 32 hexadecimal digits. See `fewseg runs list`.")
    return home() / "runs" / run_id


def has_database() -> bool:
    """Whether the embedded store exists. Refuses a damaged one, and brings one that has moved up to date."""
    if not database().exists():
        return False
    embedded.check(database())
    embedded.follow_move(database(), home() / "artifacts")
    return True


def client() -> "MlflowClient":
    """A client for the store. The embedded one is created on first use."""
    stay_on_the_machine()
    from mlflow import MlflowClient

    logging.getLogger("mlflow.store.db.utils").setLevel(logging.CRITICAL)  # it prints the errors that it then raises
    if is_embedded() and not has_database():
        # Two processes that create the schema at once collide, and a half-made schema never opens again.
        with FileLock(home() / "mlflow.lock", mode=0o600):
            if not database().exists():
                with atomic(database()) as draft:
                    MlflowClient(sqlite_uri(draft)).search_experiments()
                    draft.chmod(0o600)
    _switch_to(tracking_uri())
    return MlflowClient(tracking_uri())


@lru_cache(maxsize=1)
def _switch_to(uri: str) -> None:
    """MLflow remembers each run's artifact place for the whole process, and so would write where a home once was."""
    from mlflow.tracking._tracking_service import utils  # not a public interface

    getattr(utils, "_artifact_repos_cache", {}).clear()


def experiment_id(store: "MlflowClient") -> str:
    """The experiment that new runs go to, created if need be."""
    from mlflow.exceptions import MlflowException

    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "fewseg"
    experiment = store.get_experiment_by_name(name)
    if experiment is None:
        # A server chooses the place itself; without one, MLflow would write into the working folder.
        location = None if is_server() else (home() / "artifacts").as_uri()
        try:
            return store.create_experiment(name, location)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another process may have been quicker
                raise
        experiment = store.get_experiment_by_name(name)
    if experiment is None or experiment.lifecycle_stage != "active":
        raise FewsegError(
            f"The MLflow experiment {name!r} is deleted. Restore it, or name another in MLFLOW_EXPERIMENT_NAME."
        )
    folder = None if is_server() else embedded.artifacts_folder(experiment.artifact_location)
    if folder and not folder.parent.exists():  # MLflow would make it anew, open to all
        raise FewsegError(
            f"The MLflow experiment {name!r} keeps its files in {folder}, and {folder.parent} is gone. "
            "Put a link to its new place there, or name a new experiment in MLFLOW_EXPERIMENT_NAME."
        )
    return experiment.experiment_id


@contextmanager
def asking(what: str) -> Iterator["MlflowClient"]:
    """A client whose failures become one message about `what`, such as "run 0a1b..."."""
    stay_on_the_machine()
    from botocore.exceptions import BotoCoreError, ClientError
    from mlflow.exceptions import MlflowException
    from sqlalchemy.exc import SQLAlchemyError

    try:
        yield client()
    except (MlflowException, SQLAlchemyError, BotoCoreError, ClientError) as error:
        where = redacted(tracking_uri())
        if is_embedded() and isinstance(inner := cause(error), sqlite3.Error):
            raise embedded.explained(inner, database()) from None
        if is_refusal(error):
            raise FewsegError(f"The tracking store at {where} has no {what}: {redacted(error)}") from None
        raise failure(
            error,
            f"Cannot get {what} from the tracking store at {where}: {reason(error)}\n"
            "Check that it is running, MLFLOW_TRACKING_URI, and MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD.",
        ) from None


def artifact_repository(store: "MlflowClient", location: str) -> Any:
    """Not a public interface: MLflow's client cannot delete an artifact."""
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    return get_artifact_repository(location, store.tracking_uri)


def is_refusal(error: Exception) -> bool:
    """Whether the store understood the request and will never accept it."""
    return getattr(error, "error_code", None) in ("INVALID_PARAMETER_VALUE", "RESOURCE_DOES_NOT_EXIST")
