"""The one reader of delimited text, and the tables of cases that are read with it."""

import csv
import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import TextIO

from fewseg.errors import FewsegError
from fewseg.imaging.io.formats import stem_of
from fewseg.imaging.naming import composed

Line = tuple[int, list[str]]  # its number in the file, and its cells
Row = tuple[int, dict[str, str]]
_SPACINGS = ("spacing_z", "spacing_y", "spacing_x")


@contextmanager
def open_text(path: Path, errors: str = "strict") -> Iterator[TextIO]:
    """UTF-8, 16 or 32, with a byte-order mark or without: Excel and PowerShell save several of these."""
    with path.open("rb") as file:
        encoding = json.detect_encoding(file.read(4))
    try:
        with path.open(encoding=encoding, errors=errors) as text:
            yield text
    except UnicodeError:
        raise FewsegError(f"{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, 'CSV UTF-8').") from None


def read_text(path: Path) -> str:
    with open_text(path) as text:
        return text.read()


def split_lines(lines: Mapping[int, str], delimiter: str | None) -> list[Line]:
    """The cells of numbered lines; with no `delimiter`, those between blanks. A quoted cell may span lines."""
    if not delimiter:
        return [(number, line.split()) for number, line in lines.items()]
    numbers = list(lines)
    reader = csv.reader(lines.values(), delimiter=delimiter, skipinitialspace=True)
    try:
        return [(numbers[reader.line_num - 1], [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise ValueError(f"line {numbers[reader.line_num - 1]}: {error}. Check its quotation marks") from None


def _column(cell: str, aliases: Mapping[str, str]) -> str:
    name = re.sub(r"[\W_]+", "_", cell.casefold()).strip("_")
    name = re.sub(r"_?(path|file_?name|file|id|name)$", "", name) or name
    return aliases.get(name, aliases.get(name.removesuffix("s"), name))


def _find_header(lines: list[str], column: str, aliases: Mapping[str, str]) -> tuple[int, str] | None:
    """The index and the delimiter of the first line that names `column`."""
    for index, line in enumerate(lines[:50]):
        delimiter = max(",;\t|", key=line.count)
        if column in (_column(cell, aliases) for cell in line.split(delimiter)):
            return index, delimiter
    return None


def read_table(path: Path, columns: Mapping[str, tuple[str, ...]]) -> list[Row] | None:
    """Line numbers and cells below the first line that names the first of `columns`; None if no line does.

    `columns` gives each column's other spellings. Titles above the header, empty rows and repeated headers are skipped.
    """
    aliases = {alias: name for name, others in columns.items() for alias in (name, *others)}
    with open_text(path) as text:
        lines = list(text)
    found = _find_header(lines, next(iter(columns)), aliases)
    if found is None:
        return None
    start, delimiter = found
    try:
        table = split_lines(dict(enumerate(lines[start:], start + 1)), delimiter)
    except ValueError as error:
        raise FewsegError(f"{path}, {error}.") from None
    titles = table[0][1]
    header = [_column(cell, aliases) for cell in titles]
    for name in columns:
        if header.count(name) > 1:
            raise FewsegError(f"{path} has more than one {name!r} column. Keep one.")
        if name not in header and (near := get_close_matches(name, set(header) - set(columns), 1, 0.8)):
            raise FewsegError(f"{path} has a column {near[0]!r} but no {name!r}. Rename it, or remove it.")
    rows = []
    for line, cells in table[1:]:
        if any(cells[len(header) :]):
            raise FewsegError(
                f"{path}, line {line}: more cells than the header has. Quote cells that hold {delimiter!r}."
            )
        if any(cells) and cells != titles and not cells[0].startswith("# "):
            rows.append((line, dict(zip(header, cells + [""] * len(header), strict=False))))
    return rows


def listed_spacings(folder: Path) -> dict[str, tuple[float, ...]]:
    """Each case's mm along (z, y, x), from a cases.csv in `folder`."""
    path = folder / "cases.csv"
    rows = read_table(path, dict.fromkeys((*_SPACINGS, "case"), ())) if path.is_file() else None
    spacings = {}
    for line, row in rows or ():
        try:
            spacing = tuple(float(row[column].replace(",", ".")) for column in _SPACINGS)
            if not all(0 < mm < math.inf for mm in spacing):
                raise ValueError
            spacings[composed(stem_of(Path(row["case"])))] = spacing
        except (KeyError, ValueError):
            raise FewsegError(f"{path}, line {line}: give a case, and {', '.join(_SPACINGS)} in mm.") from None
    return spacings
