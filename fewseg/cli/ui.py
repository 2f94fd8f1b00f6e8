import sys
from typing import Annotated

import typer

from fewseg.cli._app import Json, app, emit


@app.command()
def ui(
    port: Annotated[int | None, typer.Option(help="The dashboard's port. By default 8501, or any free one.")] = None,
    host: Annotated[str, typer.Option(help="Where the dashboard listens. It has no login.")] = "127.0.0.1",
    mlflow_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Link to the MLflow UI at this address, and start none.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Start the dashboard and the MLflow UI, until Ctrl-C."""
    from fewseg.platform.ui import servers

    def announce(addresses: servers.Addresses) -> None:
        lines = f"Dashboard: {addresses['dashboard']}", f"MLflow:    {addresses['mlflow']}", "Press Ctrl-C to stop."
        emit(addresses, as_json, *lines)
        sys.stdout.flush()

    servers.ui(port, host=host, mlflow_url=mlflow_url, on_ready=announce)
