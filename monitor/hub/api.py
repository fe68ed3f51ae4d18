"""All that a person or a script can ask of the hub. The web layer uses nothing else of it."""

import logging
import subprocess
import sys
import threading
from pathlib import Path

from monitor.config import Config
from monitor.hub.cameras import CameraView
from monitor.hub.hub import Hub
from monitor.processes import python_environment
from monitor.store import Alert, Kind, Piece, Verdict
from prodisc.errors import InputError

__all__ = ["Alert", "CameraView", "HubApi", "Kind", "Verdict"]

log = logging.getLogger(__name__)

CONVERSION_SECONDS = 120.0


class HubApi:
    """Any thread may call it. Times are Unix times, and pictures are JPEG."""

    def __init__(self, hub: Hub) -> None:
        self._hub, self._store = hub, hub.store
        # One at a time spares the cameras' cores, and a browser asks several times at once.
        self._converting = threading.Lock()
        # These need nothing added. Each is described where it is defined.
        self.cameras, self.camera, self.preview = hub.cameras, hub.camera, hub.preview
        self.set_verdict, self.report_missed = hub.judge, hub.missed
        self.alerts, self.alert = hub.store.alerts.find, hub.store.alerts.get
        self.alerted_events = hub.store.alerts.events
        self.scores, self.curve = hub.store.scores.between, hub.store.curve

    @property
    def config(self) -> Config:
        return self._hub.config

    @property
    def model(self) -> str | None:
        """The running model's fingerprint."""
        return self._hub.model

    @property
    def can_write(self) -> bool:
        return self._store.is_healthy

    @property
    def reload_failed(self) -> bool:
        return self._hub.reloader.has_failed

    def count_unreviewed(self) -> int:
        return self._store.alerts.unreviewed()

    def has_snapshot(self, alert: Alert) -> bool:
        return self._store.evidence.path(alert.id, Piece.SNAPSHOT) is not None

    def snapshot(self, alert: Alert) -> bytes | None:
        return self._store.evidence.read(alert.id, Piece.SNAPSHOT)

    def clip(self, alert: Alert) -> Path | None:
        """The MP4 file as it was recorded, which overlapping alerts share."""
        return self._store.evidence.path(self._clip_id(alert), Piece.CLIP)

    def playable_clip(self, alert: Alert) -> Path | None:
        """The clip in H.264, which every browser plays. The first call may block for seconds."""
        evidence, clip = self._store.evidence, self.clip(alert)
        if clip is None or alert.clip_codec == "h264":
            return clip
        id = self._clip_id(alert)
        if playable := evidence.path(id, Piece.PLAYABLE):
            return playable
        with self._converting:
            if not evidence.path(id, Piece.PLAYABLE):
                try:
                    evidence.save(id, Piece.PLAYABLE, as_h264(clip))
                except InputError as error:
                    log.warning("%s", error)
                self._store.flush()
        return evidence.path(id, Piece.PLAYABLE)

    def _clip_id(self, alert: Alert) -> str:
        """An alert keeps its own lead-in if the disk had no room for the shared clip."""
        has_own = self._store.evidence.path(alert.id, Piece.CLIP)
        return alert.clip_id if alert.clip_id and not has_own else alert.id


def as_h264(clip: Path) -> bytes:
    """Made in a child process, so that the hub never decodes. Raises InputError if it fails."""
    command = [sys.executable, "-P", "-m", "monitor.ingest.transcode", str(clip)]
    try:
        return subprocess.run(
            command,
            env=python_environment(),
            capture_output=True,
            timeout=CONVERSION_SECONDS,
            check=True,
        ).stdout
    except (OSError, subprocess.SubprocessError):
        raise InputError(f"{clip.name}: could not be converted to H.264") from None
