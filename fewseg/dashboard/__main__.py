"""The dashboard's server, as `fewseg ui` starts it: `python -m fewseg.dashboard PORT HOST MLFLOW_URL`."""

import sys

import streamlit as st
from starlette.middleware import Middleware

from fewseg.dashboard import app, parts, privacy, style, viewer
from fewseg.platform.ui import servers, uploads

CONFIG = {
    "client.disableDataExport": True,  # Streamlit's own CSV would leave a name that is a formula as it is
    "client.showErrorDetails": "none",
    "client.showErrorLinks": False,
    "client.toolbarMode": "minimal",
    "server.baseUrlPath": "",
    "server.fileWatcherType": "none",
    "server.maxUploadSize": uploads.MAX_MB,
}


def serve(host: str, port: int, mlflow: str) -> None:
    servers.exit_with_parent()
    parts.MLFLOW = mlflow
    middleware = [Middleware(privacy.OriginCheck, privacy.host_names(host)), Middleware(privacy.ContentPolicy)]
    served = st.App(
        app.main, routes=[viewer.ROUTE, app.FIRST_PAGE], middleware=middleware, lifespan=privacy.expiring_sessions
    )
    served.run(config=CONFIG | style.THEME | privacy.config(host) | {"server.port": port})


if __name__ == "__main__":
    serve(sys.argv[2], int(sys.argv[1]), sys.argv[3])
