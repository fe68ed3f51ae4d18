"""One connection to a camera, as packets: by OpenCV for plain RTSP, and by PyAV for the rest."""

import errno
import os
import re
import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Protocol
from urllib.parse import unquote, unquote_to_bytes, urlsplit

import av
import certifi
import cv2
from av.container import InputContainer

from monitor.health import Status
from monitor.ingest.packets import Coding, Packet, StreamError, Unboxer
from monitor.messages import Tls
from prodisc.video.reading import MAX_PIXELS

OPEN_TIMEOUT_SECONDS = 8
READ_TIMEOUT_SECONDS = 3  # A stall takes two of these to show.

# FFmpeg cuts a longer RTSP login short, and so would try a wrong password until it is locked out.
MAX_LOGIN_BYTES = 127

_RAW_PACKETS = -1
_CODECS = {"h264": "h264", "avc1": "h264", "hevc": "hevc", "mjpg": "mjpeg", "fmp4": "mpeg4"}
_RTSP_OPTIONS = {"rtsp_transport": "tcp", "allowed_media_types": "video", "probesize": "32"}
_OTHER_OPTIONS = {
    "analyzeduration": "1000000",  # FLV announces video only with its first packet, after sound.
    "fpsprobesize": "0",
    "seekable": "0",
    "rtmp_enhanced_codecs": "hvc1",  # RTMP servers send H.265 only to readers that ask for it.
}
# No URL, redirect or playlist can reach a local file: neither list has anything that opens one.
_PROTOCOLS = "tcp,udp,rtp,tls,http,https,rtmp,rtmps,rtsps"
_FORMATS = "rtsp,flv,live_flv,mpegts,mpjpeg,mjpeg"
_UNTIMED_FORMATS = ("mpjpeg", "mjpeg")  # FFmpeg makes up stamps for these, at 25 frames/s.

_PORTS = {"rtsp": 554, "rtsps": 322, "rtmp": 1935, "rtmps": 443, "http": 80, "https": 443}
# Each gets an answer from any server of its kind, and holds no login.
_GREETINGS = {
    "rtsp": b"OPTIONS * RTSP/1.0\r\nCSeq: 1\r\n\r\n",
    "rtmp": b"\x03" + bytes(1536),
    "http": b"OPTIONS * HTTP/1.0\r\n\r\n",
}
_NO_ROUTE = (errno.ECONNREFUSED, errno.EHOSTUNREACH, errno.ENETUNREACH)


class Stream(Protocol):
    """Open, read and close it on one thread: OpenCV crashes otherwise."""

    coding: Coding

    def packets(self) -> Iterator[Packet]:
        """In decoding order, until the connection ends. Raises StreamError if it stalls."""

    def close(self) -> None: ...


def configure_readers() -> None:
    """OpenCV and FFmpeg take these from the environment alone, for the whole process."""
    options = _RTSP_OPTIONS | _limits("rtsp://")
    os.environ["OPENCV_FFMPEG_CAPTURE_OPTIONS"] = "|".join(f"{k};{v}" for k, v in options.items())
    os.environ["OPENCV_FFMPEG_IS_THREAD_SAFE"] = "1"  # Or one silent camera delays every open.
    os.environ["OPENCV_FFMPEG_LOGLEVEL"] = "-8"  # Quiet: we report each failure once ourselves.
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    # FFmpeg would send cameras through the site's web proxy. Python's own copy stays.
    os.unsetenv("http_proxy")


def open_stream(url: str, tls: Tls, may_fail: bool) -> Stream:
    """OpenCV never says why it failed, so where an open `may_fail`, PyAV tries first.

    Either way, a wrong login is tried at most twice, and only once if that was foreseen.
    """
    url = _with_short_login(url)
    is_plain_rtsp = url.startswith("rtsp://")
    if may_fail or not is_plain_rtsp:
        stream = PyAvStream(url, tls)
        if stream.is_udp or not is_plain_rtsp:
            return stream
        stream.close()
    return OpenCvStream.open(url) or PyAvStream(url, tls)


def _with_short_login(url: str) -> str:
    """An RTSP address with no more of its login encoded than FFmpeg needs, if it is too long."""
    login = urlsplit(url).netloc.rpartition("@")[0]
    if len(login) <= MAX_LOGIN_BYTES or not url.startswith("rtsp"):
        return url
    # All but the controls, the space and # % / : ? [ ]
    needless = r"(?:%(?![01].|2[035F]|3[AF]|5[BD]|7F)..)+"
    short = re.sub(needless, lambda run: unquote(run[0], errors="replace"), login)
    if len(short.encode()) > MAX_LOGIN_BYTES or unquote_to_bytes(short) != unquote_to_bytes(login):
        detail = f"its username and password are over the limit of {MAX_LOGIN_BYTES} bytes together"
        raise StreamError(Status.REFUSED, detail)
    return url.replace(login, short, 1)


