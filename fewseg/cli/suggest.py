from typing import Annotated

import typer

from fewseg.cli import _options as options
from fewseg.cli._app import Json, app, emit
from fewseg.console import table


@app.command()
def suggest(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A model's folder, a run's name or id, or a URI.")],
    data: options.Data,
    count: Annotated[int, typer.Option(metavar="N", min=1, help="How many scans to name.")],
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="A new folder for the drafts; by default under FEWSEG_HOME.")
    ] = None,
    labelled: options.Labelled = None,
    as_json: Json = False,
) -> None:
    """Name the unlabelled scans most worth labelling next, and write drafts of their labels to correct."""
    from fewseg.platform.commands import suggestion

    result = suggestion.suggest(model, data, count, out=out, labelled=labelled)
    rows = [(row["name"], f"{row['uncertainty']:.3f}", f"{row['novelty']:.2f}") for row in result["cases"]]
    title = f"The first {len(rows)} of {result['candidates']} unlabelled scans"
    advice = f"Model-labelled drafts are in {result['out']}. Correct each before you add it to your labels."
    emit(result, as_json, table(["Scan", "Uncertainty", "Novelty"], rows, title), advice)
