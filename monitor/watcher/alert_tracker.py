"""Scores one camera's features, tracks its open alerts, and picks the features worth keeping."""

import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar
from uuid import uuid4

import numpy as np

from monitor import messages
from monitor.ingest.clip_writer import MISSED_EVENT_SECONDS, ClipWriter
from monitor.ingest.packets import unix_time
from monitor.ingest.reconnect_loop import QueuedSegment
from monitor.watcher.second_looks import Look
from prodisc.detector.hysteresis import CALM, Hysteresis
from prodisc.detector.model import Model
from prodisc.detector.rules import AlertKey, SegmentScore
from prodisc.detector.scoring import ANOMALY, Scorer
from prodisc.detector.second_look import Confirmation
from prodisc.features import SEGMENT_SECONDS, Floats, stored_looks
from prodisc.settings import BUILT_IN_EVENTS

RECENT_SEGMENTS = round(MISSED_EVENT_SECONDS / SEGMENT_SECONDS)
MAX_ALERT_SEGMENTS = RECENT_SEGMENTS + 120
WARM_UP_SEGMENTS = 10  # A new watcher's first scores come from a window that is still filling.

STRETCH_SEGMENTS = 60
MARGIN_SECONDS = 60.0  # Longer than a missed event reaches back, so one spoils its stretch.
PERIOD_SECONDS = 900.0

_BUILT_IN = (*BUILT_IN_EVENTS, ANOMALY)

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
    scores: Mapping[AlertKey, float]
    look: Floats | None


@dataclass
class _TrackedAlert:
    key: AlertKey
    segments: list[_ScoredSegment]
    is_resumed: bool = False  # Another watcher saw its onset.
    # Set from its handover until this watcher sees the event too. It tells when the event is over.
    unconfirmed: Hysteresis | None = None


