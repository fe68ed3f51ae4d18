"""Packets to an MP4 file, copied as they are, with times that every player accepts."""

import io
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import accumulate, pairwise

import av

from monitor.ingest.clock import MAX_JUMP_SECONDS
from monitor.ingest.packets import TICKS_PER_SECOND, Coding, Packet, padded

_TICK = Fraction(1, TICKS_PER_SECOND)
_REORDER_SECONDS = 1.0  # B-frames step back in time by less than this.
_SHORTEST_STEP = 0.001
_LAST_FRAME_TICKS = TICKS_PER_SECOND // 25


def mux(coding: Coding, packets: Sequence[Packet], like: av.VideoFrame) -> tuple[bytes, float]:
    """The file and its length in seconds. `like` is a frame of the stream, for its size."""
    shown = [round(time * TICKS_PER_SECOND) for time in _steady_times(packets)]
    order = sorted(range(len(shown)), key=shown.__getitem__)
    rising = list(accumulate(sorted(shown), lambda before, time: max(before + 1, time)))
    for index, time in zip(order, rising, strict=True):
        shown[index] = time
    delay = max(decoded - time for decoded, time in zip(rising, shown, strict=True))
    edges = [*rising, rising[-1] + _LAST_FRAME_TICKS]

    file = io.BytesIO()
    with av.open(file, "w", format="mp4") as container:
        stream = container.add_mux_stream(
            coding.codec, width=like.width, height=like.height, time_base=_TICK
        )
        for packet, time, (decoded, following) in zip(packets, shown, pairwise(edges), strict=True):
            copy = padded(coding.extradata + packet.data if packet is packets[0] else packet.data)
            copy.stream, copy.time_base, copy.is_keyframe = stream, _TICK, packet.is_keyframe
            copy.pts, copy.dts, copy.duration = time, decoded - delay, following - decoded
            container.mux(copy)
    return file.getvalue(), edges[-1] / TICKS_PER_SECOND


def _steady_times(packets: Sequence[Packet]) -> Iterator[float]:
    """Seconds from the first packet: by the stamps, or by arrival where a stamp jumps."""
    time = latest = 0.0
    yield time
    for before, packet in pairwise(packets):
        step, waited = packet.stamp - before.stamp, packet.received - before.received
        time += step
        earliest = latest if packet.is_keyframe else max(0, latest - _REORDER_SECONDS)
        if not (step and earliest < time <= latest + waited + MAX_JUMP_SECONDS):
            time = latest + max(waited, _SHORTEST_STEP)
        latest = max(latest, time)
        yield time
