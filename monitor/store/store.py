"""The parts of `data_dir`, opened and closed together."""

import math
from collections.abc import Container
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from monitor.store import schema
from monitor.store.ages import WaryClock
from monitor.store.alert import Alert
from monitor.store.alerts import Alerts, Curve
from monitor.store.database import Database
from monitor.store.evidence import Evidence, Limits
from monitor.store.feedback import Lessons
from monitor.store.io_worker import IOWorker
from monitor.store.learnt import Learnt
from monitor.store.outbox import StoredOutbox
from monitor.store.scores import Scores
from prodisc.errors import InputError
from prodisc.verdicts import Archive

SWEEP_SECONDS = 60.0
CURVE_MARGIN_SECONDS = 10.0
MAX_CURVE_SECONDS = 3600.0


class Store:
    def __init__(self, data_dir: Path, limits: Limits, now: float, wall: float) -> None:
        """Raises InputError, and changes nothing, if a database is damaged or too new."""
        self._clock, self._swept_at = WaryClock(now, wall), -math.inf
        with ExitStack() as opened:
            self._chores = IOWorker()
            try:
                data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
                self.evidence = Evidence(data_dir / "evidence", self._chores, limits, wall)
            except OSError as error:
                raise InputError(f"data_dir {data_dir}: cannot be used: {error.strerror}") from None
            self._database = Database(data_dir / "alerts.db", schema.ALERTS)
            opened.enter_context(closing(self._database))
            self._history = Database(data_dir / "scores.db", schema.SCORES, is_precious=False)
            opened.enter_context(closing(self._history))
            opened.enter_context(closing(self._chores))
            self._opened = opened.pop_all()
        self.alerts, self.scores = Alerts(self._database), Scores(self._history)
        self.outbox = StoredOutbox(self._database)
        self.learnt = Learnt(data_dir / "learnt", self._chores)
        self.archive = Archive(data_dir)
        self.lessons = Lessons(self.archive, self.alerts, self.evidence, self._chores)

    @property
    def is_healthy(self) -> bool:
        return not (self._database.fault or self._history.fault or self._chores.failed_lately)

    def curve(self, alert: Alert) -> Curve:
        """The scores stored with an alert, and then the camera's history to just past its end."""
        times, scores = self.alerts.curve(alert.id)
        since = times[-1] if len(times) else alert.started_at - CURVE_MARGIN_SECONDS
        until = min((alert.ended_at or math.inf) + CURVE_MARGIN_SECONDS, since + MAX_CURVE_SECONDS)
        later_times, later_scores = self.scores.between(alert.camera, since, until)
        return np.append(times, later_times), np.append(scores, later_scores)

    def tidy(self, now: float, wall: float, cameras: Container[str]) -> None:
        """Call every second or so."""
        self._clock.observe(now, wall)
        self.evidence.stamp = self._clock.latest
        if now - self._swept_at >= SWEEP_SECONDS:
            self._swept_at, today, horizon = now, self._clock.earliest, self._clock.horizon
            self._chores.add("delete old evidence", lambda: self.evidence.sweep(today, horizon))
            self._chores.add(
                "delete old scores", lambda: self.scores.forget_removed(cameras, today)
            )

    def flush(self) -> None:
        """Wait until all that was handed over is written, or is known to be held up."""
        self.scores.flush()
        self._chores.wait()
        self._database.wait()
        self._history.wait()

    def close(self) -> None:
        self.scores.flush()
        self._opened.close()