class OpenCvStream:
    """RTSP over TCP, in OpenCV's packet mode."""

    def __init__(self, capture: cv2.VideoCapture, codec: str) -> None:
        self._capture = capture
        _, extradata = capture.retrieve(flag=int(capture.get(cv2.CAP_PROP_CODEC_EXTRADATA_INDEX)))
        self.coding = Coding(codec, b"" if extradata is None else extradata.tobytes())

    @classmethod
    def open(cls, url: str) -> "OpenCvStream | None":
        settings = {
            cv2.CAP_PROP_OPEN_TIMEOUT_MSEC: OPEN_TIMEOUT_SECONDS * 1000,
            cv2.CAP_PROP_READ_TIMEOUT_MSEC: READ_TIMEOUT_SECONDS * 1000,
            cv2.CAP_PROP_FORMAT: _RAW_PACKETS,
        }
        # Naming the back end keeps the others from printing the URL when they fail.
        capture = cv2.VideoCapture(url, cv2.CAP_FFMPEG, [n for p in settings.items() for n in p])
        if not capture.isOpened():
            return None
        tag = int(capture.get(cv2.CAP_PROP_FOURCC)).to_bytes(4, "little", signed=True)
        codec = _CODECS.get(tag.decode("latin-1").lower(), "")
        pixels = capture.get(cv2.CAP_PROP_FRAME_WIDTH) * capture.get(cv2.CAP_PROP_FRAME_HEIGHT)
        if fault := _unfit(codec, pixels):
            capture.release()
            raise StreamError(fault)
        return cls(capture, codec)

    def packets(self) -> Iterator[Packet]:
        capture, asked_at = self._capture, time.monotonic()
        while capture.grab():
            is_read, data = capture.retrieve()
            if is_read and data is not None:
                yield Packet(
                    data.tobytes(),
                    _is_keyframe(self.coding, bool(capture.get(cv2.CAP_PROP_LRF_HAS_KEY_FRAME))),
                    capture.get(cv2.CAP_PROP_POS_MSEC) / 1000,
                    time.monotonic(),
                )
            asked_at = time.monotonic()
        if time.monotonic() - asked_at >= READ_TIMEOUT_SECONDS:
            raise StreamError(Status.STALLED)

    def close(self) -> None:
        self._capture.release()


class PyAvStream:
    """TLS, UDP, SHA-256 logins, RTMP and HTTP. A failed open raises its cause."""

    def __init__(self, url: str, tls: Tls) -> None:
        self.is_udp = False
        try:
            self._container = _open_container(url, tls, "tcp")
        except StreamError as error:
            # The standard's status for a transport is 461, but cameras send any other as well.
            if not (url.startswith("rtsp://") and error.may_be_the_transport):
                raise
            self._container, self.is_udp = _open_container(url, tls, "udp"), True
        try:
            self._video = video = self._container.streams.video[0]
            fault = _unfit(video.cctx.codec.canonical_name, video.cctx.width * video.cctx.height)
            self._unboxer = Unboxer(video)
        except (IndexError, AttributeError, av.FFmpegError):  # No video, or no decoder for it.
            fault = Status.UNREADABLE
        if fault:
            self.close()
            raise StreamError(fault)
        self.coding = self._unboxer.coding

    def packets(self) -> Iterator[Packet]:
        is_timed = self._container.format.name not in _UNTIMED_FORMATS
        last = time.monotonic()
        with suppress(av.FFmpegError):  # Its text holds the password.
            for stored in self._container.demux():
                now = time.monotonic()
                # Only its sound goes on, or a timeout has flushed the last packet out.
                if now - last >= 2 * READ_TIMEOUT_SECONDS:
                    break
                if stored.stream_index == self._video.index and stored.size:
                    last = now
                    for data, is_flagged, stamp in self._unboxer.unbox(stored):
                        is_keyframe = _is_keyframe(self.coding, is_flagged)
                        yield Packet(data, is_keyframe, stamp if is_timed else now, now)
        if time.monotonic() - last >= READ_TIMEOUT_SECONDS:
            raise StreamError(Status.STALLED)

    def close(self) -> None:
        with suppress(av.FFmpegError):
            self._container.close()


