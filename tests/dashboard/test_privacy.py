"""The guards around the dashboard, with no server and no socket."""

import asyncio

import pytest

from fewseg.dashboard import privacy


@pytest.mark.parametrize(
    ("origin", "answer"),
    [
        ("http://127.0.0.1:8501", "websocket.accept"),
        ("http://localhost:9000", "websocket.accept"),  # a forwarded port
        ("http://workstation:8501", "websocket.accept"),
        (None, "websocket.accept"),  # not a browser
        ("https://elsewhere.invalid", "websocket.close"),
        ("null", "websocket.close"),
    ],
)
def test_only_our_own_pages_reach_streamlit(origin, answer):
    sent = []

    async def send(message):
        sent.append(message["type"])

    async def streamlit(scope, receive, send):
        await send({"type": "websocket.accept"})

    scope = {"type": "websocket", "headers": [(b"origin", origin.encode())] if origin else []}
    guarded = privacy.OriginCheck(streamlit, privacy.host_names("Workstation"))
    asyncio.run(guarded(scope, None, send))
    assert sent == [answer]
