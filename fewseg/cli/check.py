from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import RenderableType
from rich.text import Text

from fewseg.cli import _options as options
from fewseg.cli._app import Json, app, emit
from fewseg.console import say, table

if TYPE_CHECKING:
    from fewseg.trainers.data_check import DataReport, Spread


@app.command()
def check(
    data: options.Data,
    labelled: options.Labelled = None,
    preset: options.Preset = None,
    config: options.Config = None,
    assignments: options.Set = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Where to put the contact sheet.")] = None,
    as_json: Json = False,
) -> None:
    """Report a data set's cases, classes, split and plan, and list every problem."""
    from fewseg.platform.commands import checking
    from fewseg.settings import parse_assignments

    settings = parse_assignments(assignments or ())
    report = checking.check(data, labelled=labelled, preset=preset, config=config, settings=settings, out=out)
    emit(report, as_json, *_view(report))
    if report["problems"]:
        listed = "".join(f"\n- {problem}" for problem in report["problems"])
        say(f"Error: mend this before training:{listed}", "red")
        raise typer.Exit(2)


def _view(report: "DataReport") -> list[RenderableType]:
    from fewseg.imaging.geometry import times
    from fewseg.imaging.naming import some

    def spread(sizes: "Spread | None") -> str:
        if not sizes:
            return "unknown"
        span = f" ({times(sizes['min'])} to {times(sizes['max'])})"
        return times(sizes["median"]) + (span if sizes["min"] != sizes["max"] else "")

    named = zip(report["classes"][1:], report["class_names"][1:], strict=True)
    kinds = Counter(
        one["marking"] + " but for undrawn classes" * bool(one["undrawn"]) for one in report["labels"].values()
    )
    facts = {
        "layout": report["layout"],
        "cases": f"{report['labelled']} with a label, {report['unlabelled']} without",
        "labels": ", ".join(f"{count} {kind}" for kind, count in kinds.items()),
        "classes": ", ".join(f"{value}{'' if name == f'class {value}' else f' {name}'}" for value, name in named),
        "channels": report["channels"],
        "size (z, y, x)": spread(report["sizes"]),
        "spacing (mm)": spread(report["spacings"]),
        "intensities": " to ".join(f"{value:.6g}" for value in report["intensities"] or ()),
    }
    split = [(part, report["patients"][part], len(names), some(names, 1)) for part, names in report["split"].items()]
    return [
        table(["Data", Path(report["data"]).name], facts.items()),
        table(["Split", "Patients", "Cases", ""], split),
        *([table(["Plan", ""], report["plan"].items())] if report["plan"] else []),
        *([report["basis"]] if report["basis"] else []),
        *(f"Note: {note}" for note in report["notes"]),
        *([f"Contact sheet: {report['sheet']}"] if report["sheet"] else []),
        *([] if report["problems"] else [Text("No problems found.", "green")]),
    ]
