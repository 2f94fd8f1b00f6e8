"""A leaderboard's rows for people: as table cells, CSV, Markdown, LaTeX and a plot. Names in them stay text."""

import io
import re
import textwrap
from collections.abc import Iterator, Sequence
from datetime import timedelta
from pathlib import Path

from fewseg.files import atomic, csv_text
from fewseg.imaging.metrics.intervals import FEWEST_PATIENTS
from fewseg.imaging.metrics.scores import MARKED_DICE
from fewseg.markup import markdown_text
from fewseg.platform.tracking import latex_tables
from fewseg.platform.tracking.leaderboard import Row, boards
from fewseg.platform.tracking.recipes import CODE, LABELS

Grid = list[list[str]]

_WARNING = "Warning: "
# In characters: what a column takes beyond its text, a name's room in a narrow table, and a name that is long.
_GAP, _NAME_WIDTH, _LONG_NAME = 3, 24, 48
_INTERVALS = {"dice_interval": "dice", "gain_interval": "gain"}


def title(board: Sequence[Row]) -> str:
    first = board[0]
    count = first["patients"]
    patients = f" of {count} patient{'s' * (count > 1)}" if count else ""
    cases = "cross-validation" if first["folds"] else f"{first['split']} cases"
    return f"{first['data']}: {cases}{patients}{', on partial labels' * first['partial']}"


def dice_heading(board: Sequence[Row]) -> str:
    return "Marked Dice" if board[0]["partial"] else "Dice"


def legend(board: Sequence[Row]) -> str:
    """What the numbers of a board mean."""
    first = board[0]
    parts = [f"Dice in %, HD95 in {first['unit'] or 'mm or voxels'}; mean ± standard deviation over seeds."]
    if first["partial"]:
        parts = [MARKED_DICE, "It is in %; mean ± standard deviation over seeds."]
    if first["folds"]:
        parts.append("Interval: of the Dice, 95% over patients.")
    if any(row["baseline"] for row in board):
        gain = "Gain: Dice points over supervised with the same other settings, labels and seeds"
        if any(row["gain_interval"] for row in board):
            parts.append(f"{gain}, with a 95% bootstrap interval over patients.")
        else:
            parts.append(f"{gain}; an interval needs {FEWEST_PATIENTS} scored patients.")
    meanings = {LABELS: "which version of the training labels, oldest first", CODE: "a hash of the training code"}
    for mark, meaning in meanings.items():
        if any(re.search(rf"[\[,]{mark}", row["variant"]) for row in board):
            parts.append(f"In a name, {mark} gives {meaning}.")
    return " ".join(parts + ([first["basis"]] if first["basis"] else []))


def notes(board: Sequence[Row]) -> list[str]:
    """The warnings of a board's rows, and what limits their gains, under the numbers that the rows' names refer to."""
    return [f"Note {number}. {text}" for text, number in _numbered(board).items()]


def is_warning(note: str) -> bool:
    return note.partition(". ")[2].startswith(_WARNING)


def cells(board: Sequence[Row]) -> Grid:
    """The summary of a board: a header, then a line for each row."""
    lines = [[dice_heading(board), "Interval", "Folds", "Gain", "HD95", "Seeds", "Time"]]
    for row in board:
        gain = "-" if row["gain"] is None else f"{100 * row['gain']:+.2f}"
        if row["gain_interval"]:
            gain += " ({:+.2f}, {:+.2f})".format(*(100 * end for end in row["gain_interval"]))
        dice, hd95 = _number(row["dice"], 100, row["dice_spread"]), _number(row["hd95"], 1, row["hd95_spread"])
        interval = " to ".join(_number(end, 100) for end in row["dice_interval"] or [None])
        time = str(timedelta(seconds=round(row["seconds"])))
        lines.append([dice, interval, str(row["folds"]), gain, hd95, str(len(row["seeds"])), time])
    return _named(board, lines if board[0]["folds"] else [line[:1] + line[3:] for line in lines])


