"""Serves /metrics, /healthz and /readyz: no pictures, so no login."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from monitor.config import Listen
from prodisc.errors import InputError

REQUEST_TIMEOUT_SECONDS = 10
_POLL_SECONDS = 0.1


def listening(address: Listen, key: str) -> tuple[socket.socket, str]:
    """A listening socket and its URL. `key` names the address in the camera file."""
    family = socket.AF_INET6 if address.is_ipv6 else socket.AF_INET
    try:
        listener = socket.create_server((address.host, address.port), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise InputError(
            f"cannot listen on {address}: {cause}; "
            f"set `{key}` in the camera file to a free address of this machine"
        ) from None
    return listener, f"http://{Listen(address.host, listener.getsockname()[1])}"


class Endpoints(ThreadingTCPServer):
    daemon_threads = True

    def __init__(
        self, listen: Listen, registry: CollectorRegistry, is_scoring: Callable[[], bool]
    ) -> None:
        self.registry, self.is_scoring = registry, is_scoring
        super().__init__((listen.host, listen.port), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket, self.url = listening(listen, "listen")
        threading.Thread(target=self.serve_forever, args=[_POLL_SECONDS], daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Endpoints
    timeout = REQUEST_TIMEOUT_SECONDS

    def do_GET(self) -> None:
        match self.path.partition("?")[0]:
            case "/metrics":
                encode, content_type = choose_encoder(self.headers.get("Accept", ""))
                self._answer(HTTPStatus.OK, encode(self.server.registry), content_type)
            case "/healthz":
                self._answer(HTTPStatus.OK, b"alive\n")
            case "/readyz" if self.server.is_scoring():
                self._answer(HTTPStatus.OK, b"scoring\n")
            case "/readyz":
                self._answer(HTTPStatus.SERVICE_UNAVAILABLE, b"no camera is being scored\n")
            case _:
                self._answer(HTTPStatus.NOT_FOUND, b"try /metrics, /healthz or /readyz\n")

    do_HEAD = do_GET

    def _answer(self, status: HTTPStatus, body: bytes, content_type: str = "text/plain") -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def handle(self) -> None:
        with suppress(ConnectionError):  # A scraper that gives up is no fault of ours.
            super().handle()

    def log_message(self, *_: Any) -> None:
        """Scrapes would drown the log."""
