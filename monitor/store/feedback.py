"""Alerts' features, and what of them is handed to retraining."""

from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import BaseModel

from monitor.messages import TimedFeatures
from monitor.store.alert import Alert, Kind, Verdict
from monitor.store.alerts_db import Alerts
from monitor.store.evidence import EvidenceFiles, Piece
from monitor.store.io_worker import IOWorker
from prodisc.features import FeatureSpec
from prodisc.settings import CameraSettings
from prodisc.verdicts import Archive, Note, Stretch, decode_features, encode_features


class _Header(BaseModel):
    format_version: Literal[1, 2] = 2
    spec: FeatureSpec
    settings: CameraSettings


class Feedback:
    """Features age with their alert's pictures. A verdict copies them to the archive, for good."""

    def __init__(
        self, archive: Archive, alerts: Alerts, evidence: EvidenceFiles, io: IOWorker
    ) -> None:
        self._archive, self._alerts = archive, alerts
        self._evidence, self._io = evidence, io
        self.is_behind = True  # A crash or a full disk may have kept a verdict from the archive.

    def keep_features(self, id: str, features: TimedFeatures, settings: CameraSettings) -> None:
        header = _Header(spec=features.spec, settings=settings)
        data = encode_features(
            header, features.times, features.values, features.scores, features.looks
        )
        self._evidence.save(id, Piece.FEATURES, data)

    def features(self, id: str) -> TimedFeatures | None:
        """From the alert's evidence, or once that has expired, from its training example."""
        if found := self._read(id):
            return found[0]
        if not (kept := self._archive.verdict(id)):
            return None
        spec = FeatureSpec(kind="foreign", width=kept.features.shape[1])  # It has only a digest.
        scores = np.zeros(len(kept.times), np.float32)
        return TimedFeatures(spec, kept.times, kept.features, scores, kept.looks)

    def archive_verdicts(self) -> None:
        """Bring the training examples up to date with the stored verdicts."""
        self._io.add("keep a verdict for retraining", self._archive_changes)

    def renew_verdict(self, id: str) -> None:
        """An alert that was judged while open has now got the rest of its features."""
        self._alerts.mark_unarchived(id)
        self.archive_verdicts()

    def keep_calm(self, camera: str, features: TimedFeatures, settings: CameraSettings) -> None:
        start, spec = features.times[0], features.spec.fingerprint
        note = Note(camera=camera, verdict="calm", start=start, rows=spec, settings=settings)
        stretch = Stretch(note, features.times, features.values, features.looks)
        self._io.add("keep calm features for retraining", lambda: self._archive.keep_calm(stretch))

    def keep_model(self, content: bytes) -> None:
        self._io.add("copy the model", lambda: self._archive.keep_running_model(content))

    def _archive_changes(self) -> None:
        self.is_behind = True
        if (changes := self._alerts.unarchived()) is not None:
            for change, id in changes:
                if alert := self._alerts.get(id):
                    self._archive_verdict(alert)
                self._alerts.mark_archived(change)
            self.is_behind = False

    def _archive_verdict(self, alert: Alert) -> None:
        verdict = _archived_as(alert)
        if verdict and (found := self._read(alert.id)):
            features, settings = found
            note = Note(
                camera=alert.camera,
                verdict=verdict,
                start=alert.started_at,
                rows=features.spec.fingerprint,
                settings=settings,
                description=alert.description,
            )
            stretch = Stretch(note, features.times, features.values, features.looks)
            self._archive.keep_verdict(alert.id, stretch)
        elif verdict and (kept := self._archive.verdict(alert.id)):
            note = kept.note.model_copy(update={"verdict": verdict})
            self._archive.keep_verdict(alert.id, replace(kept, note=note))
        else:
            self._archive.withdraw_verdict(alert.id)

    def _read(self, id: str) -> tuple[TimedFeatures, CameraSettings] | None:
        try:
            data = self._evidence.read(id, Piece.FEATURES) or b""
            header, times, values, scores, looks = decode_features(data, _Header)
        except ValueError:  # gone, or cut short by a power cut
            return None
        if scores is None:
            return None
        return TimedFeatures(header.spec, times, values, scores, looks), header.settings


def _archived_as(alert: Alert) -> Literal["real", "false", "missed"] | None:
    if alert.verdict is Verdict.REAL:
        return "missed" if alert.kind is Kind.MISSED else "real"
    return "false" if alert.verdict and alert.kind is Kind.ANOMALY else None
