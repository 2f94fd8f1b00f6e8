"""Messages and progress, on standard error so that standard output can be parsed."""

import re
from collections.abc import Iterable, Iterator, Sequence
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


console = PlainConsole(stderr=True)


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
