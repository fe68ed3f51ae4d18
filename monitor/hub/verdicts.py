"""Verdicts. The stored one is the truth, and each camera's suppressions follow it."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from monitor import messages
from monitor.hub.alerts import OpenAlerts
from monitor.hub.cameras import Cameras
from monitor.store import Alert, Kind, Store, Verdict

log = logging.getLogger(__name__)

MAX_FALSE_ALARMS = 128  # a camera's newest, which it is taught again
RESENT_PER_TICK = 4  # A watcher scores nothing while it learns one.


class Verdicts:
    """`lock` is the hub's. It is never held while the store is read."""

    def __init__(
        self,
        store: Store,
        alerts: OpenAlerts,
        cameras: Cameras,
        command: Callable[[Sequence[messages.Command]], None],
        lock: AbstractContextManager[object],
    ) -> None:
        self._store, self._alerts, self._cameras = store, alerts, cameras
        self._command, self._lock = command, lock
        self._judging = threading.Lock()  # Feedback depends on the verdict before it.
        self._reports: dict[str, tuple[str, ...]] = {}  # not yet compared with the store
        self._backlog: deque[str] = deque()  # alerts whose camera differs from the store

    def judge(self, id: str, verdict: Verdict | None, wall: float) -> tuple[Alert | None, bool]:
        """The alert, if it can have a verdict, and whether this changed it."""
        with self._judging:
            alert = self._alerts.get(id) or self._store.alerts.get(id)
            if not alert or alert.kind not in (Kind.ANOMALY, Kind.MISSED):
                return None, False
            if verdict is alert.verdict:
                return alert, False
            teaches = alert.kind is Kind.ANOMALY and Verdict.FALSE in (verdict, alert.verdict)
            feedback = self._feedback(alert, verdict) if teaches else None
            with self._lock:
                self._alerts.amend(id, verdict=verdict)
                if feedback and (camera := self._cameras.by_name.get(alert.camera)):
                    camera.feedback[feedback.command_id] = feedback
                    self._command([feedback])
                    if verdict is Verdict.FALSE:
                        self._alerts.end(id, wall, "false alarm")
            self._store.feedback.archive_verdicts()
            log.info("verdict %s: camera=%r id=%s", verdict or "withdrawn", alert.camera, id)
            return self._store.alerts.get(id) or alert, True

    def hear(self, report: messages.Taught) -> None:
        self._reports[report.camera] = report.false_alarms

    def tick(self) -> None:
        if self._reports or self._backlog:
            self._store.io.add("send cameras their verdicts", self._resend)

    def _resend(self) -> None:
        """What a camera lacks after a crash, a lost watcher or a new model, or should not have."""
        for camera, taught in list(self._reports.items()):
            newest = self._store.alerts.false_alarms(camera, MAX_FALSE_ALARMS)
            withdrawn = [id for id in taught if id not in newest and self._is_withdrawn(id)]
            self._backlog += [*withdrawn, *(id for id in newest if id not in taught)]
            with self._lock:
                if self._reports[camera] is taught:
                    del self._reports[camera]
        left = RESENT_PER_TICK
        while left and self._backlog:
            left -= self._send_again(self._backlog[0])
            self._backlog.popleft()

    def _is_withdrawn(self, id: str) -> bool:
        """An alert that has aged out of the store keeps its verdict."""
        alert = self._store.alerts.get(id)
        return alert is not None and alert.verdict is not Verdict.FALSE

    def _send_again(self, id: str) -> bool:
        with self._judging:
            if not (alert := self._store.alerts.get(id)):
                return False
            feedback = self._feedback(alert, alert.verdict)
            if isinstance(feedback, messages.FalseAlarm) and not feedback.features:
                return False
            with self._lock:
                self._command([feedback])
            return True

    def _feedback(self, alert: Alert, verdict: Verdict | None) -> messages.FeedbackCommand:
        if verdict is Verdict.FALSE:
            features = self._store.feedback.features(alert.id)
            return messages.FalseAlarm(alert.camera, alert.id, features, alert.event)
        return messages.Retract(alert.camera, alert.id)
