"""What keeps the dashboard's scans on this machine, and an upload no longer than its visit.

`take_over` and `expiring_sessions` are the dashboard's only uses of Streamlit's private interfaces.
"""

import asyncio
import gc
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import streamlit as st
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose
from streamlit import runtime
from streamlit.runtime.scriptrunner import get_script_run_ctx
from streamlit.typing import UploadedFile

from fewseg.platform.ui.servers import CONTENT_POLICY, LOOPBACK

_CHECK_SECONDS = 10


def host_names(host: str) -> list[str]:
    """The names under which a dashboard that listens on `host` answers."""
    return list(dict.fromkeys([LOOPBACK, "localhost", host]))


def config(host: str) -> dict[str, Any]:
    """Streamlit's options. They override a user's own `config.toml`."""
    return {
        "browser.gatherUsageStats": False,
        "browser.serverAddress": host,  # or, on 0.0.0.0, its greeting would look up the machine's public address
        "global.developmentMode": False,
        "server.address": host,
        "server.allowedHosts": host_names(host),
        "server.disconnectedSessionTTL": 120,
        "server.enableCORS": True,
        "server.enableXsrfProtection": True,
        "server.headless": True,
    }


@dataclass
class ContentPolicy:
    """Middleware that sends the content security policy with every response."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).append("Content-Security-Policy", CONTENT_POLICY)
            await send(message)

        await self.app(scope, receive, send_with_policy)


@dataclass
class OriginCheck:
    """Middleware that refuses a WebSocket opened by a page of another host.

    Streamlit would refuse it too, but only after asking a web service for the machine's public address.
    """

    app: ASGIApp
    hosts: Collection[str]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        origin = Headers(scope=scope).get("origin") if scope["type"] == "websocket" else None
        foreign = origin is not None and urlsplit(origin).hostname not in {host.lower() for host in self.hosts}
        await (WebSocketClose(code=1008) if foreign else self.app)(scope, receive, send)


def take_over(files: Iterable[UploadedFile]) -> None:
    """Have Streamlit let go of uploads, so that their memory is freed as soon as the visitor clears them."""
    run: Any = get_script_run_ctx()
    for file in files:
        run.uploaded_file_mgr.remove_file(run.session_id, file.file_id)


@asynccontextmanager
async def expiring_sessions(_: st.App) -> AsyncIterator[None]:
    """Empty the sessions that have expired. Streamlit would keep them, with their uploads, until another visit.

    No public interface reaches a session once its browser has gone.
    """
    # Looked up at once, so that a Streamlit without it stops the server instead of keeping uploads in silence.
    list_sessions = runtime.get_instance()._session_mgr.list_sessions

    async def watch() -> None:
        alive: set[Any] = set()
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            before, alive = alive, {info.session for info in list_sessions()}
            for session in before - alive:
                session.shutdown()
                session.session_state.clear()
            if before - alive:
                gc.collect()

    task = asyncio.create_task(watch())
    yield
    task.cancel()
