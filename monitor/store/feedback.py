"""Alerts' feature rows, and what of them is handed to retraining."""

from typing import Literal

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ValidationError

from monitor.messages import TimedFeatures
from monitor.store.alert import Alert, Kind, Verdict
from monitor.store.alerts import Alerts
from monitor.store.evidence import Evidence, Piece
from monitor.store.io_worker import IOWorker
from prodisc.features import FeatureSpec
from prodisc.settings import CameraSettings
from prodisc.verdicts import Archive, Note, Stretch

_ARRAYS = ("times", "values", "scores")


class _About(BaseModel):
    format_version: Literal[1] = 1
    spec: FeatureSpec
    settings: CameraSettings


class Lessons:
    """Rows age with their alert's pictures. A verdict copies them to the archive, for good."""

    def __init__(
        self, archive: Archive, alerts: Alerts, evidence: Evidence, chores: IOWorker
    ) -> None:
        self._archive, self._alerts = archive, alerts
        self._evidence, self._chores = evidence, chores

    def keep_rows(self, id: str, rows: TimedFeatures, settings: CameraSettings) -> None:
        about = _About(spec=rows.spec, settings=settings).model_dump_json().encode()
        arrays = {name: np.ascontiguousarray(getattr(rows, name)) for name in _ARRAYS}
        data = safetensors.numpy.save({**arrays, "about": np.frombuffer(about, np.uint8)})
        self._evidence.save(id, Piece.ROWS, data)

    def rows(self, id: str) -> TimedFeatures | None:
        found = self._read(id)
        return found[0] if found else None

    def keep_verdict(self, alert: Alert) -> None:
        """Bring the archive up to date with this alert's verdict, or its lack of one."""
        self._chores.add("keep a verdict for retraining", lambda: self._archive_verdict(alert))

    def renew_verdict(self, id: str) -> None:
        """An alert that was judged while open has now got the rest of its rows."""

        def renew() -> None:
            if (alert := self._alerts.get(id)) and alert.verdict:
                self._archive_verdict(alert)

        self._chores.add("keep a verdict for retraining", renew)

    def keep_calm(self, camera: str, rows: TimedFeatures, settings: CameraSettings) -> None:
        start, spec = rows.times[0], rows.spec.fingerprint
        note = Note(camera=camera, verdict="calm", start=start, rows=spec, settings=settings)
        stretch = Stretch(note, rows.times, rows.values)
        self._chores.add("keep calm rows for retraining", lambda: self._archive.keep_calm(stretch))

    def keep_model(self, content: bytes) -> None:
        self._chores.add("copy the model", lambda: self._archive.keep_running_model(content))

    def _archive_verdict(self, alert: Alert) -> None:
        verdict, found = _archived_as(alert), self._read(alert.id)
        if not (verdict and found):  # With the rows gone, an earlier verdict must still not stand.
            self._archive.withdraw_verdict(alert.id)
            return
        rows, settings = found
        note = Note(
            camera=alert.camera,
            verdict=verdict,
            start=alert.started_at,
            rows=rows.spec.fingerprint,
            settings=settings,
            description=alert.description,
        )
        self._archive.keep_verdict(alert.id, Stretch(note, rows.times, rows.values))

    def _read(self, id: str) -> tuple[TimedFeatures, CameraSettings] | None:
        try:
            arrays = safetensors.numpy.load(self._evidence.read(id, Piece.ROWS) or b"")
            about = _About.model_validate_json(arrays.pop("about").tobytes())
        except (safetensors.SafetensorError, ValidationError):  # gone, or cut short by a power cut
            return None
        return TimedFeatures(about.spec, **arrays), about.settings


def _archived_as(alert: Alert) -> Literal["real", "false", "missed"] | None:
    if alert.verdict is Verdict.REAL:
        return "missed" if alert.kind is Kind.MISSED else "real"
    return "false" if alert.verdict and alert.kind is Kind.ANOMALY else None
