"""A leaderboard's rows for people: as table cells, CSV, Markdown, LaTeX and a plot. Names in them stay text."""

import io
from collections.abc import Iterator, Sequence
from datetime import timedelta
from pathlib import Path

from fewseg.files import atomic, csv_text
from fewseg.imaging.metrics.intervals import FEWEST_PATIENTS
from fewseg.markup import latex_text, markdown_text
from fewseg.platform.tracking.leaderboard import Row, boards

Grid = list[list[str]]


def title(board: Sequence[Row]) -> str:
    first = board[0]
    count = first["patients"]
    patients = f" of {count} patient{'s' * (count > 1)}" if count else ""
    return f"{first['data']}: {first['split']} cases{patients}"


def legend(board: Sequence[Row]) -> str:
    """What the numbers of a board mean."""
    first = board[0]
    parts = [f"Dice in %, HD95 in {first['unit'] or 'mm or voxels'}; mean ± standard deviation over seeds."]
    if any(row["gain_interval"] for row in board):
        parts.append("Gain: Dice points over supervised, with a 95% bootstrap interval over patients.")
    elif any(row["baseline"] for row in board):
        parts.append(f"Gain: Dice points over supervised; an interval needs {FEWEST_PATIENTS} scored patients.")
    return " ".join(parts + ([first["basis"]] if first["basis"] else []))


def cells(board: Sequence[Row]) -> Grid:
    """The summary of a board: a header, then a line for each row."""
    lines = [["Dice", "Gain", "HD95", "Seeds", "Time"]]
    for row in board:
        gain = "-" if row["gain"] is None else f"{100 * row['gain']:+.2f}"
        if row["gain_interval"]:
            gain += " ({:+.2f}, {:+.2f})".format(*(100 * end for end in row["gain_interval"]))
        dice, hd95 = _number(row["dice"], 100, row["dice_spread"]), _number(row["hd95"], 1, row["hd95_spread"])
        lines.append([dice, gain, hd95, str(len(row["seeds"])), str(timedelta(seconds=round(row["seconds"])))])
    return _named(board, lines)


def class_cells(board: Sequence[Row]) -> Grid:
    """The same for each class's Dice and HD95."""
    names = {value: about["name"] for row in board for value, about in row["classes"].items()}
    lines = [[f"{name} {metric}" for name in names.values() for metric in ("Dice", "HD95")]]
    for row in board:
        scores = [row["classes"].get(value, {}) for value in names]
        lines.append([cell for one in scores for cell in (_number(one.get("dice"), 100), _number(one.get("hd95"), 1))])
    return _named(board, lines)


def grids(board: Sequence[Row], width: int) -> Iterator[Grid]:
    """`cells` and `class_cells`, each cut into tables of `width` characters that all begin with the rows' names."""
    named = len(_name_keys(board))
    for grid in (cells(board), class_cells(board)):
        sizes = [max(map(len, column)) + 3 for column in zip(*grid, strict=True)]
        start = named
        for end in range(named + 1, len(sizes) + 1):
            if end == len(sizes) or sum(sizes[:named] + sizes[start : end + 1]) >= width:
                yield [line[:named] + line[start:end] for line in grid]
                start = end


def csv(table: Sequence[Row]) -> str:
    """Unrounded, with Dice in 0..1."""
    lines = []
    for row in table:
        line = {key: value for key, value in row.items() if key not in ("classes", "gain_interval")}
        line["gain_low"], line["gain_high"] = row["gain_interval"] or (None, None)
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
        parts.append(markdown_text(legend(board)))
    return "\n\n".join(parts) + "\n"


def latex(table: Sequence[Row]) -> str:
    """Floats that need no package."""
    parts = []
    for board in boards(table):
        caption = latex_text(f"{title(board)}. {legend(board)}")
        parts += [r"\begin{table}", r"\centering\small", rf"\caption{{{caption}}}"]
        for grid in grids(board, 85):
            header, *lines = (" & ".join(map(latex_text, line)) + r" \\" for line in grid)
            parts += [rf"\begin{{tabular}}{{{'l' * len(grid[0])}}}", r"\hline", header, r"\hline", *lines, r"\hline"]
            parts.append(r"\end{tabular}\par\medskip")
        parts.append(r"\end{table}")
    return "\n".join(parts) + "\n"


def plot(table: Sequence[Row]) -> bytes:
    """A PNG with, for each board, the Dice of each seed beside the gain over the baseline."""
    from matplotlib.figure import Figure

    found = boards(table)
    heights = [0.3 * len(board) + 1.1 for board in found]
    figure = Figure((10, sum(heights)), layout="constrained")
    panels = figure.subplots(len(found), 2, squeeze=False, sharey="row", height_ratios=heights)
    for board, (left, right) in zip(found, panels, strict=True):
        for place, row in enumerate(board):
            colour = "tab:blue" if row["baseline"] else "tab:gray"
            seeds = [100 * dice for dice in row["dice_by_seed"]]
            left.plot(seeds, [place] * len(seeds), "|", color=colour, markersize=9)
            left.plot(100 * row["dice"], place, "o", color=colour)
            if row["baseline"]:
                ends = [100 * end for end in row["gain_interval"] or ()]
                right.plot(ends, [place] * len(ends), color=colour)
                right.plot(100 * row["gain"], place, "o", color=colour)
        networks = "network" in _name_keys(board)
        names = [f"{r['variant']}{(', ' + r['network']) * networks}, {r['labelled']} labelled" for r in board]
        left.set_yticks(range(len(board)), names, parse_math=False)
        left.set_title(title(board), loc="left", parse_math=False)
        left.set(xlabel="Dice in %: mean, and each seed", ylim=(len(board) - 0.5, -0.5))
        interval = ", with 95% interval" * any(row["gain_interval"] for row in board)
        right.set(xlabel=f"Dice points over supervised{interval}")
        right.axvline(0, color="black", linewidth=0.8)
        for panel in (left, right):
            panel.grid(alpha=0.25)
            panel.spines[["top", "right"]].set_visible(False)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=130)
    return picture.getvalue()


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


def _named(board: Sequence[Row], lines: Grid) -> Grid:
    """`lines` behind the columns that say which row is which."""
    keys = _name_keys(board)
    names = [["Labelled", "Method", "Network"][: len(keys)], *([str(row[key]) for key in keys] for row in board)]
    return [name + line for name, line in zip(names, lines, strict=True)]
