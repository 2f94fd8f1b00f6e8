"""A matrix of numbers as text, the way spreadsheets, pandas, R, MATLAB and ImageJ save one."""

import re
import unicodedata
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np

from fewseg.imaging.io.reading import natural
from fewseg.imaging.io.tables import Line, open_text, split_lines

_MISSING = re.compile(r"(#?N/?A)?", re.I)
_NUMERIC = re.compile(r"[-+(]?([.,]?\d[\d.,' ]*(e[-+]?\d+)?|nan|inf(inity)?)[-)]?", re.I)


def read_matrix(path: Path) -> np.ndarray:
    """Without the titles, column names, row numbers and remarks around it. An empty cell or N/A is NaN."""
    texts = _numbered_lines(path)
    delimiter = _delimiter(list(texts.values()))
    names, lines = _below_heading(split_lines(texts, delimiter))
    columns = _columns(names, lines)
    array = _numbers([(n, [row[index] for index in columns]) for n, row in lines], columns, delimiter)
    numbered = len(array) > 1 and any(np.array_equal(array[:, 0], np.arange(len(array)) + first) for first in (0, 1))
    if names and numbered and not re.search(r"\d(?<!: 0)", names[columns[0]]):  # pandas and R number the rows
        array, columns = array[:, 1:], columns[1:]
    return array[:, _bin_order([names[index] for index in columns])] if names else array


def _numbered_lines(path: Path) -> dict[int, str]:
    """The lines that are neither blank nor a Markdown fence, with plain digits and signs."""
    with open_text(path, errors="replace") as file:  # only the numbers are used, so a title may be in any code page
        text = unicodedata.normalize("NFKC", file.read()).replace("\N{MINUS SIGN}", "-")
    if "\0" in text:
        raise ValueError("it is not text. In a spreadsheet, save it as 'CSV UTF-8'")
    return {n: line for n, line in enumerate(text.split("\n"), 1) if line.strip(" ") and not line.startswith("```")}


def _delimiter(lines: list[str]) -> str:
    """That of most of the last lines, which are data; empty for blanks. A comma comes last, as it may be decimal."""
    marks = Counter(next((mark for mark in ";\t," if mark in line), "") for line in lines[-9:])
    return max(reversed(marks), key=marks.__getitem__, default="")


def _below_heading(lines: list[Line]) -> tuple[list[str], list[Line]]:
    """The columns' names, if they have any, and the lines of data."""
    filled = [line for line in lines if any(line[1])]
    if not filled:
        raise ValueError("it is empty")
    width = Counter(len(row) for _, row in reversed(filled[-9:])).most_common(1)[0][0]
    headings: list[list[str]] = []
    for _, row in filled:
        given = [cell for cell in row if cell]
        numeric = [bool(_NUMERIC.fullmatch(cell) or _MISSING.fullmatch(cell)) for cell in given]
        counting = len(given) > max(1, width - 2) and given == [str(number) for number in range(len(given))]
        title = not all(numeric) if len(row) != width else width > 2 and not (numeric[0] or any(row[2:]))
        if any(numeric) and not counting and not title:
            break
        headings.append(row)
    else:
        raise ValueError("it holds no row of numbers")
    # Of several lines above the data, the one that tells the columns apart names them.
    names = max((row for row in headings if len(row) == width), key=lambda row: len(set(row)), default=[])
    names = names if sum(map(bool, names)) > width / 2 else []
    start = filled[len(headings) - 1][0] if headings else 0
    lines, filled = [line for line in lines if line[0] > start], filled[len(headings) :]
    for number, row in filled:
        if len(row) != width:
            raise ValueError(f"line {number} has {len(row)} values, and the others have {width}")
    # Bare delimiters are a spreadsheet's padding, unless the writer leaves a pixel empty where it has no value.
    if "0" in names[:2]:
        return names, [line for line in lines if len(line[1]) == width]
    if any("" in row[:-1] for _, row in filled):
        return names, [(n, row) for n, row in lines if len(row) == width and filled[0][0] <= n <= filled[-1][0]]
    return names, filled


def _columns(names: list[str], lines: list[Line]) -> list[int]:
    """All but a named column of remarks, and the empty one that a delimiter at the end of each line makes."""
    columns = list(range(len(lines[0][1])))
    if not any(row[-1] for _, row in lines) and not (names and names[-1]):
        columns.pop()
    if not names:
        return columns

    def remarks(index: int) -> bool:
        return not re.search(r"\d", names[index]) and not any(_NUMERIC.fullmatch(row[index]) for _, row in lines)

    return [index for index in columns if not remarks(index)]


def _numbers(lines: list[Line], columns: list[int], delimiter: str) -> np.ndarray:
    grouping = _thousands_mark(lines, delimiter)
    plain = str.maketrans({",": ".", " ": None, "'": None} | ({grouping: None} if grouping else {}))

    def number(line: int, column: int, cell: str) -> float:
        with suppress(ValueError):
            return np.nan if _MISSING.fullmatch(cell) else float(_spaced(cell).translate(plain))
        raise ValueError(f"line {line}, column {column + 1} holds {cell[:40]!r}, which is not a plain number")

    def numbers(line: int, row: list[str]) -> list[float]:
        with suppress(ValueError):
            if not grouping:
                return list(map(float, row))
        return [number(line, column, cell) for column, cell in zip(columns, row, strict=True)]

    return np.array([numbers(*line) for line in lines])


def _spaced(cell: str) -> str:
    """`cell`, unless it is two numbers with a space between them."""
    if re.search(r"[ '](?!\d{3}(?!\d))", cell):
        raise ValueError(cell)
    return cell


def _thousands_mark(lines: list[Line], delimiter: str) -> str:
    """The point or comma that groups digits, if one does. 15.918 may be either of two numbers, and is not guessed."""
    for mark, other in (".,", ",."):
        grouped = re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+(\{other}\d*)?")
        if not all(grouped.fullmatch(cell) for _, row in lines for cell in row if mark in cell):
            continue
        marked = [(number, cell) for number, row in lines for cell in row if mark in cell]
        if any(other in cell or cell.count(mark) > 1 for _, cell in marked):
            return mark
        decimal = "," if delimiter == ";" else "."
        mixed = delimiter != "," and any(re.fullmatch(r"[1-9]\d*", cell) for _, row in lines for cell in row)
        if marked and (mark != decimal or mixed):
            number, cell = marked[0]
            raise ValueError(
                f"{cell} in line {number} may be {cell.replace(mark, '')} or about {cell.partition(mark)[0]}. "
                "Save the numbers without thousands separators, or with four decimals"
            )
    return ""


def _bin_order(names: list[str]) -> list[int]:
    """Names that differ only in a number are put in its order, as the names of files are."""
    patterns = [re.sub(r"\d+(\.\d+)?", "0", name.lower()) for name in names]
    if len(set(patterns)) == 1:
        return sorted(range(len(names)), key=lambda index: natural(names[index].lower()))
    usual, count = Counter(patterns).most_common(1)[0]
    if "0" in usual and count > 1 and (odd := [name for name in names if not re.search(r"\d", name)]):
        raise ValueError(f"its column {odd[0]!r} is not named like the bins. Remove it, or give it a bin's name")
    return list(range(len(names)))
