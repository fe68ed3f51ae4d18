"""Cuts a camera's clips from its tape, once their last packet has come."""

from dataclasses import dataclass

import av

from monitor import messages
from monitor.ingest.clips import mux
from monitor.ingest.clock import unix_time
from monitor.ingest.packet_buffer import PacketBuffer

BEFORE_SECONDS = 10.0
LEAST_BEFORE_SECONDS = 4.0
AFTER_END_SECONDS = 3.0
LONGEST_AFTER_SECONDS = 20.0
RECALL_SECONDS = 30.0


@dataclass
class _Wanted:
    start: float
    moment: float
    end: float
    like: av.VideoFrame


class Recorder:
    """Times are on the monotonic clock."""

    def __init__(self, camera: str, tape: PacketBuffer, send: messages.Send) -> None:
        self._camera, self._tape, self._send = camera, tape, send
        self._wanted: dict[str, _Wanted] = {}

    def alert_opened(self, alert_id: str, moment: float, frame: av.VideoFrame) -> None:
        start, end = moment - BEFORE_SECONDS, moment + LONGEST_AFTER_SECONDS
        self._wanted[alert_id] = _Wanted(start, moment, end, frame)

    def alert_ended(self, alert_id: str, moment: float) -> None:
        if wanted := self._wanted.get(alert_id):
            wanted.end = min(wanted.end, moment + AFTER_END_SECONDS)

    def recall(self, recall_id: str, now: float, frame: av.VideoFrame) -> None:
        self._cut(recall_id, _Wanted(now - RECALL_SECONDS, now, now, frame))

    def send_due(self, now: float) -> None:
        for clip_id, wanted in list(self._wanted.items()):
            least = wanted.moment - LEAST_BEFORE_SECONDS
            if wanted.end <= now or self._tape.is_about_to_lose(least):
                self._cut(clip_id, self._wanted.pop(clip_id))

    def _cut(self, clip_id: str, wanted: _Wanted) -> None:
        if found := self._tape.cut(wanted.start, wanted.moment, wanted.end):
            coding, packets = found
            try:
                mp4, seconds = mux(coding, packets, wanted.like)
            except (av.FFmpegError, ValueError):
                reason = f"camera {self._camera}: no clip: its {coding.codec} does not go into MP4"
                self._send(messages.Refused(reason, self._camera))
            else:
                started_at = unix_time(packets[0].received)
                self._send(
                    messages.Clip(self._camera, clip_id, started_at, seconds, coding.codec, mp4)
                )
