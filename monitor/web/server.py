"""Puts the console's pages together, and serves them from a thread of the hub's process."""

import socket
import threading
from typing import Any, Self, cast
from urllib.parse import urlsplit

import uvicorn
from fastapi import Depends, FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from monitor.hub.api import HubApi
from monitor.web import alerts, cameras, login, pages
from monitor.web.endpoints import listening

MAX_BODY_BYTES = 16 * 1024
MAX_HEAD_BYTES = 64 * 1024
MAX_CONNECTIONS = 256
_STOP_SECONDS = 1
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "media-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",  # Pictures of people must not outlive their age limit in a cache.
}


class Console:
    """Binds its address at once, and serves inside a `with` block."""

    def __init__(self, hub: HubApi) -> None:
        self._server = uvicorn.Server(
            uvicorn.Config(
                _application(hub),
                http=_Connection,
                ws="none",
                lifespan="off",
                log_config=None,
                log_level="error",
                server_header=False,
                backlog=MAX_CONNECTIONS // 2,
                h11_max_incomplete_event_size=MAX_HEAD_BYTES,
                timeout_graceful_shutdown=_STOP_SECONDS,
            )
        )
        listener, self.url = listening(hub.config.console, "console")
        # asyncio sets this only on sockets of its own making. Without it each page waits 40 ms.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._thread = threading.Thread(
            target=self._server.run, args=[[listener]], name="console", daemon=True
        )

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.should_exit = True
        self._thread.join(2 * _STOP_SECONDS)


class _Connection(H11Protocol):
    """Past the limit the oldest is dropped, for uvicorn would keep a silent one for ever, and
    enough of those would lock operators out and use up the hub's file descriptors."""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.made_at = self.loop.time()
        if len(self.connections) > MAX_CONNECTIONS:
            oldest = min(cast(set[_Connection], self.connections), key=lambda each: each.made_at)
            self.connections.discard(oldest)
            oldest.transport.abort()


def _application(hub: HubApi) -> ASGIApp:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.hub, app.state.auth = hub, login.Auth(hub)
    app.mount("/static", StaticFiles(packages=[(__package__, "static")]))
    app.include_router(login.router)
    for module in (cameras, alerts):
        app.include_router(module.router, dependencies=[Depends(login.require_session)])
    for kind in (HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, pages.error_page)
    limited = RequestBodyLimitMiddleware(app, MAX_BODY_BYTES)

    async def application(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        # Some proxies strip the path of `public_url`, and some pass it on.
        prefix = urlsplit(hub.config.public_url or "").path.rstrip("/")
        if scope["path"].startswith(f"{prefix}/"):
            scope["root_path"] = prefix
        await limited(scope, receive, send_with_headers)

    return application
