"""Compressed video as a camera sends it, and a steady clock for its unreliable timestamps."""

import time
from dataclasses import dataclass
from typing import Any

import av

from monitor.health import Status

TICKS_PER_SECOND = 90_000

# A stamp may step this much further than the time between arrivals: frames come in bursts.
MAX_JUMP_SECONDS = 2.0
# However wrong the stamps' rate, the clock stays this close to the time of arrival.
MAX_DRIFT_SECONDS = 8.0


class StreamError(Exception):
    """The camera gives no video. It carries a cause and no text, which could hold a password."""

    def __init__(self, cause: Status) -> None:
        super().__init__(cause)
        self.cause = cause


@dataclass(frozen=True, eq=False)
class Coding:
    """How one connection's packets are coded. Two connections never share one."""

    codec: str  # FFmpeg's name
    extradata: bytes = b""  # the parameter sets that a decoder needs first


@dataclass(frozen=True, slots=True)
class Packet:
    data: bytes
    is_keyframe: bool
    stamp: float  # presentation time in seconds, as the camera tells it: not to be trusted
    received: float  # on the monotonic clock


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
