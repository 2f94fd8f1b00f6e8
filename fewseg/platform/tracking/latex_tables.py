"""Tables of text as LaTeX floats that need no package and stay on the page, however long their names."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence

from fewseg.markup import latex_text

# In the standard article class at \footnotesize: the digits that fit a line, and the lines that safely fit a page.
WIDTH, _HEIGHT = 80, 44
# What a column takes beyond its text, and the longest cell that is never wrapped, both in digits.
_GAP, _SHORT = 3, 8
# Wrapped names hold wide letters, and seldom fill their lines.
_FILL = 0.7
# LaTeX stops with an error if too many floats wait for a place.
_MOST_WAITING = 12

# A line may break after each piece: at a name's punctuation, or after a few letters if there is none.
_PIECE = re.compile(r".{1,12}?[,=\[_/:.](?=\D)|.{1,6}")

Grid = Sequence[Sequence[str]]
Block = tuple[int, str]
"""About how many lines it takes, and its source."""


def floats(title: str, contents: Iterable[Grid | str]) -> str:
    """Grids, each a header and rows, and notes. What one page cannot hold goes on in another float."""
    blocks = [block for part in contents for block in ([_note(part)] if isinstance(part, str) else _tabulars(part))]
    parts = []
    for number, page in enumerate(_packed(blocks, _HEIGHT)):
        caption = _text(title + " (continued)" * bool(number))
        parts += [r"\begin{table}[htp]", r"\centering\footnotesize", rf"\caption{{{caption}}}\smallskip"]
        parts += [*(source for _, source in page), r"\end{table}"]
        parts += [r"\clearpage"] * ((number + 1) % _MOST_WAITING == 0)
    return "\n".join(parts) + "\n"


def _note(text: str) -> Block:
    return _lines(text, WIDTH), rf"{{\raggedright {_text(text)}\par}}\smallskip"


def _text(plain: str) -> str:
    words = (_PIECE.findall(word) if len(word) > 12 else [word] for word in plain.split())
    return " ".join(r"\allowbreak{}".join(map(latex_text, word)) for word in words)


def _lines(text: str, width: float) -> int:
    return math.ceil(len(text) / (_FILL * width))


def _packed(blocks: Iterable[Block], height: int) -> list[list[Block]]:
    pages: list[list[Block]] = []
    for block in blocks:
        if not pages or sum(lines for lines, _ in pages[-1]) + block[0] > height:
            pages.append([])
        pages[-1].append(block)
    return pages


def _widths(grid: Grid) -> list[float | None]:
    """For each column of names, the digits that it may take; None for numbers and short words, which never wrap."""
    columns = list(zip(*grid, strict=True))
    sizes = [max(map(len, column)) for column in columns]
    wraps = [any(len(cell) > _SHORT and re.search(r"[^\W\d]{3}", cell) for cell in column) for column in columns]
    room: float = WIDTH - _GAP * len(sizes) - sum(size for size, wrap in zip(sizes, wraps, strict=True) if not wrap)
    widths: list[float | None] = [None] * len(sizes)
    waiting = sorted((index for index, wrap in enumerate(wraps) if wrap), key=sizes.__getitem__)
    for done, index in enumerate(waiting):  # the narrow take what they need, and the wide share the rest
        widths[index] = width = min(1.15 * sizes[index], room / (len(waiting) - done))
        room -= width
    return widths


def _tabulars(grid: Grid) -> Iterator[Block]:
    widths = _widths(grid)
    form = "".join(rf"p{{{width / WIDTH:.3f}\linewidth}}" if width else "l" for width in widths)

    def row(cells: Sequence[str]) -> Block:
        pairs = list(zip(cells, widths, strict=True))
        source = " & ".join(r"\raggedright " * bool(width) + _text(cell) for cell, width in pairs)
        lines = (_lines(cell, width) for cell, width in pairs if width and len(cell) > width)
        return max(lines, default=1), source + r" \tabularnewline"

    (top, header), *rows = map(row, grid)
    for page in _packed(rows, _HEIGHT - top - 1):
        body = [source for _, source in page]
        lines = [rf"\begin{{tabular}}{{{form}}}", r"\hline", header, r"\hline", *body, r"\hline"]
        yield top + 1 + sum(count for count, _ in page), "\n".join([*lines, r"\end{tabular}\par\medskip"])
