"""A camera's worker without the detector, and stand-ins for what MediaMTX will not do."""

import re
import select
import socket
import socketserver
import threading
import time
from base64 import b64decode
from contextlib import contextmanager, suppress

from monitor.ingest import rtsp_source
from monitor.ingest.file_source import FileSource
from monitor.ingest.reconnect_loop import CameraWorker
from monitor.ingest.rtsp_lockout import LockoutGuard
from monitor.ingest.rtsp_source import RtspSource
from tests.service.rig import wait_for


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
def watching(source, logins=None, ignore=(), connect=rtsp_source.RtspStream):
    rtsp_source.configure_opencv()
    is_live = isinstance(source, str)
    camera = Camera(
        RtspSource(source, logins or LockoutGuard(), connect) if is_live else FileSource(source)
    )
    camera.worker = CameraWorker(camera.source, ignore, camera.take)
    camera.worker.start("camera")
    try:
        yield camera
    finally:
        camera.worker.stop()


class Recorder(socketserver.ThreadingTCPServer):
    """A login in front of an RTSP server, which keeps the wrong tries.

    Its `/silent` never answers, and its `/busy` has no room for another viewer.
    """

    daemon_threads = True

    def __init__(self, server, login):
        super().__init__(("127.0.0.1", 0), _RecorderHandler)
        self.behind, self.login, self.wrong = ("127.0.0.1", server.port), login, []
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def url(self, name):
        return f"rtsp://127.0.0.1:{self.server_address[1]}/{name}"

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _RecorderHandler(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError):
            while request := self.request.recv(4096):
                given = re.search(rb"Authorization: Basic (\S+)", request)
                if b"/silent" in request:
                    continue
                if b"/busy" in request:
                    self._answer(request, b"453 Not Enough Bandwidth")
                    continue
                if given and b64decode(given[1]).decode() == self.server.login:
                    self._pass_on(request)
                    return
                if given:
                    self.server.wrong.append(b64decode(given[1]).decode())
                self._answer(request, b'401 Unauthorized\r\nWWW-Authenticate: Basic realm="nvr"')

    def _answer(self, request, status):
        number = re.search(rb"CSeq: \d+", request)[0]
        self.request.sendall(b"RTSP/1.0 %s\r\n%s\r\n\r\n" % (status, number))

    def _pass_on(self, request):
        with socket.create_connection(self.server.behind) as behind:
            behind.sendall(request)
            other = {behind: self.request, self.request: behind}
            while data := (ready := select.select(other, [], [])[0][0]).recv(65536):
                other[ready].sendall(data)
