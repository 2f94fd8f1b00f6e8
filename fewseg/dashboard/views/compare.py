"""Compare: the leaderboard of one data set, and what lies behind its rows."""

from collections.abc import Sequence
from datetime import timedelta
from functools import partial

import streamlit as st
from markupsafe import Markup

from fewseg.dashboard import charts, controls, parts, runs, style
from fewseg.dashboard.views import details
from fewseg.platform.results import Record
from fewseg.platform.tracking import folds, leaderboard, reports
from fewseg.platform.tracking.leaderboard import Row
from fewseg.platform.ui import overview

ROWS_A_PAGE = 12
_KINDS = "train", folds.KIND


def page() -> None:
    kinds = {kind: runs.of_kind(kind) for kind in _KINDS}
    _draw(sorted((record for records in kinds.values() for record in records), key=lambda record: -record["started"]))
    for kind, records in kinds.items():
        runs.watch(kind, runs.states(records))


def _draw(every: list[Record]) -> None:
    wholes = [record for record in every if record["cohort"] and not folds.fold_of(record)]
    running = [record["id"] for record in every if record["status"] == "RUNNING" and record["kind"] == "train"]
    if not (wholes or running):
        return parts.nothing_yet(
            "No trainings yet",
            "Run one of these, and its results will appear here as it trains.",
            "fewseg demo",
            "fewseg compare DATA --methods supervised,pict",
        )
    with st.sidebar:
        records = _pick_runs(runs.pick_data(wholes)) if wholes else []
        table = runs.ranking(records)
        rows = _pick_rows(table, records[0]["cohort"]) if table else []
    if running:
        _running(running)
    if rows:
        by_id = {record["id"]: record for record in every}
        shown = _leaderboard(rows, records)
        _stopped(records)
        return details.show(shown, rows, records, by_id)
    if table:
        parts.heading("No row passes the filters", "Widen “Methods” or “Labelled patients”, on the left.")
    else:
        parts.heading("Nothing to rank yet", "No finished training is among the runs chosen.")
    _stopped(records)
    return details.run_list(records)


def _stopped(records: list[Record]) -> None:
    if stopped := overview.stopped(records):
        more = f" So can {len(stopped) - 1} more, in the list of runs." * (len(stopped) > 1)
        hint = '<p class="note">{} was cut short, and can go on with <code>{}</code>.{}</p>'
        parts.html(hint, stopped[0]["name"], overview.resume_command(stopped[0]), more)


@st.cache_resource(max_entries=32, ttl=600, show_spinner=False)
def _with_details(rows: Sequence[Row], _records: Sequence[Record]) -> tuple[list[Row], list[str]]:
    return overview.with_details(rows, _records)


def _pick_runs(records: list[Record]) -> list[Record]:
    trained = [record for record in records if "trial" not in record["tags"]]
    if trained and len(trained) < len(records) and not controls.toggle("Include the trials of searches"):
        records = trained
    names = {record["id"]: runs.title(record) + ", folds" * (record["kind"] == folds.KIND) for record in records}
    chosen = controls.several("Runs", names, placeholder="All", scope=records[0]["cohort"], stored=True)
    return [record for record in records if not chosen or record["id"] in chosen]


def _pick_rows(table: list[Row], cohort: str) -> list[Row]:
    """Filtered after ranking, so that a row keeps its gain when its baseline is hidden."""
    boards = overview.boards(table)
    board = next(iter(boards))
    if len(boards) > 1:
        board = controls.select("Scored on", list(boards), partial(st.radio, horizontal=True), scope=cohort)
    rows = boards[board]
    pick = partial(controls.several, placeholder="All", scope=cohort)
    methods = pick("Methods", sorted({row["method"] for row in rows}))
    counts = pick("Labelled patients", sorted({row["labelled"] for row in rows}))
    return [r for r in rows if (not methods or r["method"] in methods) and (not counts or r["labelled"] in counts)]


def _leaderboard(rows: list[Row], records: list[Record]) -> list[Row]:
    """Draw one page of `rows`, and return it in full."""
    places = controls.page_of(f"Rows, of {len(rows)}", len(rows), ROWS_A_PAGE, st.sidebar.selectbox, scope=len(rows))
    wanted = [rows[place] for place in places]
    shown, faults = _with_details(wanted, records)

    def whole() -> list[Row]:
        return overview.with_details(rows, records)[0]

    with st.container(horizontal=True, vertical_alignment="center"):
        parts.heading(reports.title(shown))
        with st.container(horizontal=True, width="content", wrap=False):
            parts.download("CSV", "leaderboard.csv", lambda: reports.csv(whole()).encode("utf-8-sig"))
            parts.download("Markdown", "leaderboard.md", lambda: reports.markdown(whole()))
            parts.download("LaTeX", "leaderboard.tex", lambda: reports.latex(whole()))
    by_id = {record["id"]: record for record in records}
    links = [
        Markup(" ").join(
            parts.mlflow_link(by_id[run], f"seed\N{NO-BREAK SPACE}{by_id[run]['seed']}") for run in row["runs"]
        )
        for row in shown
    ]
    lines = [[*cells, link] for cells, link in zip(reports.cells(shown), ["In MLflow", *links], strict=True)]
    tops = leaderboard.best(rows)
    best = [number for number, row in enumerate(wanted) if row in tops]
    parts.table("Leaderboard", lines, text=range(lines[0].index(reports.dice_heading(shown))), best=best, height=460)
    passed_over = bool(best) and any(row["labelled_only"] for row in shown)
    parts.note(reports.legend(shown) + " Bold: the best of the rows whose method was really used." * passed_over)
    notes = reports.notes(shown)
    if warnings := list(filter(reports.is_warning, notes)):
        parts.notice("\n".join(warnings))
    for note in notes[len(warnings) :]:
        parts.note(note)
    for fault in faults:
        parts.notice(fault)
    return shown


@st.fragment(run_every=runs.REFRESH_SECONDS)
@parts.explained()
def _running(ids: list[str]) -> None:
    lines: list[list[object]] = [["Run", "Step", "Left", "Validation Dice"]]
    traces = []
    for number, record in enumerate(record for record in runs.of_kind("train") if record["id"] in ids):
        colour = style.SERIES[number % len(style.SERIES)]
        step, left = overview.progress(record)
        bar = Markup('<progress value="{0}" max="{1}"></progress>{0} of {1}').format(step, record["steps"] or "?")
        data = record["data"] or ""
        title = record["name"] if data in record["name"] else f"{data}: {record['name']}"
        name = parts.swatch(colour, parts.mlflow_link(record, title))
        metric = overview.validation_metric(record)
        dice = parts.number(record["metrics"].get(metric), 100)
        dice = dice if metric == "validation/dice" else f"{dice} on marked voxels"
        lines.append([name, bar, "scoring" if left == 0 else left and timedelta(seconds=round(left)), dice])
        traces += details.curves(title, [record["id"]], metric, "step", colour)
    parts.heading("Running now", level=3)
    listed, drawn = st.columns([3, 2])
    with listed:
        parts.table("Running now", lines, height=150)
    with drawn:
        steps, dices = {"rangemode": "tozero"}, {"range": [0, 100]}
        charts.show("running", traces, "", "Dice (%)", 150, showlegend=False, xaxis=steps, yaxis=dices)
