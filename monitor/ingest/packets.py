"""Compressed video as a camera sends it."""

from dataclasses import dataclass
from typing import Any

import av

from monitor.health import Status

TICKS_PER_SECOND = 90_000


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