def class_cells(board: Sequence[Row]) -> Grid:
    """The same for each class's Dice and HD95."""
    names = {value: about["name"] for row in board for value, about in row["classes"].items()}
    lines = [[f"{name} {metric}" for name in names.values() for metric in (dice_heading(board), "HD95")]]
    for row in board:
        scores = [row["classes"].get(value, {}) for value in names]
        lines.append([cell for one in scores for cell in (_number(one.get("dice"), 100), _number(one.get("hd95"), 1))])
    return _named(board, lines)


def abbreviated(board: Sequence[Row]) -> tuple[list[Row], list[str]]:
    """For narrow tables: the rows with a key for the settings in each long name, and lines that spell the keys out."""
    keys: dict[str, str] = {}
    brief = []
    for row in board:
        method, _, settings = row["variant"].removesuffix("]").partition("[")
        if settings and len(row["variant"]) > _LONG_NAME:
            row = row | {"variant": f"{method} {keys.setdefault(settings, f'[S{len(keys) + 1}]')}"}
        brief.append(row)
    return brief, [f"{key} {_spaced(settings)}" for settings, key in keys.items()]


def grids(board: Sequence[Row], width: int) -> list[Grid]:
    """`cells` and `class_cells`, each cut into tables of `width` characters that all begin with the rows' names."""
    return [*_cut(board, cells(board), width), *_cut(board, class_cells(board), width)]


def _cut(board: Sequence[Row], grid: Grid, width: int) -> Iterator[Grid]:
    start = named = len(_name_keys(board))
    widest = max(_NAME_WIDTH, width // 3)  # a longer name is left to wrap
    sizes = [min(widest, max(map(len, column))) + _GAP for column in zip(*grid, strict=True)]
    for end in range(named + 1, len(sizes) + 1):
        if end == len(sizes) or sum(sizes[:named] + sizes[start : end + 1]) >= width:
            yield [line[:named] + line[start:end] for line in grid]
            start = end


def csv(table: Sequence[Row]) -> str:
    """Unrounded, with Dice in 0..1."""
    lines = []
    for row in table:
        line = {key: value for key, value in row.items() if key not in ("classes", *_INTERVALS)}
        for key, name in _INTERVALS.items():
            line[f"{name}_low"], line[f"{name}_high"] = row[key] or (None, None)
        for value, about in row["classes"].items():
            line |= {f"{metric} {value} {about['name']}": about[metric] for metric in ("dice", "hd95")}
        lines.append({key: " ".join(map(str, one)) if isinstance(one, list) else one for key, one in line.items()})
    return csv_text(lines)


def markdown(table: Sequence[Row]) -> str:
    parts = []
    for board in boards(table):
        parts.append(f"## {markdown_text(title(board))}")
        for header, *lines in grids(board, 130):
            grid = header, ["---"] * len(header), *lines
            parts.append("\n".join(f"| {' | '.join(map(markdown_text, line))} |" for line in grid))
        parts += map(markdown_text, [legend(board), *notes(board)])
    return "\n\n".join(parts) + "\n"


def latex(table: Sequence[Row]) -> str:
    parts = []
    for board in boards(table):
        brief, keys = abbreviated(board)
        summary, classes = (_cut(brief, grid, latex_tables.WIDTH) for grid in (cells(brief), class_cells(brief)))
        parts.append(latex_tables.floats(title(board), [*summary, legend(board), *keys, *notes(board), *classes]))
    return "".join(parts)


def plot(table: Sequence[Row]) -> bytes:
    """A PNG with, for each board, the Dice of each seed beside the gain over the baseline."""
    from matplotlib.figure import Figure

    found = boards(table)
    names = [_plotted_names(board) for board in found]
    remarks = [[line for note in notes(board) for line in textwrap.wrap(note, 150)] for board in found]
    heights = [
        len(labels) * (0.15 * max(name.count("\n") for name in labels) + 0.3) + 0.16 * len(lines) + 1.1
        for labels, lines in zip(names, remarks, strict=True)
    ]
    figure = Figure((10, sum(heights)), layout="constrained")
    parts = figure.subfigures(len(found), 1, squeeze=False, height_ratios=heights)[:, 0]
    for board, labels, lines, part in zip(found, names, remarks, parts, strict=True):
        left, right = part.subplots(1, 2, sharey=True)
        part.supxlabel("\n".join(lines), x=0.01, ha="left", fontsize=8, parse_math=False)
        for place, row in enumerate(board):
            colour = "tab:blue" if row["baseline"] else "tab:gray"
            seeds = [100 * dice for dice in row["dice_by_seed"]]
            left.plot(seeds, [place] * len(seeds), "|", color=colour, markersize=9)
            left.plot(100 * row["dice"], place, "o", color=colour)
            if row["baseline"]:
                ends = [100 * end for end in row["gain_interval"] or ()]
                right.plot(ends, [place] * len(ends), color=colour)
                right.plot(100 * row["gain"], place, "o", color=colour)
        left.set_yticks(range(len(board)), labels, parse_math=False)
        left.set_title(title(board), loc="left", parse_math=False)
        left.set(xlabel=f"{dice_heading(board)} in %: mean, and each seed", ylim=(len(board) - 0.5, -0.5))
        interval = ", with 95% interval" * any(row["gain_interval"] for row in board)
        right.set(xlabel=f"Dice points over supervised{interval}")
        right.axvline(0, color="black", linewidth=0.8)
        for panel in (left, right):
            panel.grid(alpha=0.25)
            panel.spines[["top", "right"]].set_visible(False)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=130)
    return picture.getvalue()


