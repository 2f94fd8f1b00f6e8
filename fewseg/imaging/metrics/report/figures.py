"""The report's plots, as SVG and PDF. A PNG beside label maps would be read as one of them."""

import io
import textwrap
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fewseg.console import warn
from fewseg.imaging.metrics.report.contents import Report
from fewseg.imaging.metrics.report.statistics import CaseRow, SetReport
from fewseg.imaging.metrics.report.tables import basis, dice_word, labels, size_word

_WIDTH = 6.8  # inches: two columns of a journal
_LOOKS = (("#0072b2", "o"), ("#d55e00", "^"))  # apart in grey too
_STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "text.parse_math": False,
    "text.usetex": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "svg.fonttype": "none",
    "svg.hashsalt": "fewseg",
}


@dataclass(frozen=True)
class Plot:
    stem: str
    caption: str
    svg: bytes
    pdf: bytes


def _rows(one: SetReport, place: int) -> Sequence[CaseRow]:
    """Of the class at `place`, in the cases that have it on either side."""
    return [row for row in one["rows"][place :: len(one["classes"])] if row["dice"] is not None]


def _name(name: str) -> str:
    return textwrap.fill(name, 28, max_lines=3)


def _dots(axes: Axes, x: object, y: object, side: int) -> None:
    colour, marker = _LOOKS[side]
    axes.scatter(np.array(x), np.array(y), 11, colour, marker=marker, alpha=0.6, linewidths=0, clip_on=False)


def _dice(report: Report) -> Figure:
    sets = report["sets"]
    names = [_name(about["name"]) for about in sets[0]["classes"].values()]
    figure = Figure((_WIDTH, 0.9 + (0.15 + 0.25 * len(sets)) * max(len(names), 1)), layout="constrained")
    axes = figure.subplots()
    for side, one in enumerate(sets):
        for place, about in enumerate(one["classes"].values()):
            level, dice = place + 0.42 * (side - (len(sets) - 1) / 2), [row["dice"] for row in _rows(one, place)]
            _dots(axes, 100 * np.array(dice), level + np.random.default_rng(0).uniform(-0.12, 0.12, len(dice)), side)
            if (mean := about["dice"]["mean"]) is not None:
                ends = 100 * np.array(about["dice"]["interval"] or ())
                axes.plot(ends, [level] * len(ends), color="black", linewidth=1.2)
                axes.plot(100 * mean, level, "|", color="black", markersize=10, markeredgewidth=1.4, clip_on=False)
    axes.set_yticks(range(len(names)), names)
    axes.set(
        xlabel=f"{dice_word(report)} (%)",
        ylim=(max(len(names), 1) - 0.5, -0.5),
        xlim=(max(axes.get_xlim()[0], -1), 100),
    )
    axes.grid(axis="x", alpha=0.25)
    return figure


def _bland_altman(report: Report) -> Figure:
    sets, unit, word = report["sets"], report["volume_unit"], size_word(report)
    classes = list(sets[0]["classes"].items())
    across = {0: 1, 1: 1, 2: 2, 4: 2}.get(len(classes), 3)
    down = max(1, -(-len(classes) // across))
    figure = Figure((_WIDTH if across > 1 else _WIDTH / 2, 0.5 + 2 * down), layout="constrained")
    for place, (value, about) in enumerate(classes):
        axes = figure.add_subplot(down, across, place + 1, title=_name(about["name"]))
        if not any(one["classes"][value]["volume_error"]["cases"] for one in sets):
            axes.text(0.5, 0.5, "No case to show", ha="center")
            axes.set_axis_off()
            continue
        axes.axhline(0, color="0.8", linewidth=0.8, zorder=0)
        axes.locator_params(nbins=5)
        for side, one in enumerate(sets):
            rows, own = [row for row in _rows(one, place) if row["volume_unit"] == unit], one["classes"][value]
            predicted, true = np.array([[r["predicted_volume"] for r in rows], [r["true_volume"] for r in rows]])
            _dots(axes, (predicted + true) / 2, predicted - true, side)
            if (bias := own["volume_error"]["mean"]) is not None and len(rows) > 1:
                axes.axhline(bias, color=_LOOKS[side][0], linewidth=1)
            for limit in own["limits_of_agreement"] or ():
                axes.axhline(limit, color=_LOOKS[side][0], linewidth=0.8, linestyle="--")
    figure.supxlabel(f"Mean of predicted and true {word} ({unit})", size="medium")
    figure.supylabel(f"Predicted minus true ({unit})", size="medium")
    return figure


def _plot(stem: str, caption: str, figure: Figure, report: Report) -> Plot:
    if report["paired"]:
        marks = [Line2D([], [], color=colour, marker=marker, linestyle="") for colour, marker in _LOOKS]
        names = [textwrap.fill(label, 24, max_lines=2) for label in labels(report)]
        figure.legend(marks, names, loc="outside upper center", ncols=2, frameon=False)
    svg, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    figure.set_layout_engine("none")  # laid out once is enough
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Plot(stem, f"{caption} {basis(report)}", svg.getvalue(), pdf.getvalue())


def plots(report: Report) -> list[Plot]:
    classes = [about for one in report["sets"] for about in one["classes"].values()]
    dice = f"{dice_word(report)} of each case. The black tick is the mean"
    dice += ", and the line its 95% interval." if any(about["dice"]["interval"] for about in classes) else "."
    agreement = f"Bland-Altman plot of the {size_word(report)} in each case."
    agreement += " The solid line is the bias." * (report["cases"] > 1)
    agreement += " The dashed lines are the limits of agreement." * any(c["limits_of_agreement"] for c in classes)
    with rc_context(_STYLE), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        made = [_plot("dice", dice, _dice(report), report)]
        if not report["partial"]:
            made.append(_plot("bland-altman", agreement, _bland_altman(report), report))
    if any("missing from font" in str(warning.message) for warning in caught):
        warn("The font of the PDF figures lacks some letters of the names. Use the SVG figures.")
    return made
