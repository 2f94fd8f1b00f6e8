"""The tabs under the leaderboard."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

import streamlit as st

from fewseg.dashboard import charts, controls, parts, style
from fewseg.imaging.metrics.scores import dice_name
from fewseg.platform.results import Record
from fewseg.platform.tracking import reports
from fewseg.platform.tracking.leaderboard import Row
from fewseg.platform.ui import overview

_STATES = {"FINISHED": "finished", "RUNNING": "running", "KILLED": "stopped", "FAILED": "failed"}
_FOLD_CURVES = (
    "A line for each seed and fold. A fold's own patients are scored only at the end, so unless the data has "
    "validation cases, these curves are of the training cases."
)


def show(shown: list[Row], rows: list[Row], records: list[Record], by_id: Mapping[str, Record]) -> None:
    """`shown` is the page of `rows` that the leaderboard holds. `by_id` has the runs of folds too."""
    charted = _pick_charted(shown)
    firsts = [by_id[row["runs"][0]] for row in charted.values()]
    tabs = {
        "Learning curves": lambda: _learning(charted, by_id),
        "Label count": lambda: _label_count(charted, rows),
        "Classes": lambda: _classes(shown),
        "Cases": lambda: _cases(charted),
        "Settings": lambda: _settings(list(charted), firsts),
        "Runs": lambda: run_list(records),
    }
    controls.tabs(tabs)


def _recipe(row: Row, rows: Sequence[Row]) -> str:
    return row["variant"] + f", {row['network']}" * any(other["network"] != row["network"] for other in rows)


def _pick_charted(shown: list[Row]) -> dict[str, Row]:
    """At most as many as there are colours that everyone can tell apart."""
    named: dict[str, Row] = {}
    for row in shown:
        name = f"{_recipe(row, shown)}, {row['labelled']} labelled"
        named[f"{name} ({row['runs'][0][:6]})" if name in named else name] = row
    most = len(style.SERIES)
    if len(named) <= most:
        return named
    with st.sidebar:
        chosen = controls.several("Rows to chart", list(named), most=most, stored=True, placeholder=f"The first {most}")
    return {name: named[name] for name in chosen or list(named)[:most]}


def curves(name: str, run_ids: Sequence[str], metric: str, along: str, colour: str) -> list[charts.Trace]:
    """A line for each seed, under one entry of the legend."""
    traces = []
    for number, run_id in enumerate(run_ids):
        points = overview.curve(run_id, metric)
        x, y = (
            [p[along] for p in points],
            [p["value"] * (100 if metric.startswith("validation") else 1) for p in points],
        )
        look = {"mode": "lines" if len(points) > 3 else "lines+markers", "line.width": 2 if len(run_ids) == 1 else 1.4}
        traces.append(charts.line(name, x, y, colour, legendgroup=name, showlegend=number == 0, **look))
    return traces


def _learning(charted: dict[str, Row], by_id: Mapping[str, Record]) -> None:
    trainings = {name: overview.trainings(row, by_id) for name, row in charted.items()}
    firsts = [by_id[run_ids[0]] for run_ids in trainings.values() if run_ids]
    scored = overview.validation_metric(firsts[0]) if firsts else "validation/dice"
    title = f"Validation {dice_name(scored != 'validation/dice')}"
    names = {scored: f"{title} (%)"}
    for value, about in next(iter(charted.values()))["classes"].items():
        names[f"{scored}/{value}"] = f"{title}, {about['name']} (%)"
    for key in sorted({key for record in firsts for key in record["metrics"] if key.startswith("loss/")}):
        names[key] = f"Loss, {key.removeprefix('loss/')}"
    names["images_per_second"] = "Images a second"
    beside, drawn = st.columns([1, 4])
    metric = controls.select("Curve", names, beside.selectbox)
    along = controls.select("Against", ["Step", "Wall time"], beside.radio)
    traces = []
    for (name, run_ids), colour in zip(trainings.items(), style.SERIES, strict=False):
        traces += curves(name, run_ids, metric, "step" if along == "Step" else "seconds", colour)
    with beside:
        folded = any(row["folds"] for row in charted.values())
        parts.note(_FOLD_CURVES if folded else "A line for each seed.")
    with drawn:
        x = "Step" if along == "Step" else "Wall time (s)"
        charts.show("learning", traces, x, names[metric], 380, showlegend=True, legend=charts.LEGEND_ABOVE)


def _label_count(charted: dict[str, Row], rows: list[Row]) -> None:
    """A line for each recipe that is charted, through all its label counts."""
    series: dict[str, dict[int, Row]] = {_recipe(row, rows): {} for row in charted.values()}
    for row in rows:
        series.get(_recipe(row, rows), {}).setdefault(row["labelled"], row)
    traces = []
    for (name, points), colour in zip(series.items(), style.SERIES, strict=False):
        spread = {"array": [100 * (row["dice_spread"] or 0) for row in points.values()], "thickness": 1, "width": 3}
        dice = [100 * row["dice"] for row in points.values()]
        traces.append(charts.line(name, list(points), dice, colour, error_y=spread, **{"marker.size": 9}))
    counts = sorted({row["labelled"] for row in rows})
    axis = {"type": "log", "tickvals": counts}
    title = f"{rows[0]['split'].capitalize().replace('_', '-')} {dice_name(rows[0]['partial'])} (%)"
    charts.show(
        "label count", traces, "Labelled patients", title, 380, xaxis=axis, showlegend=True, legend=charts.LEGEND_ABOVE
    )
    more = " Train with more or fewer labelled patients to draw a curve." if len(counts) == 1 else ""
    parts.note(f"Bars are the standard deviation over seeds.{more}")


def _classes(shown: list[Row]) -> None:
    lines = reports.class_cells(shown)
    parts.table("Classes", lines, text=range(len(lines[0]) - 2 * len(shown[0]["classes"])))


def _cases(charted: dict[str, Row]) -> None:
    traces = []
    for (name, row), colour in zip(charted.items(), style.SERIES, strict=False):
        dice = overview.row_case_dice(row)
        box = {"type": "box", "name": charts.text(name), "x": [100 * value for value in dice.values()]}
        box |= {"text": list(map(charts.text, dice)), "hovertemplate": "%{text}: %{x:.1f}<extra></extra>"}
        look = {"boxpoints": "all", "jitter": 0.5, "pointpos": 0, "hoveron": "points", "line": {"width": 1.2}}
        traces.append(box | look | {"marker": {"color": colour, "size": 5}})
    height = min(110 + 60 * len(traces), 400)
    title = f"{reports.dice_heading(list(charted.values()))} of each case (%)"
    charts.show("cases", traces, title, "", height, yaxis=charts.RANKED, showlegend=False)
    parts.note("A point for each case, averaged over classes and seeds; point at one for its name.")


def _settings(names: list[str], firsts: list[Record]) -> None:
    if differing := overview.differing_settings(firsts):
        lines = [[key, *map(parts.setting, values)] for key, values in differing.items()]
        parts.table("Settings that differ", [["Setting", *names], *lines], text=range(len(names) + 1))
    else:
        parts.note("No setting differs between these rows.")


def run_list(records: Sequence[Record]) -> None:
    lines = [
        {
            "Run": record["name"],
            "Labelled": record["labelled"],
            "State": _STATES.get(record["status"], record["status"]),
            "Started": datetime.fromtimestamp(record["started"], UTC).astimezone().strftime("%Y-%m-%d %H:%M"),
            "MLflow": parts.mlflow_url(record),
            "Go on with": overview.resume_command(record) or "",
            "Remarks": record["error"] or record["tags"].get("warnings", ""),
            "Id": record["id"],
        }
        for record in records
    ]
    link = st.column_config.LinkColumn(display_text="Open")
    st.dataframe(lines, column_config={"MLflow": link}, hide_index=True)
