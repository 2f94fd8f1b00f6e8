from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import RenderableType

from fewseg.cli import _options as options
from fewseg.cli._app import Json, app, emit
from fewseg.console import table, warn

if TYPE_CHECKING:
    from fewseg.trainers.suggestion.results import Suggestion, Suggestions

_TOWARDS = {"sagittal": "R", "coronal": "A", "axial": "S"}


@app.command()
def suggest(
    places: Annotated[
        list[str],
        typer.Argument(
            metavar="[MODEL] DATA",
            help="A model's folder, a run's name or id, or a URI, if any; then a data set or a folder of scans.",
        ),
    ],
    count: Annotated[int, typer.Option(metavar="N", min=1, help="How many scans to name.")],
    slices: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="How many slices to name in each; by default 3 to 10.")
    ] = None,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="A new folder for a model's drafts; by default under FEWSEG_HOME.")
    ] = None,
    labelled: options.Labelled = None,
    config: options.Config = None,
    assignments: options.Set = None,
    as_json: Json = False,
) -> None:
    """Name the scans and slices most worth labelling next. With a model, also write drafts to correct."""
    from fewseg.platform.commands import suggestion
    from fewseg.settings import parse_assignments

    if len(places) > 2:
        raise typer.BadParameter(f"{len(places)} were given. Give one data set, after a model if you have one.")
    model, settings = places[0] if places[1:] else None, parse_assignments(assignments or ())
    result = suggestion.suggest(
        model, places[-1], count, out=out, labelled=labelled, slices=slices, config=config, settings=settings
    )
    for intruder in result["intruders"]:
        warn(f"{intruder['name']} is not suggested. {intruder['cause']}")
    emit(result, as_json, *_view(result))


def _cells(row: "Suggestion") -> dict[str, str]:
    cells = {"Scan": row["name"]}
    if "uncertainty" in row:
        cells |= {"Uncertainty": f"{row['uncertainty']:.3f}", "Novelty": f"{row['novelty']:.2f}"}
    if row["slices"]:
        numbers = " ".join(str(index + 1) for index in row["slices"])
        cells["Slices, from 1"] = f"{row['plane'] or 'axis'} {row['axis']}: {numbers}"
    if row["plane"]:
        cells["Positions, mm"] = f"{_TOWARDS[row['plane']]}: {' '.join(f'{mm:.1f}' for mm in row['positions'])}"
    return cells


def _view(result: "Suggestions") -> Iterator[RenderableType]:
    rows = list(map(_cells, result["cases"]))
    columns = list(dict.fromkeys(column for row in rows for column in row))
    yield f"The first {len(rows)} of {result['candidates']} unlabelled scans:"
    yield table(columns, [[row.get(column) for column in columns] for row in rows])
    if any(row["plane"] for row in result["cases"]):
        yield "In ITK-SNAP, go by a slice's number; in 3D Slicer, by its position."
    if "out" in result:
        yield f"Model-labelled drafts are in {result['out']}. Correct each before you add it to your labels."
