"""The parts of `data_dir`, opened and closed together."""

import hashlib
import math
from collections.abc import Collection
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from monitor.store import alerts_db, scores_db
from monitor.store.alert import Alert
from monitor.store.alerts_db import Alerts, Curve, StoredOutbox
from monitor.store.database import Database
from monitor.store.evidence import EvidenceFiles, Limits, RetentionClock
from monitor.store.feedback import Feedback
from monitor.store.io_worker import IOWorker
from monitor.store.scores_db import Scores
from prodisc.errors import InputError
from prodisc.files import replacing
from prodisc.verdicts import Archive

SWEEP_SECONDS = 60.0
RETRY_SECONDS = 5.0
REMOVED_BASELINE_SECONDS = 30 * 24 * 3600.0
CURVE_MARGIN_SECONDS = 10.0
MAX_CURVE_SECONDS = 3600.0


class Baselines:
    """Each camera's, across restarts. The bytes are the detector's own, with its format version."""

    def __init__(self, folder: Path, io: IOWorker) -> None:
        self._folder, self._io = folder, io
        self._latest: dict[str, bytes] = {}  # so that a new watcher gets it on a full disk too

    def load(self, camera: str) -> bytes | None:
        try:
            return self._latest.get(camera) or self._path(camera).read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            self._io.complain(f"read the baseline of camera {camera!r}", error)
            return None

    def save(self, camera: str, data: bytes) -> None:
        self._latest[camera] = data
        self._io.add(f"keep the baseline of camera {camera!r}", lambda: self._write(camera))

    def forget_removed(self, cameras: Collection[str], now: float) -> None:
        """Also deletes the drafts that crashes left."""
        for path in set(self._folder.glob("*" + "[0-9a-f]" * 64)) - set(map(self._path, cameras)):
            if path.stat().st_mtime < now - REMOVED_BASELINE_SECONDS:
                path.unlink()

    def _write(self, camera: str) -> None:
        with replacing(self._path(camera)) as draft:
            draft.write_bytes(self._latest[camera])

    def _path(self, camera: str) -> Path:
        # A name may hold slashes, or differ from another only in case.
        return self._folder / hashlib.sha256(camera.encode()).hexdigest()


class Store:
    def __init__(self, data_dir: Path, limits: Limits, now: float, wall: float) -> None:
        """Raises InputError, and changes nothing, if a database is damaged or too new."""
        self._clock = RetentionClock(now, wall)
        self._swept_at = self._retried_at = -math.inf
        with ExitStack() as opened:
            self.io = IOWorker()
            try:
                data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
                self.evidence = EvidenceFiles(data_dir / "evidence", self.io, limits, wall)
            except OSError as error:
                raise InputError(f"data_dir {data_dir}: cannot be used: {error.strerror}") from None
            self._database = Database(data_dir / "alerts.db", alerts_db.MIGRATIONS)
            opened.enter_context(closing(self._database))
            self._history = Database(
                data_dir / "scores.db", scores_db.MIGRATIONS, is_precious=False
            )
            opened.enter_context(closing(self._history))
            opened.enter_context(closing(self.io))
            self._opened = opened.pop_all()
        self.alerts, self.scores = Alerts(self._database), Scores(self._history)
        self.outbox = StoredOutbox(self._database)
        self.baselines = Baselines(data_dir / "learnt", self.io)
        self.archive = Archive(data_dir)
        self.feedback = Feedback(self.archive, self.alerts, self.evidence, self.io)

    @property
    def is_healthy(self) -> bool:
        return not (self._database.fault or self._history.fault or self.io.failed_lately)

    def curve(self, alert: Alert) -> Curve:
        """The scores stored with an alert, and then the camera's history to just past its end."""
        times, scores = self.alerts.curve(alert.id)
        since = times[-1] if len(times) else alert.started_at - CURVE_MARGIN_SECONDS
        until = min((alert.ended_at or math.inf) + CURVE_MARGIN_SECONDS, since + MAX_CURVE_SECONDS)
        later_times, later_scores = self.scores.between(alert.camera, since, until)
        return np.append(times, later_times), np.append(scores, later_scores)

    def tidy(self, now: float, wall: float, cameras: Collection[str]) -> None:
        """Call every second or so."""
        self._clock.observe(now, wall)
        self.evidence.stamp = self._clock.latest
        if now - self._swept_at >= SWEEP_SECONDS:
            self._swept_at, today, horizon = now, self._clock.earliest, self._clock.horizon
            self.io.add("delete old evidence", lambda: self.evidence.sweep(today, horizon))
            self.io.add("delete old scores", lambda: self.scores.forget_removed(cameras, today))
            self.io.add("delete old samples", lambda: self.archive.expire_calm(today))
            self.io.add(
                "delete old baselines", lambda: self.baselines.forget_removed(cameras, today)
            )
        if self.feedback.is_behind and now - self._retried_at >= RETRY_SECONDS:
            self._retried_at = now
            self.feedback.archive_verdicts()

    def flush(self) -> None:
        """Wait until all that was handed over is written, or is known to be held up."""
        self.scores.flush()
        self.io.wait()
        self._database.wait()
        self._history.wait()

    def close(self) -> None:
        self.scores.flush()
        if self.feedback.is_behind:
            self.feedback.archive_verdicts()
        self._opened.close()
