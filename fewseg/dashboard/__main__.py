"""The dashboard's server, as `fewseg ui` starts it: `python -m fewseg.dashboard HOST PORT MLFLOW_URL`."""

import asyncio
import gc
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from importlib import import_module

import streamlit as st
from starlette.datastructures import MutableHeaders
from starlette.middleware import Middleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from streamlit import net_util, runtime
from streamlit.runtime.app_session import AppSession

from fewseg.dashboard import app, parts, style, viewer
from fewseg.errors import FewsegError
from fewseg.platform.tracking import store
from fewseg.platform.ui import servers, uploads

CONFIG = {
    "browser.gatherUsageStats": False,
    "client.disableDataExport": True,  # Streamlit's own CSV would leave a name that is a formula as it is
    "client.showErrorDetails": "none",
    "client.showErrorLinks": False,
    "client.toolbarMode": "minimal",
    "global.developmentMode": False,
    "server.baseUrlPath": "",
    "server.disconnectedSessionTTL": 120,
    "server.enableCORS": True,
    "server.enableXsrfProtection": True,
    "server.fileWatcherType": "none",
    "server.headless": True,
    "server.maxUploadSize": uploads.MAX_MB,
}


def confined(inner: ASGIApp, scope: Scope, receive: Receive, send: Send) -> object:
    async def sending(message: Message) -> None:
        if message["type"] == "http.response.start":
            MutableHeaders(scope=message).append("Content-Security-Policy", servers.CONTENT_POLICY)
        await send(message)

    return inner(scope, receive, sending)


@asynccontextmanager
async def forgetting(_: st.App) -> AsyncIterator[None]:
    """Empty the sessions that have expired. Streamlit would keep them, with their uploads, until another visit."""

    async def sweep() -> None:
        alive: set[AppSession] = set()
        while True:
            await asyncio.sleep(10)
            before, alive = alive, {info.session for info in runtime.get_instance()._session_mgr.list_sessions()}
            for session in before - alive:
                session.shutdown()
                session.session_state.clear()
            if before - alive:
                gc.collect()

    task = asyncio.create_task(sweep())
    yield
    task.cancel()


def serve(host: str, port: int, mlflow: str) -> None:
    servers.exit_with_parent()
    parts.MLFLOW = mlflow
    # Streamlit would ask a web service for this machine's address on meeting an unknown origin. It has no switch.
    net_util.get_external_ip = net_util.get_internal_ip = lambda: None  # type: ignore[assignment]
    names = list(dict.fromkeys([servers.LOOPBACK, "localhost", host]))
    where = {"server.address": host, "server.port": port, "server.allowedHosts": names}
    policy = Middleware(lambda inner: partial(confined, inner))  # type: ignore[arg-type]
    for name in ("pandas", "scipy.special"):  # or the first visitor would wait for them
        import_module(name)
    if store.is_embedded():
        with suppress(FewsegError):  # the pages will say what is wrong
            parts.LISTING.current()
    gc.freeze()  # Streamlit collects after every click, and need not go through the libraries each time
    served = st.App(app.main, routes=[viewer.ROUTE], middleware=[policy], lifespan=forgetting)
    served.run(config=CONFIG | style.THEME | where)


if __name__ == "__main__":
    serve(sys.argv[1], int(sys.argv[2]), sys.argv[3])
