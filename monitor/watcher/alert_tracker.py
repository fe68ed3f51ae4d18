"""One camera's rows to scores, alerts and the rows that are kept of them."""

import time
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple
from uuid import uuid4

import numpy as np

from monitor import messages
from monitor.ingest.clip_writer import RECALL_SECONDS, ClipWriter, jpeg
from monitor.ingest.packets import unix_time
from monitor.ingest.reconnect_loop import QueuedSegment
from monitor.watcher.calm import CalmSampler
from prodisc.detector.scoring import Scorer, SegmentScore
from prodisc.features import SEGMENT_SECONDS, FeatureSpec, Floats

RECENT_ROWS = round(RECALL_SECONDS / SEGMENT_SECONDS)
MAX_ALERT_ROWS = RECENT_ROWS + 120


class _Scored(NamedTuple):
    end: float  # on the camera's clock
    received: float  # on the monotonic clock
    row: Floats
    score: float


class AlertTracker:
    def __init__(
        self,
        camera: str,
        scorer: Scorer,
        spec: FeatureSpec,
        recorder: ClipWriter,
        send: messages.Send,
    ) -> None:
        self.scorer = scorer
        self._camera, self._spec, self._recorder, self._send = camera, spec, recorder, send
        self._recent: deque[_Scored] = deque(maxlen=RECENT_ROWS)
        self._calm: CalmSampler[_Scored] = CalmSampler()
        self._alert_id: str | None = None
        self._alert_rows: list[_Scored] = []
        self._time = self._calm_since = 0.0

    def step(self, cut: QueuedSegment, row: Floats) -> None:
        """Raises InputError, and says nothing, if the row or its score is not a number."""
        self._time = cut.segment.end
        reading = self.scorer.step(self._time, row)
        # A view of the row would keep its whole batch alive.
        scored = _Scored(self._time, cut.received, row.copy(), reading.score)
        if reading.ended:
            self._end(reading.ended, cut.received)
        self._recent.append(scored)
        self._send(messages.Scored(self._camera, reading.score, time.monotonic() - cut.received))
        if reading.opened:
            self._open(cut, reading)
        elif self._alert_id and len(self._alert_rows) < MAX_ALERT_ROWS:
            self._alert_rows.append(scored)
        if self._alert_id:
            self._calm_since = self._time
            self._calm.disturb(self._time)
        elif stretch := self._calm.step(self._time, scored):
            self._send(messages.CalmSample(self._camera, self._timed(stretch)))

    def interrupt(self, reason: str) -> None:
        self.scorer.interrupt()
        self._calm.disturb(self._time)
        self._end(reason, time.monotonic())

    def change_model(self, scorer: Scorer, spec: FeatureSpec) -> None:
        self.interrupt("model changed")
        self._recent.clear()
        self.scorer, self._spec = scorer, spec

    def dismiss(self, alert_id: str, rows: messages.TimedFeatures | None) -> None:
        """Learn that an alert was normal, and end it if it is the open one."""
        if alert_id == self._alert_id:
            self.scorer.dismiss(self._timed(self._alert_rows).values, alert_id)
            self.interrupt("false alarm")
        elif rows and rows.spec == self._spec:
            self.scorer.dismiss(rows.values, alert_id)

    def recall(self, recall_id: str, snapshot: bytes | None) -> None:
        now = time.monotonic()
        rows = self._timed([each for each in self._recent if now - each.received <= RECALL_SECONDS])
        self._calm.disturb(self._time)
        self._send(messages.MissedEvent(self._camera, recall_id, time.time(), snapshot, rows))

    def _open(self, cut: QueuedSegment, reading: SegmentScore) -> None:
        # The lead-in stops short of the last alert, which must not share this one's verdict.
        since = max(self._calm_since, self._time - RECALL_SECONDS)
        self._alert_rows = [each for each in self._recent if each.end > since]
        self._alert_id = str(uuid4())
        self._send(
            messages.AlertOpened(
                self._camera,
                self._alert_id,
                unix_time(cut.received),
                reading.score,
                self.scorer.threshold,
                reading.description,
                cut.segment.motion.box,
                jpeg(cut.frame),
                self._timed(self._alert_rows),
            )
        )
        self._recorder.alert_opened(self._alert_id, cut.received, cut.frame)

    def _end(self, reason: str, moment: float) -> None:
        if alert_id := self._alert_id:
            rows = self._timed(self._alert_rows)
            self._alert_id, self._alert_rows = None, []
            self._send(messages.AlertEnded(self._camera, alert_id, unix_time(moment), reason, rows))
            self._recorder.alert_ended(alert_id, moment)

    def _timed(self, stretch: Sequence[_Scored]) -> messages.TimedFeatures:
        """Dated from one reading of the wall clock, so that a step of it cannot fall inside."""
        origin = unix_time(stretch[-1].received) - stretch[-1].end if stretch else 0.0
        return messages.TimedFeatures(
            self._spec,
            np.array([origin + each.end for each in stretch]),
            np.array([each.row for each in stretch], np.float32).reshape(-1, self._spec.width),
            np.array([each.score for each in stretch], np.float32),
        )
