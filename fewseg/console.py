"""Messages and progress, on standard error so that standard output can be parsed."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

T = TypeVar("T")

# No markup: messages hold users' file and class names.
console = Console(stderr=True, markup=False, emoji=False, highlight=False)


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
