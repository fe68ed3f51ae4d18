"""A camera's thread: reconnects its source, and cuts its frames into segments."""

import math
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass

import av

from monitor.backoff import Backoff
from monitor.health import Status
from monitor.ingest.packets import StreamError
from monitor.ingest.source import Picture, Source
from monitor.ingest.tamper import TamperDetector
from prodisc.settings import CameraSettings
from prodisc.video.reading import rotated
from prodisc.video.segments import Segment, Segmenter

RECONNECT_SECONDS = (0.5, 3.0)  # from the start of one try to the start of the next
TOO_LARGE_SECONDS = 60.0  # Even opening such a stream is costly.
STUCK_SECONDS = 60.0
LIVELY_SECONDS = 10.0  # after the last motion, since someone who has fallen lies still
MAX_SEGMENTS_A_FRAME = 4  # A pause holds one picture for many segments, which is no burst of work.


@dataclass(frozen=True)
class QueuedSegment:
    segment: Segment
    frame: av.VideoFrame  # its last, at full size and not masked
    received: float  # when the frame that completed it arrived, on the monotonic clock
    is_lively: bool  # something moved lately


class CameraWorker:
    def __init__(
        self, source: Source, settings: CameraSettings, submit: Callable[[QueuedSegment], bool]
    ) -> None:
        """`submit` never blocks, and says whether it dropped a segment to make room."""
        self.source, self._submit = source, submit
        self.latest: Picture | None = None
        self._moved_at = -math.inf
        self.reframe(settings)

    def start(self, name: str, after: float = 0.0) -> None:
        """`name` goes on its threads. Until `after` seconds have passed, it is quarantined."""
        threading.Thread(target=self._run, name=name, args=[after], daemon=True).start()

    def stop(self) -> None:
        """Returns at once. The threads close the stream themselves, within a timeout."""
        self.source.stopping.set()

    def reframe(self, settings: CameraSettings) -> None:
        """Start the segments afresh, with these masks and this rotation."""
        self._settings = settings
        self._segmenter = Segmenter(settings.ignore, settings.privacy)
        self._tamper = TamperDetector(settings.ignore + settings.privacy)

    def is_stuck(self, elapsed: float) -> bool:
        """A library has outlasted all its timeouts, and only ending the process frees it."""
        self.source.busy_for += elapsed
        return self.source.busy_for > STUCK_SECONDS

    def _run(self, wait: float) -> None:
        source, backoff = self.source, Backoff(*RECONNECT_SECONDS)
        if wait:
            source.health.failed(Status.QUARANTINED)
        is_first = True
        while source.rest(wait):
            source.losses.add("reconnects", not is_first)
            is_first, began = False, time.monotonic()
            if not (cause := self._watch()):
                return
            source.health.failed(cause)
            now = time.monotonic()
            wait = max(RECONNECT_SECONDS[0], backoff.failed(now) - (now - began))
            if cause is Status.TOO_LARGE:
                wait = TOO_LARGE_SECONDS

    def _watch(self) -> Status | None:
        """Cut one connection's frames. Returns why it ended, or None when stopped."""
        self._tamper = TamperDetector(self._settings.ignore + self._settings.privacy)
        try:
            for picture in self.source.pictures():
                self.source.flaw = ""
                self._push(picture)
        except StreamError as error:
            self.source.flaw = error.detail
            return error.cause
        except Exception:  # One camera's odd frame must not end the others.
            traceback.print_exc()
            return Status.UNREADABLE
        return None

    def _push(self, picture: Picture) -> None:
        rotated(picture.frame, self._settings.rotate)
        before, self.latest = self.latest, picture
        segments = self._segmenter.push(picture.time, picture.frame)
        # Across a gap the segmenter holds the last picture, which nobody saw at that time.
        if segments and before and not picture.after_gap:
            for segment in segments[-MAX_SEGMENTS_A_FRAME:]:
                self._hand_over(segment, before.frame, picture.received)
        if picture.frame.key_frame:
            self._tamper.keyframe(picture.time, picture.frame)

    def _hand_over(self, segment: Segment, frame: av.VideoFrame, received: float) -> None:
        if fault := self._tamper.fault(segment):
            self.source.health.skipping(fault)
            return
        self.source.health.segment(received)
        if segment.motion.figures.area:
            self._moved_at = segment.end
        is_lively = segment.end - self._moved_at <= LIVELY_SECONDS
        if self._submit(QueuedSegment(segment, frame, received, is_lively)):
            self.source.losses.add("dropped_segments")