def _plotted_names(board: Sequence[Row]) -> list[str]:
    _, *lines = _named(board, [[]] * (len(board) + 1))
    return [textwrap.fill(", ".join([*rest, f"{count} labelled"]), _LONG_NAME) for count, *rest in lines]


def documents(table: Sequence[Row]) -> dict[str, bytes]:
    """Every format, by its suffix."""
    texts = {".csv": csv(table), ".md": markdown(table), ".tex": latex(table)}
    return {suffix: text.encode() for suffix, text in texts.items()} | {".png": plot(table)}


def save(folder: str | Path, stem: str, contents: dict[str, bytes]) -> list[Path]:
    """Write `stem` with each suffix. Where that would replace something else, use `stem`-2, and so on."""
    folder = Path(folder).expanduser()
    name, number = stem, 1
    while any((path := folder / f"{name}{s}").exists() and path.read_bytes() != c for s, c in contents.items()):
        number += 1
        name = f"{stem}-{number}"
    for suffix, content in contents.items():
        with atomic(folder / f"{name}{suffix}") as draft:
            draft.write_bytes(content)
    return [folder / f"{name}{suffix}" for suffix in contents]


def _number(value: float | None, scale: int, spread: float | None = None) -> str:
    if value is None:
        return "-"
    return f"{scale * value:.2f}" + ("" if spread is None else f" ± {scale * spread:.2f}")


def _name_keys(board: Sequence[Row]) -> list[str]:
    return ["labelled", "variant"] + ["network"] * (len({row["network"] for row in board}) > 1)


def _spaced(name: str) -> str:
    """So that it wraps between its settings."""
    return re.sub(r",(?=[\w.]+=)", ", ", name)


def _remarks(row: Row) -> list[str]:
    return [_WARNING + warning for warning in row["warnings"]] + ([row["gain_note"]] if row["gain_note"] else [])


def _numbered(board: Sequence[Row]) -> dict[str, int]:
    texts = dict.fromkeys(text for row in board for text in _remarks(row))
    warnings_first = sorted(texts, key=lambda text: not text.startswith(_WARNING))
    return {text: number for number, text in enumerate(warnings_first, 1)}


def _named(board: Sequence[Row], lines: Grid) -> Grid:
    """`lines` behind the columns that say which row is which, and which notes it has."""
    keys, numbers = _name_keys(board), _numbered(board)
    names = [["Labelled", "Method", "Network"][: len(keys)]]
    for row in board:
        own = sorted(numbers[text] for text in _remarks(row))
        mark = f" (note{'s' * (len(own) > 1)} {', '.join(map(str, own))})" if own else ""
        names.append([_spaced(row[key]) + mark if key == "variant" else str(row[key]) for key in keys])
    return [name + line for name, line in zip(names, lines, strict=True)]
