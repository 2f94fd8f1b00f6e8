from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import RenderableType

from fewseg.cli._app import Json, app, emit
from fewseg.console import printable, table

if TYPE_CHECKING:
    from fewseg.platform.commands.runs import RunDetails, RunSummary

runs_app = typer.Typer(no_args_is_help=True, help="List, show and delete runs.")
app.add_typer(runs_app, name="runs")

_RUN = "A run's name, or the start of its id."


@runs_app.command("list")
def list_runs(
    children: Annotated[bool, typer.Option("--all", help="Also list runs that are part of another.")] = False,
    as_json: Json = False,
) -> None:
    """List the runs, newest first."""
    from fewseg.platform.commands import runs

    result = runs.list(children=children)
    if not result["runs"]:
        return emit(result, as_json, "There are no runs yet. `fewseg train` makes one.")
    hidden = not children and any(run["children"] for run in result["runs"])
    return emit(result, as_json, _table(result["runs"]), *["--all also lists the runs within these."] * hidden)


@runs_app.command()
def show(run: Annotated[str, typer.Argument(metavar="RUN", help=_RUN)], as_json: Json = False) -> None:
    """Show a run's state, scores and model. --json adds every setting."""
    from fewseg.platform.commands import runs

    result = runs.show(run)
    emit(result, as_json, *_details(result))


@runs_app.command()
def delete(
    run: Annotated[list[str], typer.Argument(metavar="RUN...", help=_RUN)],
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    unregister: Annotated[bool, typer.Option("--unregister", help="Also delete their registered versions.")] = False,
    as_json: Json = False,
) -> None:
    """Delete runs for good, with their children, models and other files."""
    from fewseg.platform.commands import runs

    result = runs.delete(run, yes=yes, unregister=unregister)
    lines = [f"Deleted {name}" for name in (*result["deleted"], *result["unregistered"])]
    emit(result, as_json, *(lines or ["Nothing was deleted."]), *(result["notes"] if yes else ()))
    raise typer.Exit(0 if lines else 1)


def _when(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M}"


def _dice(run: Mapping[str, Any], split: str) -> str | None:
    if (score := run[f"{split}_dice"]) is not None:
        return f"{score:.3f}"
    return f"({run['marked_dice'][split]:.3f})" if split in run["marked_dice"] else None


def _table(runs: Sequence["RunSummary"]) -> RenderableType:
    rows = []
    for run in runs:
        kind = run["kind"] + f" ({run['children']})" * bool(run["children"])
        folded = _dice(run, "cross_validation")
        validation = f"{folded}*" if folded else _dice(run, "validation")
        about = run["run_id"][:8], printable(run["name"] or ""), kind, run["status"], _when(run["started"])
        rows.append((*about, validation, _dice(run, "test")))
    view = table(("Run", "Name", "Kind", "Status", "Started", "Val.\nDice", "Test\nDice"), rows)
    keys = {"*": "* cross-validated", "(": "(in brackets) on the marked voxels of partial labels, not a scan's Dice"}
    shown = "".join(cell or "" for row in rows for cell in row[-2:])
    view.caption = "; ".join(key for mark, key in keys.items() if mark in shown) or None
    view.collapse_padding, view.pad_edge = True, False
    for column in view.columns:  # a name that was cut short could not be typed
        column.no_wrap, column.overflow = column.header != "Name", "fold"
    return view


def _details(run: "RunDetails") -> Iterator[RenderableType]:
    from fewseg.imaging.metrics.evaluation import scores_view
    from fewseg.platform.results import can_resume

    facts = {
        "Run": run["run_id"],
        "Name": run["name"],
        "Kind": run["kind"],
        "Status": run["status"],
        "Error": run["error"],
        "Part of": run["parent"],
        "Started": _when(run["started"]),
        "Ended": run["ended"] and _when(run["ended"]),
        "Data": run["settings"].get("source") or run["data"],
        "Labelled": run["labelled"],
        "Method": run["method"],
        "Network": run["settings"].get("network.name"),
        "Preset": run["settings"].get("preset"),
        "Steps": run["steps"],
        "Seed": run["settings"].get("seed"),
        "Files": run["folder"],
        "Model": run["model"],
        "In MLflow": run["logged_model"],
        "Registered": ", ".join(run["registered"]) or None,
    }
    yield from (f"{key + ':':12}{printable(str(value))}" for key, value in facts.items() if value is not None)
    parts = {"Validation": run["validation"], "Cross-validation": run["cross_validation"], "Test": run["test"]}
    for title, scores in parts.items():
        if scores:
            yield from ("", *scores_view(scores, title))
    yield from (f"Warning: {warning}" for warning in run["warnings"])
    if run["runs"]:
        yield _table(run["runs"])
    if can_resume(run):
        yield f"Go on with: fewseg resume {run['run_id']}"
