"""CSV files as spreadsheets save them, and the spacings that one gives to files that store none."""

import csv
import io
import json
import math
import re
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path

from fewseg.errors import FewsegError
from fewseg.imaging.io.formats import stem_of
from fewseg.imaging.naming import composed

Row = tuple[int, dict[str, str]]
_SPACINGS = ("spacing_z", "spacing_y", "spacing_x")


def read_text(path: Path) -> str:
    try:
        return path.read_text(json.detect_encoding(path.read_bytes()))  # UTF-8, 16 or 32, marked or not
    except UnicodeDecodeError:
        raise FewsegError(f"{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, 'CSV UTF-8').") from None


def _column(cell: str, aliases: Mapping[str, str]) -> str:
    name = re.sub(r"[\W_]+", "_", cell.casefold()).strip("_")
    name = re.sub(r"_?(path|file_?name|file|id|name)$", "", name) or name
    return aliases.get(name, aliases.get(name.removesuffix("s"), name))


def read_table(path: Path, columns: Mapping[str, tuple[str, ...]]) -> list[Row] | None:
    """Line numbers and cells below the first line that names the first of `columns`; None if no line does.

    `columns` gives each column's other spellings. Titles above the header, empty rows and repeated headers are skipped.
    """
    aliases = {alias: name for name, others in columns.items() for alias in (name, *others)}
    lines = read_text(path).splitlines(keepends=True)
    splits = (
        (number, mark, [_column(cell, aliases) for cell in line.split(mark)])
        for number, line in enumerate(lines[:50])
        for mark in sorted(",;\t|", key=line.count, reverse=True)[:1]
    )
    start, mark, _ = next((split for split in splits if next(iter(columns)) in split[2]), (0, "", []))
    if not mark:
        return None
    reader = csv.reader(io.StringIO("".join(lines[start:])), delimiter=mark, skipinitialspace=True)
    try:
        table = [(start + reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise FewsegError(f"{path}, line {start + reader.line_num}: {error}. Check its quotation marks.") from None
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
            raise FewsegError(f"{path}, line {line}: more cells than the header has. Quote cells that hold {mark!r}.")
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
