from typing import Annotated

import typer

from fewseg.cli import _options as options
from fewseg.cli._app import Json, app, emit
from fewseg.cli.train import closing_view


@app.command()
def resume(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A stopped training's name, or the start of its id.")],
    workers: options.Workers = None,
    address: options.Address = None,
    detach: options.Detach = False,
    as_json: Json = False,
) -> None:
    """Go on with a training from its last checkpoint."""
    from fewseg.platform.commands import training

    with options.interruptible():
        result = training.resume(run, workers=workers, address=address, detach=detach)
    emit(result, as_json, *closing_view(result))
