"""An RTSP camera as a source, read through OpenCV's packet mode."""

import os
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from queue import SimpleQueue

import av
import cv2

from monitor.health import Status
from monitor.ingest.decoding import DamageError, Decoder, LateError
from monitor.ingest.packets import Coding, Packet, StreamClock, StreamError
from monitor.ingest.rtsp_lockout import CameraLogin, LockoutGuard, Permission
from monitor.ingest.source import MAX_DELAY_SECONDS, Picture, Source
from prodisc.features import SEGMENT_SECONDS
from prodisc.video.reading import MAX_PIXELS

OPEN_TIMEOUT_SECONDS = 8
READ_TIMEOUT_SECONDS = 3  # A stall takes two of these to show.
_RAW_PACKETS = -1
_OPTIONS = {"rtsp_transport": "tcp", "allowed_media_types": "video", "probesize": "32"}
_CODECS = {"h264": "h264", "avc1": "h264", "hevc": "hevc", "mjpg": "mjpeg", "fmp4": "mpeg4"}

MAX_WAITING_PACKETS = 1000
# Longer than any keyframe interval. A camera that changed its codec needs a new connection.
NO_PICTURE_SECONDS = 180.0
_ASK_AGAIN_SECONDS = 0.2

_Arrivals = SimpleQueue[Coding | Packet | Exception]


def configure_opencv() -> None:
    """OpenCV takes these from the environment alone, for the whole process."""
    os.environ["OPENCV_FFMPEG_CAPTURE_OPTIONS"] = "|".join(f"{k};{v}" for k, v in _OPTIONS.items())
    os.environ["OPENCV_FFMPEG_IS_THREAD_SAFE"] = "1"  # Or one silent camera delays every open.
    os.environ["OPENCV_FFMPEG_LOGLEVEL"] = "-8"  # Quiet: we report each failure once ourselves.
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)


class RtspStream:
    """One connection. Open, read and close it on one thread: OpenCV crashes otherwise."""

    def __init__(self, url: str) -> None:
        settings = {
            cv2.CAP_PROP_OPEN_TIMEOUT_MSEC: OPEN_TIMEOUT_SECONDS * 1000,
            cv2.CAP_PROP_READ_TIMEOUT_MSEC: READ_TIMEOUT_SECONDS * 1000,
            cv2.CAP_PROP_FORMAT: _RAW_PACKETS,
        }
        # Naming the back end keeps the others from printing the URL when they fail.
        capture = cv2.VideoCapture(url, cv2.CAP_FFMPEG, [n for p in settings.items() for n in p])
        if not capture.isOpened():
            raise StreamError(Status.UNREACHABLE)
        self._capture = capture
        tag = int(capture.get(cv2.CAP_PROP_FOURCC)).to_bytes(4, "little", signed=True)
        if not (codec := _CODECS.get(tag.decode("latin-1").lower())):
            self.close()
            raise StreamError(Status.UNREADABLE)
        if (
            capture.get(cv2.CAP_PROP_FRAME_WIDTH) * capture.get(cv2.CAP_PROP_FRAME_HEIGHT)
            > MAX_PIXELS
        ):
            self.close()
            raise StreamError(Status.TOO_LARGE)
        _, extradata = capture.retrieve(flag=int(capture.get(cv2.CAP_PROP_CODEC_EXTRADATA_INDEX)))
        self.coding = Coding(codec, b"" if extradata is None else extradata.tobytes())

    def packets(self) -> Iterator[Packet]:
        """In decoding order, until the connection ends. Raises StreamError if it stalls."""
        capture, asked_at = self._capture, time.monotonic()
        while capture.grab():
            is_read, data = capture.retrieve()
            if is_read and data is not None:
                yield Packet(
                    data.tobytes(),
                    # Each JPEG stands alone, but RTP does not flag it so.
                    self.coding.codec == "mjpeg"
                    or bool(capture.get(cv2.CAP_PROP_LRF_HAS_KEY_FRAME)),
                    capture.get(cv2.CAP_PROP_POS_MSEC) / 1000,
                    time.monotonic(),
                )
            asked_at = time.monotonic()
        if time.monotonic() - asked_at >= READ_TIMEOUT_SECONDS:
            raise StreamError(Status.STALLED)

    def close(self) -> None:
        self._capture.release()


def probe(url: str) -> None:
    """Raise why the stream cannot be opened, which OpenCV does not say. It costs one login."""
    options = _OPTIONS | {"max_pixels": str(MAX_PIXELS)}
    try:
        av.open(url, options=options, timeout=OPEN_TIMEOUT_SECONDS).close()
    except (av.error.HTTPUnauthorizedError, av.error.HTTPForbiddenError):
        raise StreamError(Status.LOGIN_REFUSED) from None
    except (av.error.HTTPNotFoundError, av.error.HTTPBadRequestError):
        raise StreamError(Status.NO_STREAM) from None
    except (av.error.HTTPClientError, av.error.HTTPServerError):
        raise StreamError(Status.TURNED_AWAY) from None
    except (av.FFmpegError, OSError):
        raise StreamError(Status.UNREACHABLE) from None


class RtspSource(Source):
    """Reads on a thread of its own, so that a packet's age is known and slow decoding shows."""

    def __init__(
        self, url: str, guard: LockoutGuard, connect: Callable[[str], RtspStream] = RtspStream
    ) -> None:
        super().__init__()
        self._url, self._guard, self._connect = url, guard, connect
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

    def _open(self, permission: Permission) -> RtspStream:
        """Where an open may well fail, probe first: one wrong login then also gives the cause."""
        probes_first = self._has_failed or permission is Permission.TRIAL
        self._has_failed = True
        try:
            if probes_first:
                probe(self._url)
            try:
                stream = self._connect(self._url)
            except StreamError as error:
                if error.cause is Status.UNREACHABLE and not probes_first:
                    probe(self._url)
                raise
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
