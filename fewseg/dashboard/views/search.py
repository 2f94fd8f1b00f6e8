"""Search: the trials of `fewseg tune`, what mattered, and the best settings."""

import math
from itertools import accumulate
from typing import Any

import streamlit as st

from fewseg.dashboard import charts, parts, runs, style
from fewseg.imaging.metrics.scores import MARKED_DICE, dice_name
from fewseg.platform.results import Record
from fewseg.platform.tracking import studies

Trial = dict[str, Any]

MOST_LINES = 60
_STATES = {
    "COMPLETE": ("finished", style.ACCENT, "circle"),
    "PRUNED": ("stopped early", style.class_colour(1), "diamond"),
    "RUNNING": ("running", style.class_colour(3), "circle-open"),
    "INTERRUPTED": ("interrupted", style.MUTED, "square-open"),
    "FAIL": ("failed", style.class_colour(6), "x"),
}


def page() -> None:
    searches = runs.of_kind("tune")
    if searches:
        with st.sidebar:
            record = runs.pick_run("Search", searches)
        st.fragment(_study, run_every=runs.REFRESH_SECONDS if record["status"] == "RUNNING" else None)(record)
    else:
        advice = "Run one, and its trials will appear here as they train."
        parts.nothing_yet("No searches yet", advice, "fewseg tune DATA --trials 20")
    runs.watch("tune", runs.states(searches))


@parts.explained()
def _study(record: Record) -> None:
    study = studies.get_study(record["id"])
    best, trials = study["best"], study["trials"]
    ended = sum(trial["state"] in ("COMPLETE", "PRUNED", "FAIL") for trial in trials)
    score = f"validation {dice_name(study['partial'])}"
    found = f" Trial {best['number']} is best, with a {score} of {100 * best['dice']:.2f}%." if best else ""
    found += f" {MARKED_DICE}" * study["partial"]
    states = {"RUNNING": " It is running.", "KILLED": " It was stopped; repeat its command to go on."}
    state = states.get(study["status"], "")
    with st.container(horizontal=True, vertical_alignment="center"):
        parts.heading(record["name"], f"{ended} of {study['wanted']} trials have ended.{found}{state}")
        if best:
            about = "For `fewseg train DATA --config best.yaml`"
            parts.download("Best settings", "best.yaml", studies.best_file(best), type="primary", help=about)
    if record["error"]:
        parts.notice(record["error"])
    if scored := [trial for trial in trials if trial["dice"] is not None]:
        left, right = st.columns([3, 2], gap="medium")
        with left:
            _history(scored)
        with right:
            _importances(study["importances"])
        _parallel(scored, study["space"], best)
    if trials:
        _trials(trials, list(study["space"]), best, record)