class AlertTracker:
    """Each event and phrase has its own alert under each rule, so several may be open at once."""

    def __init__(
        self,
        added: messages.AddCamera,
        scorer: Scorer,
        model: Model,
        clips: ClipWriter,
        send: messages.Send,
    ) -> None:
        self.scorer = scorer
        self._camera, self._model, self._clips, self._send = added.camera, model, clips, send
        self._recent: deque[_ScoredSegment] = deque(maxlen=RECENT_SEGMENTS)
        self._calm: CalmSampler[_ScoredSegment] = CalmSampler()
        self._open: dict[str, _TrackedAlert] = {}
        for id, (threshold, event, rule) in added.open_alerts.items():
            hysteresis = Hysteresis(threshold, model.params.hysteresis)
            key = AlertKey(rule, event)
            self._open[id] = _TrackedAlert(key, [], is_resumed=True, unconfirmed=hysteresis)
        self._time = 0.0
        self._alerted_at: dict[AlertKey, float] = {}  # when each last had an open alert
        self.urgency = 0.0  # how near a new alert is, by the latest scores
        self._last_look: messages.LookResult | None = None

    @property
    def is_alerting(self) -> bool:
        return bool(self._open)

    def begin(self, queued: QueuedSegment, vector: Floats) -> bool:
        """Whether a second look is due. Raises InputError if the vector is not a number."""
        return self.scorer.begin(queued.segment.end, vector, queued.segment)

    def finish(self, queued: QueuedSegment, vector: Floats, look: Look | None) -> None:
        """Score the segment that was begun. `look` is the one that was due, with its result."""
        embeddings, result = (look.embeddings, look.result) if look else (None, None)
        self._time, self._last_look = queued.segment.end, result or self._last_look
        score = self.scorer.finish(embeddings)
        scores = {key: each.score for key, each in score.by_rule.items()}
        scored = _ScoredSegment(self._time, queued.received, vector, scores, embeddings)
        untold = (each for each in score.by_rule.values() if not each.is_open)
        self.urgency = max((each.score / each.threshold for each in untold), default=0)
        for id, alert in list(self._open.items()):
            latest = score.by_rule.get(alert.key)
            if not alert.unconfirmed and not (latest and latest.is_open and not latest.ended):
                self._end(id, (latest and latest.ended) or CALM, queued.received)
        self._recent.append(scored)
        own = {id: scores.get(alert.key, 0) for id, alert in self._open.items()}
        latency = time.monotonic() - queued.received
        self._send(messages.Scored(self._camera, score.score, latency, own, result))
        for alert in self._open.values():
            if len(alert.segments) < MAX_ALERT_SEGMENTS:
                alert.segments.append(scored)
        for key in (key for key, each in score.by_rule.items() if each.opened):
            self._open_alert(queued, score, key)
        self._clips.send_lead_ins()
        self._end_unconfirmed(scored)
        if self._open:
            self._alerted_at |= {alert.key: self._time for alert in self._open.values()}
            self._calm.disturb(self._time)
        elif stretch := self._calm.step(self._time, scored):
            self._send(messages.CalmSample(self._camera, self._timed(stretch)))

    def interrupt(self, reason: str) -> None:
        self.scorer.interrupt()
        self._calm.disturb(self._time)
        for id in [id for id, alert in self._open.items() if not alert.unconfirmed]:
            self._end(id, reason, time.monotonic())

    def change_model(self, scorer: Scorer, model: Model) -> None:
        self.interrupt("model changed")
        self._recent.clear()
        self.scorer, self._model = scorer, model

    def dismiss(
        self, alert_id: str, features: messages.TimedFeatures | None, event: str | None
    ) -> None:
        """Learn that an alert was normal, and end it if it is open."""
        if (alert := self._open.get(alert_id)) and not alert.unconfirmed:
            features = self._timed(alert.segments)
        # Suppressions do not reach a phrase that is judged on crops. They could only hide a real
        # event that happened beside it.
        is_on_crops = event and event not in _BUILT_IN and self._model.params.phrases
        if features and features.spec.width == self._model.spec.width and not is_on_crops:
            self.scorer.dismiss(features.values, alert_id, looks=stored_looks(features.looks))
        self.forget(alert_id, "false alarm")

    def forget(self, alert_id: str, reason: str) -> None:
        """End an alert that the hub has ended already, and leave the camera's others."""
        if (alert := self._open.get(alert_id)) and alert.unconfirmed:
            del self._open[alert_id]
        elif alert:
            self.scorer.close(alert.key.event, alert.key.rule)
            self._end(alert_id, reason, time.monotonic())

    def capture_missed(self, event_id: str, snapshot: bytes | None) -> None:
        now = time.monotonic()
        recent = self._timed(
            [each for each in self._recent if now - each.received <= MISSED_EVENT_SECONDS]
        )
        self._calm.disturb(self._time)
        self._send(messages.MissedEvent(self._camera, event_id, time.time(), snapshot, recent))

    def _open_alert(self, queued: QueuedSegment, score: SegmentScore, key: AlertKey) -> None:
        if id := next((id for id, alert in self._open.items() if alert.key == key), None):
            self._open[id].unconfirmed = None
            self._send(messages.AlertResumed(self._camera, id))
        else:
            id, lead_in, own = str(uuid4()), self._lead_in(key), score.by_rule[key]
            self._open[id] = _TrackedAlert(key, lead_in)
            needed_look = score.second_look is not Confirmation.NOT_NEEDED
            self._send(
                messages.AlertOpened(
                    self._camera,
                    id,
                    unix_time(queued.received),
                    own.score,
                    own.threshold,
                    own.description,
                    queued.segment.motion.box,
                    self._clips.snapshot(queued.frame, queued.received),
                    self._timed(lead_in, key),
                    key.event,
                    key.rule,
                    self._last_look if needed_look and key.event in _BUILT_IN else None,
                )
            )
        self._clips.alert_opened(id, queued.received, queued.frame)

    def _lead_in(self, key: AlertKey) -> list[_ScoredSegment]:
        """It stops short of the last such alert, which must not share this one's verdict."""
        alerted = self._alerted_at.items()
        alike = (at for other, at in alerted if other == key or other.event in _BUILT_IN)
        since = max([self._time - MISSED_EVENT_SECONDS, *alike])
        return [each for each in self._recent if each.end > since]

    def _end_unconfirmed(self, latest: _ScoredSegment) -> None:
        """Those whose event was over before this watcher took the camera."""
        for id, alert in list(self._open.items()):
            is_warm = len(alert.segments) > WARM_UP_SEGMENTS
            score = latest.scores.get(alert.key, 0) if is_warm else 1.0
            if alert.unconfirmed and not alert.unconfirmed.step(latest.end, score):
                self._end(id, CALM, latest.received)

    def _end(self, id: str, reason: str, moment: float) -> None:
        alert = self._open.pop(id)
        features = None if alert.is_resumed else self._timed(alert.segments, alert.key)
        self._send(messages.AlertEnded(self._camera, id, unix_time(moment), reason, features))
        self._clips.alert_ended(id, moment)

    def _timed(
        self, stretch: Sequence[_ScoredSegment], key: AlertKey | None = None
    ) -> messages.TimedFeatures:
        """With this alert's scores, or else the highest.

        Dated from one reading of the wall clock, so that a step of it cannot fall inside.
        """
        spec = self._model.spec
        origin = unix_time(stretch[-1].received) - stretch[-1].end if stretch else 0.0
        scores = [x.scores.get(key, 0) if key else max([0, *x.scores.values()]) for x in stretch]
        return messages.TimedFeatures(
            spec,
            np.array([origin + each.end for each in stretch]),
            np.array([each.vector for each in stretch], np.float32).reshape(-1, spec.width),
            np.array(scores, np.float32),
            {index: each.look for index, each in enumerate(stretch) if each.look is not None},
        )