def _limits(url: str) -> dict[str, str]:
    """An RTSP redirect is followed only to a listed scheme, and TLS must stay TLS."""
    plain = ",rtsp" if url.startswith("rtsp://") else ""
    return {"protocol_whitelist": _PROTOCOLS + plain, "format_whitelist": _FORMATS}


def _unfit(codec: str, pixels: float) -> Status | None:
    if codec not in _CODECS.values():
        return Status.UNREADABLE
    return Status.TOO_LARGE if pixels > MAX_PIXELS else None


def _is_keyframe(coding: Coding, is_flagged: bool) -> bool:
    return is_flagged or coding.codec == "mjpeg"  # Each JPEG stands alone, but RTP does not say so.


def _open_container(url: str, tls: Tls, transport: str) -> InputContainer:
    is_rtsp = url.startswith("rtsp")
    options = _RTSP_OPTIONS | {"rtsp_transport": transport} if is_rtsp else _OTHER_OPTIONS
    with _authorities(tls) as ca_file:
        trust = {"tls_verify": str(int(tls.verify)), "ca_file": ca_file}
        deadline = time.monotonic() + OPEN_TIMEOUT_SECONDS
        try:
            return av.open(
                url,
                options=options | _limits(url) | trust | {"max_pixels": str(MAX_PIXELS)},
                timeout=(OPEN_TIMEOUT_SECONDS, 2 * READ_TIMEOUT_SECONDS),
            )
        except av.FFmpegError as error:
            is_late = time.monotonic() >= deadline  # RTSP reports a timeout as invalid data.
            raise _explained(error, is_late, url, ca_file if tls.verify else None) from None


@contextmanager
def _authorities(tls: Tls) -> Iterator[str]:
    """A file of the certificates to trust. FFmpeg's own default exists only on Red Hat."""
    if not tls.authorities:
        yield ssl.get_default_verify_paths().cafile or certifi.where()
        return
    with open(os.memfd_create("authorities"), "w") as file:  # noqa: PTH123 (a descriptor)
        print(tls.authorities, file=file, flush=True)
        yield f"/proc/self/fd/{file.fileno()}"


def _explained(error: av.FFmpegError, is_late: bool, url: str, ca_file: str | None) -> StreamError:
    match error:
        case av.error.HTTPUnauthorizedError() | av.error.HTTPForbiddenError():
            return StreamError(Status.LOGIN_REFUSED)
        case av.error.HTTPNotFoundError():
            return StreamError(Status.NO_STREAM)
        case av.error.HTTPBadRequestError():
            return StreamError(Status.NO_STREAM, may_be_the_transport=True)
        case av.error.HTTPClientError() | av.error.HTTPServerError():
            return StreamError(Status.TURNED_AWAY, may_be_the_transport=True)
        case _ if error.errno in _NO_ROUTE:
            return StreamError(Status.UNREACHABLE)
    # FFmpeg has one error for an unknown host, a bad certificate and a server that hangs up.
    if failure := _greet(url, ca_file):
        return failure
    if is_late:
        return StreamError(Status.STALLED)
    is_other_format = isinstance(error, av.InvalidDataError) or error.errno == errno.EINVAL
    if url.startswith("http") and is_other_format:  # A web page, a playlist or one picture.
        return StreamError(Status.UNREADABLE)
    return StreamError(Status.TURNED_AWAY, may_be_the_transport=True)


def _greet(url: str, ca_file: str | None) -> StreamError | None:
    """Why the camera gives no answer at all, or None if it gives one."""
    parts = urlsplit(re.sub("//[^/?#]*@", "//", url, count=1))
    address = (parts.hostname, parts.port or _PORTS[parts.scheme])
    try:
        connection = socket.create_connection(address, READ_TIMEOUT_SECONDS)
    except OSError:
        return StreamError(Status.UNREACHABLE)
    try:
        if parts.scheme.endswith("s"):
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            if ca_file:
                context.load_verify_locations(ca_file)
            else:
                context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            connection = context.wrap_socket(connection, server_hostname=parts.hostname)
        connection.sendall(_GREETINGS[parts.scheme.removesuffix("s")])
        return None if connection.recv(1) else StreamError(Status.DISCONNECTED)
    except ssl.SSLCertVerificationError as error:
        return StreamError(Status.UNTRUSTED, f"its certificate is refused: {error.verify_message}")
    except TimeoutError:
        return StreamError(Status.UNREACHABLE)
    except OSError:
        return StreamError(Status.DISCONNECTED)
    finally:
        connection.close()