def _history(trials: list[Trial]) -> None:
    parts.heading("History", level=3)
    finished = [trial for trial in trials if trial["state"] == "COMPLETE"]
    so_far = list(accumulate((100 * trial["dice"] for trial in finished), max))
    look = {"mode": "lines", "line.shape": "hv", "line.width": 1.2}
    numbers = [trial["number"] for trial in finished] + [trials[-1]["number"]]
    traces = [charts.line("best so far", numbers, so_far + so_far[-1:], style.MUTED, **look)]
    for state, (name, colour, symbol) in _STATES.items():
        if some := [trial for trial in trials if trial["state"] == state]:
            x, y = [trial["number"] for trial in some], [100 * trial["dice"] for trial in some]
            traces.append(charts.dots(name, x, y, colour, marker={"size": 9, "symbol": symbol}, cliponaxis=False))
    axes = {"xaxis": {"dtick": 1 + len(trials) // 15}, "yaxis": {"rangemode": "nonnegative"}}
    charts.show("history", traces, "Trial", "Validation Dice (%)", 250, legend=charts.LEGEND_ABOVE, **axes)


def _importances(importances: dict[str, float]) -> None:
    parts.heading("Importance", level=3)
    if not importances:
        return parts.note("The trials are too few, or score too much alike, to tell which settings matter.")
    names = sorted(importances, key=importances.__getitem__, reverse=True)
    shares = [importances[name] for name in names]
    axis = {"tickformat": ".0%", "range": [0, 1.15 * shares[0]]}
    trace = charts.bars(names, shares, style.ACCENT, ".0%")
    return charts.show("importances", [trace], "Share of the importance", "", 250, yaxis=charts.RANKED, xaxis=axis)


def _places(values: list[Any], space: Any) -> tuple[list[float | None], dict[float, str]]:
    """Where each value lies on its axis, from 0 to 1, and the axis's labels."""
    known = [value for value in values if value is not None]  # the first trial's may lie outside the space
    if isinstance(space, list):
        for value in known:
            space = space if value in space else [*space, value]
        if all(isinstance(choice, int | float) for choice in space):
            space = sorted(space)
        places = [(index + 0.5) / len(space) for index in range(len(space))]
        found = [places[space.index(value)] if value in space else None for value in values]
        return found, {place: str(parts.setting(value)) for place, value in zip(places, space, strict=True)}
    least, most = min([space["low"], *known]), max([space["high"], *known])
    scale = math.log if space.get("log") and least > 0 else float
    low, span = scale(least), scale(most) - scale(least)
    found = [None if value is None else (scale(value) - low) / span if span else 0.5 for value in values]
    return found, {0: f"{least:.4g}", 1: f"{most:.4g}"} if span else {0.5: f"{least:.4g}"}


def _parallel(trials: list[Trial], space: dict[str, Any], best: dict[str, Any] | None) -> None:
    """Of plain lines, as Plotly's own parallel coordinates need WebGL and cannot name the trial pointed at."""
    step = -(-len(trials) // MOST_LINES)
    ranked = sorted(trials, key=lambda trial: (trial["number"] != (best or {}).get("number"), -trial["dice"]))
    trials, which = ranked[::step], "each trial" if step == 1 else f"one trial in {step}"
    parts.heading("Parallel coordinates", f"A line for {which}: the darker, the better. The best is orange.", 3)
    dice = [round(100 * trial["dice"], 2) for trial in trials]
    columns = {key: [trial["params"].get(key) for trial in trials] for key in space} | {"Dice (%)": dice}
    ranges = space | {"Dice (%)": {"low": min(dice), "high": max(dice)}}
    axes = [_places(values, ranges[key]) for key, values in columns.items()]
    traces = []
    for index in reversed(range(len(trials))):  # the best on top
        number, heights = trials[index]["number"], [places[index] for places, _ in axes]
        chosen = best is not None and number == best["number"]
        colour = style.class_colour(1) if chosen else f"rgba(0,114,178,{0.15 + 0.75 * (heights[-1] or 0) ** 2:.2f})"
        values = [charts.text(parts.setting(column[index])) for column in columns.values()]
        look = {"hovertext": values, "hoverinfo": "text+name", "line.width": 3 if chosen else 1.6}
        traces.append(charts.line(f"trial {number}", list(range(len(axes))), heights, colour, **look))
    labels = [
        {"x": x, "y": y, "text": charts.text(label), "showarrow": False, "xanchor": "left", "xshift": 5}
        | {"bgcolor": "rgba(255,255,255,0.75)", "font": {"size": 12}}
        for x, (_, marks) in enumerate(axes)
        for y, label in marks.items()
    ]
    names = {"tickvals": list(range(len(axes))), "ticktext": list(map(charts.text, columns)), "gridcolor": "#aab4c0"}
    frame = {"xaxis": names | {"range": [-0.4, len(axes) - 0.6]}, "yaxis": {"visible": False, "range": [-0.06, 1.06]}}
    charts.show("parallel", traces, "", "", 230, annotations=labels, showlegend=False, **frame)


def _trials(trials: list[Trial], keys: list[str], best: dict[str, Any] | None, record: Record) -> None:
    parts.heading("Trials", level=3)
    ranked = sorted(trials, key=lambda trial: (trial["state"] != "COMPLETE", -(trial["dice"] or 0)))
    lines: list[list[object]] = [["Trial", "State", "Dice (%)", "Step", *keys, "MLflow"]]
    for trial in ranked:
        state = _STATES[trial["state"]][0] + (f": {trial['error']}" if trial["error"] else "")
        link = trial["run_id"] and parts.mlflow_link(record | {"id": trial["run_id"]})
        values = [parts.setting(trial["params"].get(key)) for key in keys]
        lines.append([trial["number"], state, parts.number(trial["dice"], 100), trial["step"], *values, link])
    parts.table("Trials", lines, text=(0, 1), best=[0] if best else ())
