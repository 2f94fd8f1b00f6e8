"""Listing the runs of the embedded store, and following its move, with SQL. All else goes through MLflow's client.

`search_runs` builds an object for every setting and metric, which takes seconds for a thousand runs, and the dashboard
lists them every few seconds. And the client cannot change where artifacts are. So this module, and no other, knows
MLflow's tables.
"""

import errno
import os
import shutil
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlparse
from urllib.request import url2pathname

from fewseg.errors import FewsegError
from fewseg.platform.faults import Unreachable

# Where MLflow records the place of artifacts, always as a whole URI.
_LOCATIONS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


class StoredRun(NamedTuple):
    """A run as MLflow keeps it. Times are in milliseconds."""

    id: str
    experiment: int | str
    name: str
    status: str
    started: int
    ended: int | None
    tags: dict[str, str]
    params: dict[str, str]
    metrics: dict[str, float]


def list_runs(file: Path, tags: Mapping[str, str]) -> list[StoredRun]:
    """The runs that are not deleted and have all of `tags`."""
    if not file.exists():
        return []
    tagged = " INTERSECT ".join(["SELECT run_uuid FROM tags WHERE key = ? AND value = ?"] * len(tags))
    where = f"run_uuid IN ({tagged})" if tags else "1"
    arguments = [*chain(*tags.items())]

    def by_run(table: str) -> dict[str, dict]:
        values: dict[str, dict] = defaultdict(dict)
        for run_id, key, value in database.execute(
            f"SELECT run_uuid, key, value FROM {table} WHERE {where}", arguments
        ):
            values[run_id][key] = value
        return values

    with _connected(file) as database:
        columns = "run_uuid, experiment_id, name, status, start_time, end_time"
        query = f"SELECT {columns} FROM runs WHERE lifecycle_stage = 'active' AND {where}"
        rows = database.execute(query, arguments).fetchall()
        tables = [by_run(table) for table in ("tags", "params", "latest_metrics")]
    return [StoredRun(*row, *(table[row[0]] for table in tables)) for row in rows]


def check(file: Path) -> None:
    """Refuse a store whose runs cannot be listed. MLflow would try for minutes to open it."""
    with _connected(file) as database:
        database.execute("SELECT run_uuid FROM runs LIMIT 1").fetchall()


def artifacts_folder(location: str | None) -> Path | None:
    """The folder of an experiment's `location`, if that has the form of a home's."""
    parts = urlparse(location or "")
    return Path(url2pathname(parts.path)) if parts.scheme == "file" and parts.path.endswith("/artifacts") else None


def follow_move(file: Path, artifacts: Path) -> None:
    """Point the store of a home that was moved or copied at its own `artifacts`. A place that the user chose stays."""
    with _connected(file) as database, database:
        for (old,) in database.execute("SELECT DISTINCT artifact_location FROM experiments").fetchall():
            if not (folder := artifacts_folder(old)) or folder == artifacts:
                continue
            query = (  # a deleted run has no files by which to tell
                "SELECT run_uuid FROM runs JOIN experiments USING (experiment_id) "
                "WHERE artifact_location = ? AND runs.lifecycle_stage = 'active'"
            )
            runs = [run_id for (run_id,) in database.execute(query, [old])]
            absent = [run_id for run_id in runs if not (artifacts / run_id).exists()]
            if absent == runs and (runs or folder.parent.exists()):  # nothing shows that it was this home's
                continue
            for run_id in absent:
                if (folder / run_id).exists():  # release 0.2.0 went on writing to the old place
                    shutil.copytree(folder / run_id, artifacts / run_id, dirs_exist_ok=True)
            for table, column in _LOCATIONS:
                database.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
                    {"old": old, "new": artifacts.as_uri()},
                )


def explained(error: sqlite3.Error, file: Path) -> Exception:
    """SQLite's `error`, as one that tells the user what to do."""
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
    if code == sqlite3.SQLITE_FULL:
        return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(file))
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
        return FewsegError(
            f"The tracking store {file} is damaged ({error}). Restore it from a backup, or move it aside to "
            f"begin a new one; the models and scores in {file.parent / 'runs'} stay usable as folders."
        )
    return Unreachable(f"Cannot use {file}: {error}. Check that its disk has room, and that no program locks it.")


@contextmanager
def _connected(file: Path) -> Iterator[sqlite3.Connection]:
    try:
        # Not read-only: the first to open it after a crash must roll back the write that was cut short.
        with closing(sqlite3.connect(f"{file.as_uri()}?mode=rw", uri=True, timeout=30)) as connection:
            yield connection
    except sqlite3.Error as error:
        raise explained(error, file) from None
