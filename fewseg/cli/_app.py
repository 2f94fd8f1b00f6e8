"""The Typer application, and how every command prints its result."""

import json
from typing import Annotated, Any

import typer
from rich.console import RenderableType

from fewseg import __version__
from fewseg.console import PlainConsole

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]


def emit(result: Any, as_json: bool, *view: RenderableType) -> None:
    """Print `result` as JSON or, for people, its `view`."""
    if as_json:
        print(json.dumps(result, default=str, allow_nan=False))
        return
    out = PlainConsole()
    for part in view:
        out.print(part, soft_wrap=isinstance(part, str))


def _version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _root(version: Annotated[bool, typer.Option("--version", callback=_version, is_eager=True)] = False) -> None:
    """Medical image segmentation from few labels, or none."""
