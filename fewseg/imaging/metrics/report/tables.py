"""The report's tables: as cells for the page and the terminal, and as LaTeX, Markdown and CSV."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rich.console import RenderableType

from fewseg.console import table
from fewseg.files import csv_text
from fewseg.imaging.metrics.report.contents import Report
from fewseg.imaging.metrics.report.measures import LESION_IOU
from fewseg.imaging.metrics.report.paired import COMPARED
from fewseg.imaging.metrics.report.statistics import CaseRow, SetReport, Spread
from fewseg.imaging.naming import counted
from fewseg.markup import latex_text, markdown_text

_SHARES = ("dice", "surface_dice", "relative_volume_error")
_ROWS_ON_A_PAGE = 14
_NONE = "-"

Cell = tuple[str, ...]
"""A figure and, beneath it, its interval; or a heading and its unit."""


@dataclass(frozen=True)
class Table:
    title: str
    legend: str
    header: list[Cell]
    rows: list[list[Cell]]


def labels(report: Report) -> list[str]:
    """What each set is called where there are two."""
    named = [f"{letter} ({one['name']})" for letter, one in zip("AB", report["sets"], strict=False)]
    return named if named[1:] else [""]


def basis(report: Report) -> str:
    """Which cases a table or figure rests on. Each caption has it, as each may be copied alone."""
    cases = counted(report["cases"], f"{report['split'] or ''} case".strip())
    patients = f" of {counted(report['patients'], 'patient')}" * (report["patients"] < report["cases"])
    absent = "".join(f"; {len(names)} more not scored, as {reason}" for reason, names in report["left_out"].items())
    marked = ", on the marked voxels of partial labels" * report["partial"]
    return f"{cases}{patients}{marked}{absent}."


def dice_word(report: Report) -> str:
    return "Marked Dice" if report["partial"] else "Dice"


def _key(report: Report, metric: str) -> str:
    """A spreadsheet loses its notes, so there a score on partial labels has a name of its own."""
    return f"marked_{metric}" if report["partial"] and metric in ("dice", "iou", "recall", "accuracy") else metric


def size_word(report: Report) -> str:
    return {"ml": "volume", "mm²": "area", "voxels": "size"}[report["volume_unit"]]


def _heading(report: Report, metric: str) -> Cell:
    name = {"dice": dice_word(report), "surface_dice": "Surface Dice"}.get(metric, metric.upper())
    return name, "(%)" if metric in _SHARES else f"({report['unit']})"


def _tolerance(report: Report) -> str:
    return f"Surface Dice has a tolerance of {report['tolerance']:g} {report['unit']}."


def number(value: float | None, scale: int = 1, form: str = ".1f") -> str:
    return _NONE if value is None else format(scale * value, form)


def _with_ends(figure: str, ends: Sequence[float] | None, scale: int = 1, form: str = ".1f") -> Cell:
    return (figure, f"[{', '.join(number(end, scale, form) for end in ends)}]") if ends else (figure,)


def _spread(about: Mapping[str, Any], metric: str, form: str | None = None) -> Cell:
    spread: Spread = about[metric]
    scale, form = 100 if metric in _SHARES else 1, form or (".2f" if metric == "asd" else ".1f")
    sd = "" if spread["sd"] is None else f" ± {number(spread['sd'], scale, form)}"
    return _with_ends(number(spread["mean"], scale, form) + sd, spread["interval"], scale, form)


def _how(report: Report, figures: str = "Mean ± standard deviation over cases") -> str:
    spreads = [about["dice"] for one in report["sets"] for about in (one["mean"], *one["classes"].values())]
    intervals = "; in brackets, the 95% interval from resampling patients" * any(s["interval"] for s in spreads)
    return f"{figures}{intervals}." if report["cases"] > 1 else ""


def _scores(report: Report, one: SetReport) -> Table:
    metrics = ("dice",) if report["partial"] else ("dice", "surface_dice", "hd95", "asd")
    named: list[tuple[str, Any]] = [(about["name"], about) for about in one["classes"].values()]
    named += [("Mean", one["mean"])] * (len(named) != 1)
    rows = [[(name,), (str(row["dice"]["cases"]),), *(_spread(row, key) for key in metrics)] for name, row in named]
    header = [("Class",), ("Cases",), *(_heading(report, key) for key in metrics)]
    if report["partial"]:
        return Table("Overlap on marked voxels", _how(report), header, rows)
    legend = [_how(report), _tolerance(report)]
    if faults := sum(row["missed"] + row["spurious"] for row in one["rows"]):
        legend.append(f"Distances include the image's diagonal for {counted(faults, 'missed or spurious structure')}.")
    if others := len({row["case"] for row in one["rows"] if row["unit"] != report["unit"]}):
        legend.append(f"Surface Dice and distances leave out {counted(others, 'case')} of unknown spacing.")
    return Table("Overlap and surface distance", " ".join(filter(None, legend)), header, rows)


def _detection(report: Report, one: SetReport) -> Table:
    rows = []
    for about in one["classes"].values():
        found: Mapping[str, Any] = about["detection"]
        counts = [(str(found[key]),) for key in ("lesions", "found", "false")]
        shares = [
            _with_ends(number(found[key], 100), found.get(f"{key}_interval"), 100)
            for key in ("sensitivity", "precision", "f1")
        ]
        rows.append([(about["name"],), *counts, *shares])
    legend = (
        "A lesion is a connected piece of a class, of any size. It is found if a predicted piece matches it, one to "
        f"one, with an IoU of at least {LESION_IOU}; the other predicted pieces are false. "
        f"{_how(report, 'The lesions of all cases are pooled')}"
    )
    legend += " No interval is narrower than Wilson's." * any(cell[1:] for row in rows for cell in row)
    header: list[Cell] = [("Class",), ("Lesions",), ("Found",), ("False",)]
    header += [(name, "(%)") for name in ("Sensitivity", "Precision", "F1")]
    return Table("Lesion-wise detection", legend.strip(), header, rows)


def _volumes(report: Report, one: SetReport) -> Table:
    rows, word, unit = [], size_word(report), f"({report['volume_unit']})"
    for about in one["classes"].values():
        true, limits = about["true_volume"], about["limits_of_agreement"]
        # Four figures of the true size, so that neither a liver nor a lymph node drowns in digits or zeros.
        digits = 3 - int(f"{true['mean'] or about['volume_error']['mean'] or 1:e}".partition("e")[2])
        form = f".{min(max(digits, 0), 4)}f"
        rows.append(
            [
                (about["name"],),
                (str(true["cases"]),),
                (number(true["mean"], form=form),),
                _spread(about, "volume_error", form),
                *((number(limit, form=form),) for limit in limits or (None, None)),
                _spread(about, "relative_volume_error"),
            ]
        )
    legend = (
        f"The error is the predicted {word} minus the true one, and its mean is the bias. The limits of agreement are "
        f"the bias ± 1.96 standard deviations. The absolute error is a share of the true {word}. {_how(report)}"
    )
    if others := len({row["case"] for row in one["rows"] if row["volume_unit"] != report["volume_unit"]}):
        legend += f" Only the absolute error includes the {counted(others, 'case')} of unknown {word}."
    header: list[Cell] = [("Class",), ("Cases",), ("True", unit), ("Error", unit), ("Lower", "limit")]
    header += [("Upper", "limit"), ("Absolute", "error (%)")]
    return Table(f"{word.capitalize()} error", legend.strip(), header, rows)


def _p(value: float | None) -> Cell:
    return (_NONE if value is None else "<0.001" if value < 0.001 else f"{value:.3f}",)


def _paired(report: Report, metric: str) -> Table:
    scale, form = 100 if metric in _SHARES else 1, ".2f"
    several, rows = len(report["sets"][0]["classes"]) != 1, []
    for row in report["paired"]:
        if row["metric"] == metric and (row["value"] or several):
            sides: list[Any] = [one["classes"][row["value"]] if row["value"] else one["mean"] for one in report["sets"]]
            means = [(number(side[metric]["mean"], scale, form),) for side in sides]
            difference = _with_ends(number(row["difference"], scale, f"+{form}"), row["interval"], scale, f"+{form}")
            name = row["name"] if row["value"] else "Mean"
            rows.append([(name,), *means, difference, _p(row["p"]), *[_p(row["p_holm"])] * several])
    legend = [_how(report, "Means over cases")]
    if any(row["p"] is not None for row in report["paired"]):
        legend.append("p is from a two-sided permutation test that swaps A and B within patients.")
        legend += ["Holm's p is adjusted for the number of classes."] * several
    legend += [_tolerance(report)] * (metric == "surface_dice")
    header: list[Cell] = [("Class",), ("A",), ("B",), ("A minus B",), ("p",), *[("Holm's p",)] * several]
    title = f"{' '.join(_heading(report, metric))} of {' against '.join(labels(report))}"
    return Table(title, " ".join(filter(None, legend)), header, rows)


def _of_each_set(report: Report, *kinds: Callable[[Report, SetReport], Table]) -> Iterator[Table]:
    for kind in kinds:
        for label, one in zip(labels(report), report["sets"], strict=True):
            made = kind(report, one)
            yield replace(made, title=f"{made.title} of {label}") if label else made


def _overlaps(report: Report) -> list[Table]:
    return [*_of_each_set(report, _scores), *([_paired(report, "dice")] if report["paired"] else [])]


def tables(report: Report) -> list[Table]:
    if report["partial"]:
        return _overlaps(report)
    paired = [_paired(report, metric) for metric in COMPARED if report["paired"]]
    return [*_of_each_set(report, _scores), *paired, *_of_each_set(report, _detection, _volumes)]


def terminal_view(report: Report) -> Iterator[RenderableType]:
    """The main tables; the page has the rest."""
    for one in _overlaps(report):
        lines = [["\n".join(cell) for cell in row] for row in (one.header, *one.rows)]
        view = table(lines[0], lines[1:], one.title)
        view.collapse_padding, view.pad_edge = True, False
        yield from (view, f"{one.legend}\n")
    yield from (basis(report), *report["notes"])
    if report["files"]:
        yield f"\nThe report is {report['files'][0]}, with its tables and figures beside it."


def markdown(report: Report) -> str:
    parts = ["\n".join(f"- {markdown_text(note)}" for note in report["notes"])]
    for one in tables(report):
        header, *rows = ([markdown_text(" ".join(cell)) for cell in row] for row in (one.header, *one.rows))
        grid = header, ["---", *["---:"] * len(header[1:])], *rows
        parts += [f"## {markdown_text(one.title)}", "\n".join(f"| {' | '.join(line)} |" for line in grid)]
        parts.append(markdown_text(f"{basis(report)} {one.legend}"))
    return "\n\n".join(filter(None, parts)) + "\n"


def _latex_row(row: Sequence[Cell]) -> str:
    """Each interval goes on a line beneath its figure, and a long name may break, so that the table fits a page."""
    words = (re.findall(r"[^_]{1,11}_?|_", word) for word in row[0][0].split())
    name = " ".join(r"\allowbreak{}".join(map(latex_text, pieces)) for pieces in words)
    cells = [rf"\raggedright {name}"]
    for cell in row[1:]:
        lines = r"\\".join(re.sub(r"-(?=\d)", "$-$", latex_text(line)) for line in cell)
        cells.append(rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{lines}\end{{tabular}}" if cell[1:] else lines)
    return " & ".join(cells) + r" \\"


def latex(report: Report) -> str:
    """Floats that need no package."""
    parts = [f"% {latex_text(note)}" for note in report["notes"]]
    for one in tables(report):
        for start in range(0, len(one.rows), _ROWS_ON_A_PAGE):
            caption = f"{one.title}, continued." if start else f"{one.title}. {basis(report)} {one.legend}"
            parts += [r"\begin{table}", r"\centering\footnotesize\setlength{\tabcolsep}{3pt}"]
            parts += [rf"\caption{{{latex_text(caption)}}}", r"\smallskip"]
            parts += [rf"\begin{{tabular}}{{p{{8em}}{'r' * len(one.header[1:])}}}", r"\hline"]
            parts += [_latex_row(one.header), r"\hline", *map(_latex_row, one.rows[start : start + _ROWS_ON_A_PAGE])]
            parts += [r"\hline", r"\end{tabular}", r"\end{table}"]
    return "\n".join(parts) + "\n"


def scores_csv(report: Report) -> str:
    """A row for each class in each case, unrounded."""
    shared = {"tolerance": report["tolerance"], "split": report["split"]}
    rows = [{"predictions": one["name"], **row, **shared} for one in report["sets"] for row in one["rows"]]
    rows = [{_key(report, key): cell for key, cell in row.items()} for row in rows]
    return csv_text(rows) if rows else ",".join(["predictions", *CaseRow.__annotations__, *shared]) + "\n"


def summary_csv(report: Report) -> str:
    """A row for each figure of each class, unrounded. That of a difference has A minus B as its mean."""
    rows = []

    def add(name: str, value: str | None, title: str, metric: str, figures: Mapping[str, Any]) -> None:
        unit = report["volume_unit"] if metric in ("true_volume", "volume_error", "limits_of_agreement") else None
        row = {"predictions": name, "value": value and int(value), "name": title, "metric": _key(report, metric)}
        row |= {"unit": report["unit"] if metric in ("hd95", "asd") else unit}
        row |= {key: figures.get(key) for key in ("cases", "patients", "mean", "sd", "median")}
        row |= dict(zip(("q1", "q3"), figures.get("quartiles") or (None, None), strict=True))
        row |= dict(zip(("low", "high"), figures.get("interval") or (None, None), strict=True))
        rows.append(row | {key: figures[key] for key in ("p", "p_holm") if key in figures})

    for one in report["sets"]:
        parts: list[tuple[str | None, Any]] = [*one["classes"].items(), (None, one["mean"])]
        for value, about in parts:
            figures = {key: spread for key, spread in about.items() if isinstance(spread, dict) and "mean" in spread}
            if not report["partial"] and (found := about.get("detection")):
                figures["limits_of_agreement"] = {"interval": about["limits_of_agreement"]}
                for key in ("sensitivity", "precision", "f1"):
                    figures[f"lesion_{key}"] = {"mean": found[key], "interval": found.get(f"{key}_interval")}
            for metric, spread in figures.items():
                add(one["name"], value, about.get("name", "mean"), metric, spread)
    both = " minus ".join(one["name"] for one in report["sets"])
    for row in report["paired"]:
        add(both, row["value"], row["name"], row["metric"], {**row, "mean": row["difference"]})
    return csv_text(rows)
