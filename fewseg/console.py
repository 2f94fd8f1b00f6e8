"""Messages and progress, on standard error so that standard output can be parsed."""

import errno
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

T = TypeVar("T")

# Those of ASCII and Latin-1, the line and paragraph separators, and those that reverse the direction of text.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]+")


def printable(name: str) -> str:
    """`name` with a space for its control characters, which would break a table or give orders to a terminal."""
    return " ".join(filter(None, _CONTROLS.split(name))) or "_" * bool(name)


class PlainConsole(Console):
    """Shows text as it is, with no markup and no control character but newlines: messages hold users' names."""

    def __init__(self, stderr: bool = False) -> None:
        super().__init__(stderr=stderr, markup=False, emoji=False, highlight=False)

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str("\n".join(map(printable, text.expandtabs().split("\n"))), **options)


class _Expendable:
    """A stream whose failure costs only the message: Ctrl-C ends `tee` too, just before a checkpoint is saved."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> None:
        with self._forgiving():
            self._stream.write(text)

    def flush(self) -> None:
        with self._forgiving():
            self._stream.flush()

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno in (errno.EPIPE, errno.EIO):  # gone for good, for the libraries and Python's last flush too
                with suppress(OSError), Path(os.devnull).open("wb") as nowhere:
                    os.dup2(nowhere.fileno(), self._stream.fileno())


class _Messages(PlainConsole):
    @property
    def file(self) -> Any:
        return _Expendable(super().file)

    @file.setter
    def file(self, stream: Any) -> None:
        Console.file.fset(self, stream)  # type: ignore[attr-defined]


console = _Messages(stderr=True)


def say(message: str, style: str | None = None) -> None:
    console.print(message, style=style, soft_wrap=True)


def warn(message: str) -> None:
    say(f"Warning: {message}", "yellow")


def progress_bar() -> Progress:
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False)


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    with progress_bar() as bar:
        yield from bar.track(items, total=total, description=description)


def table(columns: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> Table:
    result = Table(*columns, title=title, title_justify="left", box=box.SIMPLE_HEAD)
    for row in rows:
        result.add_row(*("-" if cell is None else str(cell) for cell in row))
    return result
