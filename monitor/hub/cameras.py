"""What the hub knows of one camera."""

import math
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from monitor.config import Camera
from monitor.health import Status
from monitor.messages import FeedbackCommand
from monitor.store import Alert, Muted
from prodisc.settings import CameraSettings

PEAK_SECONDS = 60.0
STALE_SECONDS = 10.0


class CameraView(NamedTuple):
    """A camera at one moment, for other threads."""

    name: str
    status: Status
    is_scored: bool
    score: float | None  # None while it is not being scored, like `peak`
    peak: float | None  # the last minute's highest
    threshold: float | None
    settings: CameraSettings
    alert: Alert | None  # the open anomaly
    armed: bool
    trial: bool
    alerts: int
    scored_segments: int
    dropped_segments: int
    damaged_frames: int
    reconnects: int


@dataclass
class CameraState:
    """Times are on the monotonic clock."""

    name: str
    config: Camera
    settings: CameraSettings  # as its watcher has them
    armed: bool
    refused: CameraSettings | None = None  # by its watcher; only a reload tries them again
    lessons: list[FeedbackCommand] = field(default_factory=list)  # not yet in what it has learnt
    status: Status = Status.CONNECTING
    alert_id: str | None = None  # of the open anomaly
    alert_peak: float = 0.0
    score: float = 0.0
    alerts: int = 0
    scored_segments: int = 0
    dropped_segments: int = 0
    damaged_frames: int = 0
    reconnects: int = 0
    _scored_at: float = -math.inf
    _peaks: deque[tuple[float, float]] = field(default_factory=deque)  # falling scores, by time

    @property
    def muted(self) -> Muted | None:
        """Why an anomaly would not be sent just now."""
        if self.config.trial:
            return Muted.TRIAL
        return None if self.armed else Muted.DISARMED

    def record(self, now: float, score: float) -> None:
        self.score, self._scored_at = score, now
        self.scored_segments += 1
        self.alert_peak = max(self.alert_peak, score)
        while self._peaks and self._peaks[-1][1] <= score:
            self._peaks.pop()
        self._peaks.append((now, score))
        while now - self._peaks[0][0] > PEAK_SECONDS:
            self._peaks.popleft()

    def is_scored(self, now: float) -> bool:
        """Judged by the scores themselves, so that a hung watcher cannot look healthy."""
        return self.status is Status.WATCHING and now - self._scored_at < STALE_SECONDS

    def view(self, now: float, model_level: float | None, alert: Alert | None) -> CameraView:
        is_scored = self.is_scored(now)
        recent = (score for at, score in self._peaks if now - at <= PEAK_SECONDS)
        return CameraView(
            name=self.name,
            status=self.status,
            is_scored=is_scored,
            score=self.score if is_scored else None,
            peak=next(recent) if is_scored else None,
            threshold=self.settings.threshold or model_level,
            settings=self.settings,
            alert=alert,
            armed=self.armed,
            trial=self.config.trial,
            alerts=self.alerts,
            scored_segments=self.scored_segments,
            dropped_segments=self.dropped_segments,
            damaged_frames=self.damaged_frames,
            reconnects=self.reconnects,
        )
