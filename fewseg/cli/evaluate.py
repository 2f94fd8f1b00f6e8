from pathlib import Path
from typing import Annotated

import typer

from fewseg.cli._app import Json, app, emit


@app.command()
def evaluate(
    predictions: Annotated[Path, typer.Argument(help="A label map, or a folder of them.")],
    truth: Annotated[Path, typer.Argument(help="A label map, a folder of them, or a data set.")],
    out: Annotated[str | None, typer.Option(metavar="DIR", help="Write a report, and each case's scores.")] = None,
    against: Annotated[Path | None, typer.Option(help="Other predictions, to compare with in a paired test.")] = None,
    tolerance: Annotated[float | None, typer.Option(metavar="MM", help="Of surface Dice; by default 2.")] = None,
    voxels: Annotated[bool, typer.Option("--voxels", help="Give distances in voxels, as SSL4MIS does.")] = False,
    partial: Annotated[bool, typer.Option("--partial", help="Allow cases that have no prediction.")] = False,
    classes: Annotated[str | None, typer.Option(help="Pick or merge classes, as data.classes does.")] = None,
    not_labelled: Annotated[int | None, typer.Option(help="A value of the truth to leave out.")] = None,
    sparse: Annotated[bool | None, typer.Option(help="Whether to leave out the truth's empty slices.")] = None,
    undrawn: Annotated[str | None, typer.Option(help="Classes not drawn where the truth lacks them, or [].")] = None,
    as_json: Json = False,
) -> None:
    """Score predictions against the truth, for each class and case."""
    from fewseg.imaging.metrics import evaluation
    from fewseg.settings import parse_assignments

    choice = parse_assignments(
        f"{key}={text}" if text.lstrip().startswith(("[", "{")) else f"{key}=[{text}]"
        for key, text in {"classes": classes, "undrawn": undrawn}.items()
        if text
    )
    scores = evaluation.evaluate(
        predictions,
        truth,
        voxels=voxels,
        partial=partial,
        not_labelled=not_labelled,
        sparse=sparse,
        out=out,
        against=against,
        tolerance=tolerance,
        **choice,
    )
    if "report" not in scores:
        return emit(scores, as_json, *evaluation.scores_view(scores))
    from fewseg.imaging.metrics.report.tables import terminal_view

    return emit(scores, as_json, *terminal_view(scores["report"]))
