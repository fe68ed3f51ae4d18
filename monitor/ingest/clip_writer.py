"""An alert's clip, cut from the packet buffer and copied into an MP4 file, and its snapshot."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate, pairwise

import av
import cv2
from av.video.reformatter import VideoReformatter

from monitor import messages
from monitor.ingest.packet_buffer import PacketBuffer
from monitor.ingest.packets import (
    MAX_JUMP_SECONDS,
    TICKS_PER_SECOND,
    Coding,
    Packet,
    padded,
    unix_time,
)
from prodisc.video.reading import pixel_aspect, quarter_turns, true_size, upright

BEFORE_SECONDS = 10.0
LEAST_BEFORE_SECONDS = 4.0
AFTER_END_SECONDS = 3.0
LONGEST_AFTER_SECONDS = 20.0
MISSED_EVENT_SECONDS = 30.0

_TICK = Fraction(1, TICKS_PER_SECOND)
_REORDER_SECONDS = 1.0  # B-frames step back in time by less than this.
_SHORTEST_STEP = 0.001
_LAST_FRAME_TICKS = TICKS_PER_SECOND // 25

SNAPSHOT_WIDTH = 1280
_QUALITY = 80


@dataclass
class _Wanted:
    start: float
    moment: float
    end: float
    like: av.VideoFrame


class ClipWriter:
    """Times are on the monotonic clock."""

    def __init__(self, camera: str, buffer: PacketBuffer, send: messages.Send) -> None:
        self._camera, self._buffer, self._send = camera, buffer, send
        self._wanted: dict[str, _Wanted] = {}

    def alert_opened(self, alert_id: str, moment: float, frame: av.VideoFrame) -> None:
        start, end = moment - BEFORE_SECONDS, moment + LONGEST_AFTER_SECONDS
        self._wanted[alert_id] = _Wanted(start, moment, end, frame)

    def send_lead_in(self, alert_id: str) -> None:
        self._cut(alert_id, self._wanted[alert_id], is_lead_in=True)

    def alert_ended(self, alert_id: str, moment: float) -> None:
        if wanted := self._wanted.get(alert_id):
            wanted.end = min(wanted.end, moment + AFTER_END_SECONDS)

    def cut_missed_event(self, event_id: str, now: float, frame: av.VideoFrame) -> None:
        self._cut(event_id, _Wanted(now - MISSED_EVENT_SECONDS, now, now, frame))

    def send_due(self, now: float) -> None:
        for clip_id, wanted in list(self._wanted.items()):
            least = wanted.moment - LEAST_BEFORE_SECONDS
            if wanted.end <= now or self._buffer.is_about_to_lose(least):
                self._cut(clip_id, self._wanted.pop(clip_id))

    def _cut(self, clip_id: str, wanted: _Wanted, is_lead_in: bool = False) -> None:
        if found := self._buffer.cut(wanted.start, wanted.moment, wanted.end):
            coding, packets = found
            try:
                mp4, seconds = mux(coding, packets, wanted.like)
            except (av.FFmpegError, ValueError):
                reason = f"camera {self._camera}: no clip: its {coding.codec} does not go into MP4"
                self._send(messages.Refused(reason, self._camera))
            else:
                started_at = unix_time(packets[0].received)
                clip = messages.Clip(self._camera, clip_id, started_at, seconds, coding.codec, mp4)
                self._send(messages.LeadIn(self._camera, clip) if is_lead_in else clip)


def mux(coding: Coding, packets: Sequence[Packet], like: av.VideoFrame) -> tuple[bytes, float]:
    """The file and its length in seconds. `like` is a frame of the stream, for its shape."""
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
            data = coding.self_contained(packet.data) if packet is packets[0] else packet.data
            copy = padded(coding.without_sei(data))
            copy.stream, copy.time_base, copy.is_keyframe = stream, _TICK, packet.is_keyframe
            copy.pts, copy.dts, copy.duration = time, decoded - delay, following - decoded
            container.mux(copy)
    if coding.codec == "hevc" or quarter_turns(like) or pixel_aspect(like) != 1:
        file = _for_players(file, like)
    return file.getvalue(), edges[-1] / TICKS_PER_SECOND


def _for_players(mp4: io.BytesIO, like: av.VideoFrame) -> io.BytesIO:
    """A copy whose header says how to show it, which PyAV writes only for a copied stream."""
    mp4.seek(0)
    copy = io.BytesIO()
    with av.open(mp4, "r") as source, av.open(copy, "w", format="mp4") as target:
        stream = target.add_stream_from_template(source.streams.video[0], opaque=True)
        stream.cctx.sample_aspect_ratio = pixel_aspect(like)
        stream.set_display_rotation(90 * quarter_turns(like))
        if stream.cctx.codec.canonical_name == "hevc":
            stream.cctx.codec_tag = "hvc1"  # Apple's players refuse FFmpeg's default, `hev1`.
        for packet in source.demux():
            if packet.size:
                packet.stream = stream
                target.mux(packet)
    return copy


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


def jpeg(frame: av.VideoFrame, width: int = SNAPSHOT_WIDTH) -> bytes:
    """No side is longer than `width`. Masks are not painted out: people see the whole scene."""
    wide, high = true_size(frame, width)
    small = VideoReformatter().reformat(frame, wide, high, "rgb24", interpolation="AREA", threads=1)
    picture = cv2.cvtColor(upright(small), cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, _QUALITY])[1].tobytes()
