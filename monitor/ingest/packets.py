"""Compressed video as a camera sends it, and a steady clock for its unreliable timestamps."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import av
from av.bitstream import BitStreamFilterContext

from monitor.health import Status

TICKS_PER_SECOND = 90_000

# A stamp may step this much further than the time between arrivals: frames come in bursts.
MAX_JUMP_SECONDS = 2.0
# However wrong the stamps' rate, the clock stays this close to the time of arrival.
MAX_DRIFT_SECONDS = 8.0

# H.264 and H.265 come in units, each after a start code, with its type in its first byte.
_START_CODE = b"\0\0\1"
_TYPE_BITS = {"h264": (0, 0x1F), "hevc": (1, 0x3F)}  # shift and mask
_HEVC_SEI = (39, 40)


class StreamError(Exception):
    """The camera gives no video. `detail` is never FFmpeg's text, which holds the password."""

    def __init__(self, cause: Status, detail: str = "", may_be_the_transport: bool = False) -> None:
        super().__init__(cause)
        self.cause, self.detail, self.may_be_the_transport = cause, detail, may_be_the_transport


@dataclass(frozen=True, eq=False)
class Coding:
    """How one connection's packets are coded. Two connections never share one."""

    codec: str  # FFmpeg's name
    extradata: bytes = b""  # the parameter sets that a decoder needs first

    def self_contained(self, keyframe: bytes) -> bytes:
        """With the parameter sets that it lacks. Its own are newer, and more often whole."""
        if self.codec not in _TYPE_BITS:
            return self.extradata + keyframe
        own, described = dict(self._units(keyframe)), self._units(self.extradata)
        if all(kind in own for kind, _ in described):
            return keyframe
        # All of them, in order: a decoder drops a set that comes before the one it refers to.
        return b"".join(own.get(kind, unit) for kind, unit in described) + keyframe

    def without_sei(self, data: bytes) -> bytes:
        """H.265 less its notes, which hold no picture and which many cameras write wrongly."""
        if self.codec != "hevc":
            return data
        return b"".join(unit for kind, unit in self._units(data) if kind not in _HEVC_SEI)

    def _units(self, data: bytes) -> list[tuple[int, bytes]]:
        shift, mask = _TYPE_BITS[self.codec]
        bodies = filter(None, data.split(_START_CODE)[1:])
        return [(body[0] >> shift & mask, _START_CODE + body) for body in bodies]


@dataclass(frozen=True, slots=True)
class Packet:
    data: bytes
    is_keyframe: bool
    stamp: float  # presentation time in seconds, as the camera tells it: not to be trusted
    received: float  # on the monotonic clock


class Unboxer:
    """Turns a container's packets into the form that RTSP gives, with start codes."""

    def __init__(self, video: av.VideoStream) -> None:
        codec, extradata = video.cctx.codec.canonical_name, video.cctx.extradata or b""
        is_boxed = codec in _TYPE_BITS and extradata.startswith(b"\1")  # its record's version
        self.coding = Coding(codec, b"" if is_boxed or codec == "mjpeg" else extradata)
        self._filter = BitStreamFilterContext(f"{codec}_mp4toannexb" if is_boxed else "null", video)
        self._tick = video.time_base or 0

    def unbox(self, stored: "av.Packet[Any]") -> Iterator[tuple[bytes, bool, float]]:
        """Each packet's data, whether it is a keyframe, and its stamp."""
        for packet in self._filter.filter(stored) if stored.size else []:
            yield bytes(packet), packet.is_keyframe, float((packet.pts or 0) * self._tick)


def padded(data: bytes) -> "av.Packet[Any]":
    """A packet made straight from bytes lacks the padding that FFmpeg reads."""
    packet = av.Packet(len(data))
    packet.update(data)
    return packet


def unix_time(moment: float) -> float:
    """A moment on the monotonic clock, as the wall clock would now date it."""
    return time.time() - (time.monotonic() - moment)


class StreamClock:
    """Seconds from a camera's first frame, never backwards, across reconnections."""

    def __init__(self) -> None:
        self._time = 0.0
        self._first_received: float | None = None
        self._received = 0.0
        self._stamp: float | None = None

    def reconnected(self) -> None:
        """The next stamp has nothing to do with the last."""
        self._stamp = None

    def time(self, stamp: float, received: float) -> float:
        if self._first_received is None:
            self._first_received = self._received = received
        step = waited = received - self._received
        if self._stamp is not None and 0 < stamp - self._stamp <= waited + MAX_JUMP_SECONDS:
            step = stamp - self._stamp
        self._stamp, self._received = stamp, received
        elapsed = received - self._first_received
        self._time = min(
            max(self._time + step, elapsed - MAX_DRIFT_SECONDS), elapsed + MAX_DRIFT_SECONDS
        )
        return self._time
