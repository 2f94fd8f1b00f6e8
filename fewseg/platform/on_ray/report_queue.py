"""The one channel between a training's workers and its driver.

It lives on the driver's node, beside the run's folder. So workers need no shared disk, no tracking store and no
credentials for one, and a lost worker takes nothing with it but the steps since the last checkpoint.
"""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fewseg.files import atomic

Event = tuple[Any, ...]  # the name of a call, then its arguments


class ReportQueue:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._events: list[Event] = []
        self._stop = False

    def post(self, *event: Any) -> bool:
        """From the first worker. The answer is whether to stop."""
        self._events.append(event)
        return self._stop

    def collect(self, stop: bool) -> list[Event]:
        """From the driver."""
        self._stop = stop
        events, self._events = self._events, []
        return events

    def store(self, name: str, files: Mapping[str, bytes], *event: Any) -> None:
        """Keep a file or folder, and only then post the `event` that tells of it."""
        shutil.rmtree(self._folder / name, ignore_errors=True)  # a folder cannot be replaced in one move
        try:
            unpack(files, self._folder, name)
        except OSError as error:  # the worker does not wait for the outcome
            event = "refused", error
        self.post(*event)

    def fetch(self, path: Path) -> dict[str, bytes]:
        return pack(self._folder / path)


def pack(path: Path) -> dict[str, bytes]:
    """A file or folder, keyed by paths from its parent; empty if there is none."""
    files = [file for file in (path, *path.rglob("*")) if file.is_file()]
    return {file.relative_to(path.parent).as_posix(): file.read_bytes() for file in files}


def unpack(files: Mapping[str, bytes], folder: Path, name: str) -> Path:
    """The inverse of `pack`, for a file or folder called `name`."""
    with atomic(folder / name) as draft:
        for relative, content in files.items():
            (draft.parent / relative).parent.mkdir(parents=True, exist_ok=True)
            (draft.parent / relative).write_bytes(content)
    return folder / name
