"""Scores one camera's features, tracks its open alerts, and picks the features worth keeping."""

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar
from uuid import uuid4

import numpy as np

from monitor import messages
from monitor.ingest.clip_writer import MISSED_EVENT_SECONDS, ClipWriter, jpeg
from monitor.ingest.packets import unix_time
from monitor.ingest.reconnect_loop import QueuedSegment
from prodisc.detector.hysteresis import NEW_EVENT, Hysteresis
from prodisc.detector.model import Model
from prodisc.detector.rules import SegmentScore
from prodisc.detector.scoring import Scorer
from prodisc.features import SEGMENT_SECONDS, FeatureSpec, Floats

RECENT_SEGMENTS = round(MISSED_EVENT_SECONDS / SEGMENT_SECONDS)
MAX_ALERT_SEGMENTS = RECENT_SEGMENTS + 120
WARM_UP_SEGMENTS = 10  # A new watcher's first scores come from a window that is still filling.

STRETCH_SEGMENTS = 60
MARGIN_SECONDS = 60.0  # Longer than a missed event reaches back, so one spoils its stretch.
PERIOD_SECONDS = 900.0

Item = TypeVar("Item")


class CalmSampler(Generic[Item]):
    """Picks stretches well away from any alert: it rests, collects, then waits out the margin."""

    def __init__(self) -> None:
        self._stretch: list[Item] = []
        self._rest_until = self._last = 0.0

    def step(self, time: float, item: Item) -> list[Item] | None:
        """Take a calm segment, and return a stretch once its margin has passed."""
        if len(self._stretch) == STRETCH_SEGMENTS:
            if time - self._last >= MARGIN_SECONDS:
                stretch, self._stretch = self._stretch, []
                self._rest_until = time + PERIOD_SECONDS
                return stretch
        elif time >= self._rest_until:
            if time - self._last > 1.5 * SEGMENT_SECONDS:
                self._stretch.clear()
            self._stretch.append(item)
            self._last = time
        return None

    def disturb(self, time: float) -> None:
        """Something happened, or nobody could see whether it did."""
        self._stretch.clear()
        self._rest_until = max(self._rest_until, time + MARGIN_SECONDS)


class _ScoredSegment(NamedTuple):
    end: float  # on the camera's clock
    received: float  # on the monotonic clock
    vector: Floats
    score: float


@dataclass
class _TrackedAlert:
    segments: list[_ScoredSegment]
    is_resumed: bool = False  # Another watcher saw its onset.
    # Set from its handover until this watcher sees the event too. It tells when the event is over.
    unconfirmed: Hysteresis | None = None


