"""Paths, where state lives, and writing files so that neither a crash nor a spreadsheet does harm."""

import csv
import errno
import hashlib
import io
import json
import os
import re
import shutil
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from fewseg import __version__
from fewseg.console import printable
from fewseg.errors import FewsegError

# All that is kept in the home lies in these, but for locks and `tempfile`'s folders, which are made private.
HOME_FOLDERS = "artifacts", "cache", "demo", "drafts", "logs", "predictions", "runs", "s3", "splits"
DATABASE = "mlflow.db"


def require_paths(mend: str = "Save it to disk, and give its path.", /, **arguments: object) -> None:
    """Refuse any of the named `arguments` that is neither a path nor None, such as an array or an image."""
    for name, value in arguments.items():
        if not isinstance(value, str | os.PathLike | None):
            raise FewsegError(f"`{name}` takes a path, not an array, an image or another object in memory. {mend}")


def local_output(out: str | Path) -> Path:
    """`out`, for a command that cannot write to a URL."""
    require_paths("Name a place on this machine.", out=out)
    if "://" in str(out):
        raise FewsegError(f"--out {out}: give a path on this machine.")
    return Path(out).expanduser()


def home() -> Path:
    """`FEWSEG_HOME`. All that we keep there is private to the user, as it holds patient images."""
    path = Path(os.environ.get("FEWSEG_HOME") or "~/.fewseg").expanduser().resolve()
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    if os.name == "posix" and path.stat().st_mode & 0o077:  # The user made it, and may have other uses for it.
        for name in HOME_FOLDERS:
            with suppress(OSError):  # it is there, or else nothing can be written
                (path / name).mkdir(mode=0o700)
        for name in (*HOME_FOLDERS, DATABASE):
            _close(path / name)
    return path


def _close(path: Path) -> None:
    try:
        if (mode := path.stat().st_mode) & 0o077:
            path.chmod(mode & 0o700)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.EROFS):
            raise FewsegError(
                f"Cannot make {path} private ({error.strerror}), and it would hold patient data. "
                "Set FEWSEG_HOME to a folder of your own."
            ) from None


def after_a_move(path: Path) -> Path:
    """`path` or, if it is gone and was a run's or the demo's in a home that has since moved, its place in this one."""
    inside = re.search(r"/((runs/[0-9a-f]{32}|demo/synthetic-pelvis)(/.*)?)$", path.as_posix())
    return home() / inside[1] if inside and not path.exists() and (home() / inside[1]).exists() else path


def digest(*parts: object) -> str:
    """A file name that follows from `parts`."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def cache_path(kind: str, suffix: str, *key: object) -> Path:
    """Where the cache keeps what follows from `key`. Each release has its own entries, as its rules may differ."""
    return home() / "cache" / kind / f"{digest(__version__, *key)}{suffix}"


def is_full_disk(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@lru_cache(256)
def _sweep(folder: Path) -> None:
    """Remove the drafts that killed processes left. One that changed within the hour may still be in use."""
    for stage in folder.glob(".partial-" + "[0-9a-f]" * 12):
        with suppress(OSError):
            if max(path.stat().st_mtime for path in [stage, *stage.rglob("*")]) < time.time() - 3600:
                shutil.rmtree(stage)


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A hidden folder in `folder`, in which to make files whole before they move out of it."""
    _sweep(folder)
    stage = folder / f".partial-{uuid.uuid4().hex[:12]}"
    stage.mkdir(parents=True)
    try:
        yield stage
    finally:
        shutil.rmtree(stage, ignore_errors=True)


@contextmanager
def atomic(target: Path) -> Iterator[Path]:
    """Yield a path at which to make a file or folder; it becomes `target` only once it is whole."""
    try:
        with staging(target.parent) as stage:
            draft = stage / target.name
            yield draft
            for path in [draft, *draft.rglob("*")]:
                if path.is_file():
                    with path.open("rb+") as file:
                        os.fsync(file.fileno())
            draft.replace(target)
    except OSError as error:
        if is_full_disk(error):  # A failed write names no file by itself.
            error.filename = str(target)
        raise


def append_line(path: Path, value: object) -> None:
    """Add `value` to a file of JSON lines, in one write that cannot mingle with another process's."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab", buffering=0) as file:
        file.write(f"\n{json.dumps(value)}".encode())  # the break comes first, so a cut line spoils no other


def read_lines(path: Path) -> Iterator[Any]:
    """The whole lines that `append_line` wrote; none if there is no such file."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        for line in file:
            with suppress(ValueError):
                yield json.loads(line)


def save_array(path: Path, array: Any) -> None:
    """`np.save`. Given a real file, that writes through a buffer of its own, and loses the end if the disk is full."""
    import numpy as np

    with path.open("wb") as file:
        np.save(SimpleNamespace(write=file.write), array)


def csv_text(rows: Sequence[Mapping[str, Any]]) -> str:
    """Rows as CSV, with no control characters. Text that a spreadsheet would run as a formula gets an apostrophe."""

    def inert(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        value = printable(value)
        return f"'{value}" if value.lstrip(" ").startswith(("=", "+", "-", "@")) else value

    columns = list(dict.fromkeys(column for row in rows for column in row))
    text = io.StringIO()
    table: list[list[Any]] = [columns, *([row.get(column) for column in columns] for row in rows)]
    csv.writer(text, lineterminator="\n").writerows([inert(cell) for cell in line] for line in table)
    return text.getvalue()
