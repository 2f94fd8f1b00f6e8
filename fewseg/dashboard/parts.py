"""What the pages share. Streamlit's own text elements read Markdown, so users' names go through these instead."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import streamlit as st
from markupsafe import Markup

from fewseg.errors import FewsegError
from fewseg.platform import results
from fewseg.platform.results import Record
from fewseg.platform.ui.advice import for_the_page

MLFLOW: str | None = None
"""The address of the MLflow UI, set by the server."""


def html(template: str, *values: object) -> None:
    """`values` are escaped, unless they are Markup."""
    st.html(str(Markup(template).format(*values)))


def joined(pieces: Iterable[Markup]) -> Markup:
    return Markup("").join(pieces)


def heading(text: str, note: str = "", level: int = 2) -> None:
    html('<h{0} class="heading">{1}</h{0}><p class="note">{2}</p>', level, text, note)


def note(text: str) -> None:
    html('<p class="note">{}</p>', text)


def notice(text: object) -> None:
    html('<div class="notice" role="alert">{}</div>', text)


@contextmanager
def explained() -> Iterator[None]:
    """Show a fault that the user can mend in the place where it happened."""
    try:
        yield
    except (FewsegError, OSError) as error:
        notice(for_the_page(str(error)))
    except MemoryError:
        notice("This machine has too little free memory for that. Close other programs, or use a smaller image.")


def nothing_yet(title: str, advice: str, *commands: str) -> None:
    heading(title, advice)
    st.code("\n".join(commands), None, wrap_lines=True)


def swatch(colour: str, name: object) -> Markup:
    return Markup('<span><span class="swatch" style="background:{}"></span>{}</span>').format(colour, name)


def legend(entries: Iterable[Markup]) -> None:
    html('<div class="legend">{}</div>', joined(entries))


def figures(values: Mapping[str, object]) -> None:
    one = Markup('<div><span class="note">{}</span><b>{}</b></div>')
    html('<div class="figures">{}</div>', joined(one.format(*pair) for pair in values.items()))


def mlflow_url(record: Record) -> str:
    return f"{results.link(record, MLFLOW)}?workflowType=machine_learning"  # or it opens its menus for language models


def mlflow_link(record: Record, text: object = "Open") -> Markup:
    return Markup('<a href="{}" target="_blank">{}</a>').format(mlflow_url(record), text)


def table(
    name: str,
    lines: Sequence[Sequence[object]],
    *,
    text: Collection[int] = (0,),
    best: Collection[int] = (),
    height: int = 420,
) -> None:
    """A header and rows. The columns `text` are set to the left, the rows `best` in bold; both count from 0."""

    def row(tag: str, cells: Sequence[object], kind: str = "") -> Markup:
        cell = Markup(f'<{tag} class="{{}}">{{}}</{tag}>')
        filled = (cell.format("text" * (i in text), "-" if one is None else one) for i, one in enumerate(cells))
        return Markup('<tr class="{}">{}</tr>').format(kind, joined(filled))

    body = joined(row("td", cells, "best" * (number in best)) for number, cells in enumerate(lines[1:]))
    whole = Markup('<table aria-label="{}"><thead>{}</thead>{}</table>').format(name, row("th", lines[0]), body)
    html('<div class="sheet" tabindex="0" style="max-height:{}px">{}</div>', height, whole)


def number(value: float | None, scale: int = 1, digits: int = 2) -> str | None:
    return None if value is None else f"{scale * value:.{digits}f}"


def setting(value: Any) -> str | None:
    return None if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)


def download(label: str, name: str, contents: bytes | Callable[[], bytes | str], **more: Any) -> None:
    label, icon = re.sub(r"[^\w\s]|_", lambda mark: "\\" * mark[0].isascii() + mark[0], label), ":material/download:"
    st.download_button(label, contents, name, "application/octet-stream", on_click="ignore", icon=icon, **more)
