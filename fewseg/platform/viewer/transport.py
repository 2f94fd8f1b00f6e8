"""HTTP: who may ask, each request as a plain call in a thread, and each fault as an answer."""

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, UploadFile
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from fewseg.console import say
from fewseg.errors import FewsegError
from fewseg.platform.environment import redacted
from fewseg.platform.faults import explained
from fewseg.platform.ui import uploads
from fewseg.platform.ui.servers import LOOPBACK
from fewseg.platform.viewer.contents import NotFound
from fewseg.platform.viewer.rounds import Busy

_STATUSES = {
    NotFound: HTTPStatus.NOT_FOUND,
    Busy: HTTPStatus.TOO_MANY_REQUESTS,
    OSError: HTTPStatus.INTERNAL_SERVER_ERROR,
}


@dataclass
class Sent:
    """An uploaded file."""

    name: str
    content: bytes

    def getvalue(self) -> bytes:
        return self.content


@dataclass(frozen=True)
class Call:
    values: Mapping[str, str]
    """Of the path and the query."""
    text: str
    """The JSON of its parameters: its body or, in a form, the field `params`."""
    files: Mapping[str, list[Sent]]

    def value(self, key: str) -> str:
        if not self.values.get(key):
            raise FewsegError(f"The request names no {key}. Add ?{key}=NAME.")
        return self.values[key]

    def file(self, key: str) -> Sent:
        if len(self.files.get(key, ())) != 1:
            raise FewsegError(f"Send one file, in the form's field {key!r}.")
        return self.files[key][0]

    @property
    def params(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self.text or "{}") or {})
        except (ValueError, TypeError):
            raise FewsegError("The request's parameters must be a JSON object.") from None


Handler = Callable[[Call], Response | Mapping[str, Any]]


async def _call(request: Request) -> Call:
    values, files = {**request.query_params, **request.path_params}, dict[str, list[Sent]]()
    if "form" not in request.headers.get("content-type", ""):
        return Call(values, (await request.body()).decode(errors="replace"), files)
    async with request.form() as form:
        for key, part in form.multi_items():
            if isinstance(part, UploadFile):
                files.setdefault(key, []).append(Sent(part.filename or "", await part.read()))
        text = form.get("params", "")
    return Call(values, text if isinstance(text, str) else "", files)


def _endpoint(handler: Handler) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        call = await _call(request)
        try:
            answer = await run_in_threadpool(handler, call)
        except (FewsegError, OSError) as error:
            message = redacted(explained(error))
            say(message, "red")
            statuses = (status for kind, status in _STATUSES.items() if isinstance(error, kind))
            # Plain text, as the extension shows the body as it is.
            return PlainTextResponse(message.encode(errors="replace"), next(statuses, HTTPStatus.UNPROCESSABLE_ENTITY))
        return answer if isinstance(answer, Response) else JSONResponse(answer)

    return endpoint


@dataclass
class NoPages:
    """Middleware that refuses whatever a web page has the browser ask. This server has no page of its own."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        own = f"http://{headers.get('host')}"
        # A browser sends no origin for a picture or a link, but says whether a page asked.
        if headers.get("origin", own) == own and headers.get("sec-fetch-site", "none") in ("none", "same-origin"):
            await self.app(scope, receive, send)
        else:
            await PlainTextResponse("Requests from web pages are refused.", HTTPStatus.FORBIDDEN)(scope, receive, send)


def application(routes: Sequence[tuple[str, str, Handler]]) -> Starlette:
    """From the method, the path and the handler of each request."""
    return Starlette(
        routes=[Route(path, _endpoint(handler), methods=[method]) for method, path, handler in routes],
        middleware=[Middleware(TrustedHostMiddleware, [LOOPBACK, "localhost"]), Middleware(NoPages)],
        max_body_size=uploads.MAX_MB * 2**20,
    )
