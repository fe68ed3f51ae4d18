"""A camera's worker without the detector, and stand-ins for what MediaMTX will not do."""

import re
import select
import socket
import socketserver
import ssl
import threading
import time
from base64 import b64decode, b64encode
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler

import numpy as np

from monitor.ingest import streams
from monitor.ingest.file_source import FileSource
from monitor.ingest.network_source import NetworkSource
from monitor.ingest.reconnect_loop import CameraWorker
from monitor.ingest.rtsp_lockout import LockoutGuard
from monitor.messages import Tls
from prodisc.settings import CameraSettings
from tests.service.rig import wait_for


def assert_whole_and_steady(segments):
    assert set(np.diff([segment.start for segment in segments])) == {0.5}
    # The pattern is all strong colours; a frame decoded without its keyframe is mostly grey.
    assert all(np.ptp(segment.picture, axis=2).mean() > 150 for segment in segments)


class Camera:
    def __init__(self, source):
        self.source, self.segments = source, []

    def take(self, cut):
        self.segments.append(cut.segment)
        return False

    @property
    def status(self):
        return self.source.health.status(time.monotonic())

    def wait_for_status(self, status):
        wait_for(lambda: self.status is status, lambda: f"{status}, not {self.status}")

    def next_segments(self, count):
        start = len(self.segments)
        wait_for(lambda: len(self.segments) >= start + count, lambda: f"segments: {self.status}")
        return self.segments[start : start + count]


@contextmanager
def watching(source, logins=None, connect=streams.open_stream, tls=None, **settings):
    streams.configure_readers()
    is_live = isinstance(source, str)
    camera = Camera(
        NetworkSource(source, tls or Tls(), logins or LockoutGuard(), connect)
        if is_live
        else FileSource(source)
    )
    camera.worker = CameraWorker(camera.source, CameraSettings(**settings), camera.take)
    camera.worker.start("camera")
    try:
        yield camera
    finally:
        camera.worker.stop()


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.port = self.server_address[1]
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def handle_error(self, *_):
        """A reader that gives up hangs up."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Gateway(_Server):
    """In front of an RTSP server.

    `answer` gives a request's status and headers, or None to pass it on, or b"" for silence.
    `rewrite` changes what comes back.
    """

    def __init__(self, server, answer=lambda request: None, rewrite=lambda data: data):
        self.behind, self.answer, self.rewrite = ("127.0.0.1", server.port), answer, rewrite
        super().__init__(_GatewayHandler)

    def url(self, name):
        return f"rtsp://127.0.0.1:{self.port}/{name}"


class _GatewayHandler(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError), socket.create_connection(self.server.behind) as behind:
            while data := (ready := select.select([behind, self.request], [], [])[0][0]).recv(
                2**16
            ):
                number = re.search(rb"CSeq: \d+", data)
                if ready is behind:
                    self.request.sendall(self.server.rewrite(data))
                elif not number or (status := self.server.answer(data)) is None:
                    behind.sendall(data)
                elif status:
                    self.request.sendall(b"RTSP/1.0 %s\r\n%s\r\n\r\n" % (status, number[0]))


class Recorder(Gateway):
    """A login in front of an RTSP server, which keeps the wrong tries.

    Its `/silent` never answers, and its `/busy` has no room for another viewer.
    """

    def __init__(self, server, login):
        self.login, self.wrong = login, []
        super().__init__(server, self._check)

    def _check(self, request):
        if b"/silent" in request:
            return b""
        if b"/busy" in request:
            return b"453 Not Enough Bandwidth"
        if given := re.search(rb"Authorization: Basic (\S+)", request):
            if (login := b64decode(given[1]).decode()) == self.login:
                return None
            self.wrong.append(login)
        return b'401 Unauthorized\r\nWWW-Authenticate: Basic realm="nvr"'


class WebCamera(_Server):
    """Serves each path as (status, headers, its body's chunks), behind the login `u:MARKED`."""

    def __init__(self, pages, certificate=None):
        self.pages, self.tls = pages, None
        if certificate:
            self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self.tls.load_cert_chain(certificate, certificate.with_suffix(".key"))
        super().__init__(_WebHandler)

    def url(self, name, password="MARKED"):
        return f"http{'s' if self.tls else ''}://u:{password}@127.0.0.1:{self.port}/{name}"

    def get_request(self):
        plain, address = super().get_request()
        return self.tls.wrap_socket(plain, server_side=True) if self.tls else plain, address


class _WebHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, headers, body = self.server.pages.get(self.path[1:], (404, {}, list))
        if self.headers["Authorization"] != f"Basic {b64encode(b'u:MARKED').decode()}":
            status, headers, body = 401, {"WWW-Authenticate": 'Basic realm="camera"'}, list
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        with suppress(OSError):
            for chunk in body():
                self.wfile.write(chunk)

    def log_message(self, *_):
        pass
