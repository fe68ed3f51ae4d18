"""A camera on the network as a source: its turn to log in, its reading thread, its losses."""

import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from queue import SimpleQueue

from monitor.health import Status
from monitor.ingest.decoding import DamageError, Decoder, LateError
from monitor.ingest.packets import Coding, Packet, StreamClock, StreamError
from monitor.ingest.rtsp_lockout import CameraLogin, LockoutGuard, Permission
from monitor.ingest.source import MAX_DELAY_SECONDS, Picture, Source
from monitor.ingest.streams import Stream, open_stream
from monitor.messages import Tls
from prodisc.features import SEGMENT_SECONDS

MAX_WAITING_PACKETS = 1000
# Longer than any keyframe interval. A camera that changed its codec needs a new connection.
NO_PICTURE_SECONDS = 180.0
_ASK_AGAIN_SECONDS = 0.2

_Arrivals = SimpleQueue[Coding | Packet | Exception]


class NetworkSource(Source):
    """Reads on a thread of its own, so that a packet's age is known and slow decoding shows."""

    def __init__(
        self,
        url: str,
        tls: Tls,
        guard: LockoutGuard,
        connect: Callable[[str, Tls, bool], Stream] = open_stream,
    ) -> None:
        super().__init__()
        self._url, self._tls, self._guard, self._connect = url, tls, guard, connect
        self._login = CameraLogin(url)
        self._clock = StreamClock()
        self._has_failed = False

    def pictures(self) -> Generator[Picture, None, None]:
        permission = self._await_permission()
        if permission is None:
            return
        arrivals: _Arrivals = SimpleQueue()
        done = threading.Event()
        name = threading.current_thread().name  # A crash is put down to the camera by this.
        threading.Thread(None, self._read, name, [permission, arrivals, done], daemon=True).start()
        try:
            coding = arrivals.get()
            if isinstance(coding, Exception):
                raise coding
            assert isinstance(coding, Coding)
            self.codec = coding.codec
            self.health.connected(time.monotonic())
            self._clock.reconnected()
            for picture in self._decode(Decoder(coding), self._until_the_end(arrivals)):
                yield picture
                # Nothing is due before the segment ends, and its frames decode faster in one go.
                if arrivals.empty():
                    segment_end = picture.received + -picture.time % SEGMENT_SECONDS
                    self.stopping.wait(segment_end - time.monotonic())
        finally:
            done.set()

    def _await_permission(self) -> Permission | None:
        while True:
            permission = self._guard.ask(self._login, time.monotonic())
            if permission in (Permission.PROVEN, Permission.TRIAL):
                return permission
            if permission is Permission.REFUSED:
                self.health.failed(Status.LOGIN_REFUSED)
            if not self.rest(_ASK_AGAIN_SECONDS):
                self._guard.leave(self._login)
                return None

    def _read(self, permission: Permission, arrivals: _Arrivals, done: threading.Event) -> None:
        try:
            with closing(self._open(permission)) as stream:
                try:
                    arrivals.put(stream.coding)
                    for packet in stream.packets():
                        self.packet_buffer.record(stream.coding, packet)
                        arrivals.put(packet)
                        if done.is_set() or arrivals.qsize() > MAX_WAITING_PACKETS:
                            raise StreamError(Status.OVERLOADED)
                finally:
                    self._guard.closed(self._login)
            raise StreamError(Status.DISCONNECTED)
        except Exception as error:  # Raised again on the camera's thread.
            arrivals.put(error)

    def _open(self, permission: Permission) -> Stream:
        may_fail = self._has_failed or permission is Permission.TRIAL
        self._has_failed = True
        try:
            stream = self._connect(self._url, self._tls, may_fail)
            self._guard.opened(self._login)
            self._has_failed = False
            return stream
        except StreamError as error:
            if error.cause is Status.LOGIN_REFUSED:
                self._guard.refused(self._login, time.monotonic())
            raise
        finally:
            self._guard.leave(self._login)

    def _until_the_end(self, arrivals: _Arrivals) -> Iterator[Packet]:
        while not self.stopping.is_set():
            packet = arrivals.get()
            if isinstance(packet, Exception):
                raise packet
            assert isinstance(packet, Packet)
            self.busy_for = 0.0
            self.health.packet(packet.received)
            yield packet

    def _decode(self, decoder: Decoder, packets: Iterator[Packet]) -> Iterator[Picture]:
        gap: Status | None = Status.WAITING  # why no picture has come since `shown`
        shown = counted = time.monotonic()
        for packet in packets:
            if packet.received - shown > NO_PICTURE_SECONDS:
                raise StreamError(gap or Status.DAMAGED)
            frames = []
            try:
                frames = decoder.decode(packet, packet.received + MAX_DELAY_SECONDS)
            except LateError:
                gap = Status.OVERLOADED
            except DamageError:
                gap = Status.DAMAGED
            if gap and decoder.is_waiting:
                self.health.skipping(gap)
                counted = self._count_skipped(gap, counted, packet.received)
            for stamp, frame in frames:
                now = self._clock.time(stamp, packet.received)
                yield Picture(now, frame, packet.received, gap is not None)
                gap, shown, counted = None, packet.received, packet.received

    def _count_skipped(self, cause: Status, since: float, now: float) -> float:
        """Count one skipped packet, and return the time up to which losses are now counted."""
        if cause is not Status.OVERLOADED:
            self.losses.add("damaged_frames", cause is Status.DAMAGED)
            return now
        segments = max(0, int((now - since) / SEGMENT_SECONDS))
        self.losses.add("dropped_segments", segments)
        return since + segments * SEGMENT_SECONDS