class AlertTracker:
    def __init__(
        self,
        added: messages.AddCamera,
        scorer: Scorer,
        model: Model,
        clips: ClipWriter,
        send: messages.Send,
    ) -> None:
        self.scorer = scorer
        self._camera, self._spec, self._clips, self._send = added.camera, model.spec, clips, send
        self._recent: deque[_ScoredSegment] = deque(maxlen=RECENT_SEGMENTS)
        self._calm: CalmSampler[_ScoredSegment] = CalmSampler()
        self._open: dict[str, _TrackedAlert] = {}
        for id, threshold in added.open_alerts.items():
            hysteresis = Hysteresis(threshold, model.params.hysteresis)
            self._open[id] = _TrackedAlert([], is_resumed=True, unconfirmed=hysteresis)
        self._time = self._calm_since = 0.0

    @property
    def is_alerting(self) -> bool:
        return bool(self._open)

    def step(self, queued: QueuedSegment, vector: Floats) -> None:
        """Raises InputError, and says nothing, if the vector or its score is not a number."""
        self._time = queued.segment.end
        score = self.scorer.step(self._time, vector)
        # A view of the vector would keep its whole batch alive.
        scored = _ScoredSegment(self._time, queued.received, vector.copy(), score.score)
        if score.opened or not score.alert:
            self._end_confirmed(next(iter(score.ended.values()), NEW_EVENT), queued.received)
        self._recent.append(scored)
        self._send(messages.Scored(self._camera, score.score, time.monotonic() - queued.received))
        for alert in self._open.values():
            if len(alert.segments) < MAX_ALERT_SEGMENTS:
                alert.segments.append(scored)
        if score.opened:
            self._open_alert(queued, score)
        self._end_unconfirmed(scored)
        if self._open:
            self._calm_since = self._time
            self._calm.disturb(self._time)
        elif stretch := self._calm.step(self._time, scored):
            self._send(messages.CalmSample(self._camera, self._timed(stretch)))

    def interrupt(self, reason: str) -> None:
        self.scorer.interrupt()
        self._calm.disturb(self._time)
        self._end_confirmed(reason, time.monotonic())

    def change_model(self, scorer: Scorer, spec: FeatureSpec) -> None:
        self.interrupt("model changed")
        self._recent.clear()
        self.scorer, self._spec = scorer, spec

    def dismiss(self, alert_id: str, features: messages.TimedFeatures | None) -> None:
        """Learn that an alert was normal, and end it if it is open."""
        if (alert := self._open.get(alert_id)) and not alert.unconfirmed:
            features = self._timed(alert.segments)
        if features and features.spec.width == self._spec.width:  # also from an earlier model
            self.scorer.dismiss(features.values, alert_id)
        self.forget(alert_id, "false alarm")

    def forget(self, alert_id: str, reason: str) -> None:
        """End an alert that the hub has ended already."""
        if (alert := self._open.get(alert_id)) and alert.unconfirmed:
            del self._open[alert_id]
        elif alert:
            self.interrupt(reason)

    def capture_missed(self, event_id: str, snapshot: bytes | None) -> None:
        now = time.monotonic()
        recent = self._timed(
            [each for each in self._recent if now - each.received <= MISSED_EVENT_SECONDS]
        )
        self._calm.disturb(self._time)
        self._send(messages.MissedEvent(self._camera, event_id, time.time(), snapshot, recent))

    def _open_alert(self, queued: QueuedSegment, score: SegmentScore) -> None:
        if id := next((id for id, alert in self._open.items() if alert.unconfirmed), None):
            self._open[id].unconfirmed = None
            self._send(messages.AlertResumed(self._camera, id))
        else:
            # The lead-in stops short of the last alert, which must not share this one's verdict.
            since = max(self._calm_since, self._time - MISSED_EVENT_SECONDS)
            id, lead_in = str(uuid4()), [each for each in self._recent if each.end > since]
            self._open[id] = _TrackedAlert(lead_in)
            self._send(
                messages.AlertOpened(
                    self._camera,
                    id,
                    unix_time(queued.received),
                    score.score,
                    self.scorer.threshold,
                    next(iter(score.opened.values())),
                    queued.segment.motion.box,
                    jpeg(queued.frame),
                    self._timed(lead_in),
                )
            )
        self._clips.alert_opened(id, queued.received, queued.frame)
        self._clips.send_lead_in(id)

    def _end_confirmed(self, reason: str, moment: float) -> None:
        for id in [id for id, alert in self._open.items() if not alert.unconfirmed]:
            self._end(id, reason, moment)

    def _end_unconfirmed(self, latest: _ScoredSegment) -> None:
        """Those whose event was over before this watcher took the camera."""
        for id, alert in list(self._open.items()):
            score = 1.0 if len(alert.segments) <= WARM_UP_SEGMENTS else latest.score
            if alert.unconfirmed and not alert.unconfirmed.step(latest.end, score):
                self._end(id, "calm", latest.received)

    def _end(self, id: str, reason: str, moment: float) -> None:
        alert = self._open.pop(id)
        features = None if alert.is_resumed else self._timed(alert.segments)
        self._send(messages.AlertEnded(self._camera, id, unix_time(moment), reason, features))
        self._clips.alert_ended(id, moment)

    def _timed(self, stretch: Sequence[_ScoredSegment]) -> messages.TimedFeatures:
        """Dated from one reading of the wall clock, so that a step of it cannot fall inside."""
        origin = unix_time(stretch[-1].received) - stretch[-1].end if stretch else 0.0
        return messages.TimedFeatures(
            self._spec,
            np.array([origin + each.end for each in stretch]),
            np.array([each.vector for each in stretch], np.float32).reshape(-1, self._spec.width),
            np.array([each.score for each in stretch], np.float32),
        )
