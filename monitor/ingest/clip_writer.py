"""An alert's clip, cut from the packet buffer into an MP4 file, and its snapshot."""

import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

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
from monitor.ingest.privacy import ClipMasker, MaskResult, PrivacyMasks
from monitor.ingest.transcode import MAX_SIDE, MaskJob
from prodisc.settings import Polygon
from prodisc.video.privacy import painted
from prodisc.video.reading import pixel_aspect, quarter_turns, true_size, upright

BEFORE_SECONDS = 10.0
LEAST_BEFORE_SECONDS = 4.0
AFTER_END_SECONDS = 3.0
LONGEST_AFTER_SECONDS = 20.0
LONGEST_SHARED_SECONDS = 60.0
MISSED_EVENT_SECONDS = 30.0
_LEAD_IN_SHARE = 0.25  # of the masker's queue, so that whole clips still find room

_TICK = Fraction(1, TICKS_PER_SECOND)
_REORDER_SECONDS = 1.0  # B-frames step back in time by less than this.
_SHORTEST_STEP = 0.001
_LAST_FRAME_TICKS = TICKS_PER_SECOND // 25

SNAPSHOT_WIDTH = 1280
_QUALITY = 80


@dataclass(eq=False)
class _Wanted:
    """One alert's part of a clip."""

    id: str
    start: float
    moment: float
    end: float
    like: av.VideoFrame
    is_open: bool = False
    lacks_lead_in: bool = True
    hidden_in_lead_in: frozenset[Polygon] = frozenset()


class _Footage(NamedTuple):
    alerts: list[_Wanted]  # oldest first
    coding: Coding
    packets: list[Packet]
    is_lead_in: bool


class ClipWriter:
    """Every picture leaves a watcher through here, masked. Times are on the monotonic clock."""

    def __init__(
        self,
        camera: str,
        buffer: PacketBuffer,
        send: messages.Send,
        masker: ClipMasker | None = None,
    ) -> None:
        self._camera, self._buffer, self._send = camera, buffer, send
        self.masks, self._masker = PrivacyMasks(), masker or ClipMasker()
        self._pending: list[list[_Wanted]] = []  # the alerts of each clip that is not yet cut

    def snapshot(self, frame: av.VideoFrame, received: float, width: int = SNAPSHOT_WIDTH) -> bytes:
        return jpeg(painted(frame, [*self.masks.since(received, frame)]), width)

    def alert_opened(self, alert_id: str, moment: float, frame: av.VideoFrame) -> None:
        start, end = moment - BEFORE_SECONDS, moment + LONGEST_AFTER_SECONDS
        wanted = _Wanted(alert_id, start, moment, end, frame, is_open=True)
        if self._pending and self._can_share(self._pending[-1], wanted):
            self._pending[-1].append(wanted)
        else:
            self._pending.append([wanted])

    def send_lead_ins(self) -> None:
        """Of the alerts that have just opened."""
        for alerts in self._pending:
            new = [each for each in alerts if each.lacks_lead_in]
            for each in new:
                each.lacks_lead_in = False
            self._cut(new, is_lead_in=True)

    def alert_ended(self, alert_id: str, moment: float) -> None:
        for wanted in chain(*self._pending):
            if wanted.id == alert_id:
                wanted.end, wanted.is_open = min(wanted.end, moment + AFTER_END_SECONDS), False

    def cut_missed_event(self, event_id: str, now: float, frame: av.VideoFrame) -> None:
        self._cut([_Wanted(event_id, now - MISSED_EVENT_SECONDS, now, now, frame)])

    def send_due(self, now: float) -> None:
        for alerts in self._pending:
            if self._is_about_to_lose(alerts[0]) or all(each.end <= now for each in alerts):
                due = [each for each in alerts if each.end <= now or self._is_about_to_lose(each)]
                alerts[:] = [each for each in alerts if each not in due]
                self._cut(due)
        self._pending = [alerts for alerts in self._pending if alerts]
        self._buffer.held_from = self._pending[0][0].start if self._pending else math.inf

    def _can_share(self, alerts: Sequence[_Wanted], new: _Wanted) -> bool:
        first = alerts[0]
        return (
            any(each.is_open for each in alerts)
            and new.end - first.start <= LONGEST_SHARED_SECONDS
            and self._buffer.coding_at(first.moment) is self._buffer.coding_at(new.moment)
        )

    def _is_about_to_lose(self, wanted: _Wanted) -> bool:
        return self._buffer.is_about_to_lose(wanted.moment - LEAST_BEFORE_SECONDS)

    def _cut(self, alerts: list[_Wanted], is_lead_in: bool = False) -> None:
        if alerts:
            end = max(each.end for each in alerts)
            if found := self._buffer.cut(alerts[0].start, alerts[-1].moment, end):
                self._write(_Footage(alerts, *found, is_lead_in))

    def _write(self, footage: _Footage) -> None:
        alerts, coding, packets, is_lead_in = footage
        like, since = alerts[0].like, packets[0].received
        if polygons := self.masks.since(since, like):
            times = zip(packets, _steady_times(packets), strict=True)
            steady = [replace(packet, stamp=time) for packet, time in times]
            job = MaskJob(coding, steady, polygons, true_size(like, MAX_SIDE), quarter_turns(like))
            if self._masker.has_room(job, _LEAD_IN_SHARE if is_lead_in else 1):
                self._masker.submit(job, partial(self._masked, footage, job))
            elif not is_lead_in:
                self._masker.refuse(partial(self._give_up, alerts, since))
            return
        try:
            mp4, seconds = mux(coding, packets, like)
        except (av.FFmpegError, ValueError):
            reason = f"camera {self._camera}: no clip: its {coding.codec} does not go into MP4"
            self._send(messages.Refused(reason, self._camera))
        else:
            self._send_clip(footage, seconds, coding.codec, mp4)

    def _masked(self, footage: _Footage, job: MaskJob, result: MaskResult) -> None:
        alerts, since = footage.alerts, footage.packets[0].received
        if result.fault:
            if not footage.is_lead_in:  # A lead-in only stands in for the whole clip.
                self._give_up(alerts, since, result)
        elif self.masks.since(since, alerts[0].like) - job.polygons:  # A reload came meanwhile.
            self._write(footage)
        else:
            for each in alerts:
                each.hidden_in_lead_in = job.polygons
            self._send_clip(footage, max(each.stamp for each in job.packets), "h264", result.mp4)

    def _give_up(self, alerts: Sequence[_Wanted], since: float, result: MaskResult) -> None:
        for each in alerts:
            is_masked = self.masks.since(since, each.like) <= each.hidden_in_lead_in
            self._send(messages.NoClip(self._camera, each.id, result.fault, is_masked))

    def _send_clip(self, footage: _Footage, seconds: float, codec: str, mp4: bytes) -> None:
        *earlier, newest = (each.id for each in footage.alerts)
        started_at = unix_time(footage.packets[0].received)
        clip = messages.Clip(self._camera, newest, started_at, seconds, codec, mp4, tuple(earlier))
        self._send(messages.LeadIn(self._camera, clip) if footage.is_lead_in else clip)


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
    """No side is longer than `width`. It paints no mask."""
    wide, high = true_size(frame, width)
    small = VideoReformatter().reformat(frame, wide, high, "rgb24", interpolation="AREA", threads=1)
    picture = cv2.cvtColor(upright(small), cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, _QUALITY])[1].tobytes()
