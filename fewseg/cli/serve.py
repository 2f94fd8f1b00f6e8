import sys
from typing import Annotated

import typer

from fewseg.cli import _options as options
from fewseg.cli._app import Json, app, emit


@app.command()
def serve(
    data: Annotated[str, typer.Argument(metavar="DATA", help="A folder of scans. Submitted labels go into it.")],
    model: Annotated[str | None, typer.Option(help="The model to begin with. By default the last round's.")] = None,
    port: Annotated[int | None, typer.Option(help="By default 8000, or any free one.")] = None,
    classes: Annotated[
        str | None, typer.Option(metavar="A,B", help="The classes' names. By default the data set's or the labels'.")
    ] = None,
    method: options.Method = None,
    network: options.Network = None,
    preset: Annotated[str | None, typer.Option(help="quick (the default here), default or paper.")] = None,
    steps: options.Steps = None,
    minutes: options.Minutes = None,
    seed: options.Seed = None,
    workers: options.Workers = None,
    config: options.Config = None,
    assignments: options.Set = None,
    address: options.Address = None,
    as_json: Json = False,
) -> None:
    """Label, train and correct in 3D Slicer, through its MONAI Label extension, until Ctrl-C."""
    from fewseg.platform.viewer import server
    from fewseg.settings import parse_assignments

    def announce(served: server.Served) -> None:
        emit(served, as_json, f"Give {served['address']} to 3D Slicer's MONAI Label module. Press Ctrl-C to stop.")
        sys.stdout.flush()

    server.serve(
        data,
        model=model,
        port=port,
        classes=classes.split(",") if classes else (),
        method=method,
        network=network,
        preset=preset,
        steps=steps,
        minutes=minutes,
        seed=seed,
        workers=workers,
        config=config,
        settings=parse_assignments(assignments or ()),
        address=address,
        on_ready=announce,
    )
