from typing import Annotated

import typer

from fewseg.cli._app import Json, app, emit


@app.command()
def register(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A finished training's name, or the start of its id.")],
    name: Annotated[str, typer.Argument(metavar="NAME", help="The model's name in the registry.")],
    alias: Annotated[str | None, typer.Option(help="Point this alias, such as champion, at the new version.")] = None,
    as_json: Json = False,
) -> None:
    """Add a run's model to the MLflow registry, as a new version of NAME."""
    from fewseg.platform.registry import models

    result = models.register(run, name, alias=alias)
    emit(result, as_json, f"Registered version {result['version']} of {name}. Use it as {result['model']}")
