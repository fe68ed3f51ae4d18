"""All the cameras: turns what a watcher says of each into its state, alerts and evidence."""

import logging
import math
from collections.abc import Iterator
from dataclasses import replace

from monitor import messages
from monitor.config import Config
from monitor.health import Status
from monitor.hub.alerts import OpenAlerts
from monitor.hub.cameras import CameraState, CameraView
from monitor.hub.outages import Outages
from monitor.store import Alert, Kind, Muted, Piece, Store, Verdict
from monitor.store.alert import REMOVED

log = logging.getLogger(__name__)

OVERLOAD_WARNING_SECONDS = 60.0


class Fleet:
    """`now` is on the monotonic clock, and `wall` is Unix time."""

    def __init__(self, store: Store, alerts: OpenAlerts) -> None:
        self._store, self._alerts = store, alerts
        self.cameras: dict[str, CameraState] = {}
        self.model: messages.Ready | None = None
        self.outages = Outages(alerts)
        self._warned_at = -math.inf

    @property
    def fingerprint(self) -> str | None:
        return self.model.fingerprint if self.model else None

    def view(self, camera: CameraState, now: float) -> CameraView:
        level = self.model.level if self.model else None
        return camera.view(now, level, self._alerts.get(camera.alert_id))

    def configure(self, config: Config, wall: float) -> list[messages.Command]:
        """The commands that bring a watcher up to date, leaving alone the unchanged cameras."""
        commands: list[messages.Command] = []
        for name in self.cameras.keys() - config.cameras.keys():
            self.end_anomaly(self.cameras[name], wall, REMOVED)
            self.outages.end(name, wall, REMOVED)
            commands.append(messages.DropCamera(name))
        former, self.cameras = self.cameras, {}
        for name, given in config.cameras.items():
            fresh = CameraState(name, given, given.settings(wall), given.is_armed(wall))
            camera = self.cameras[name] = former.get(name, fresh)
            before = camera.config.source, camera.config.node_labels
            is_new = camera is fresh or before != (given.source, given.node_labels)
            is_new |= camera.refused is not None
            camera.config, camera.refused = given, None
            changes = list(self._update_settings(camera, wall))
            commands += [self.adding(camera)] if is_new else changes
        return commands

    def adding(self, camera: CameraState) -> messages.AddCamera:
        given, learnt = camera.config, self._store.baselines.load(camera.name)
        return messages.AddCamera(
            camera.name, given.source, camera.settings, learnt, node_labels=given.node_labels
        )

    def for_a_new_watcher(self) -> Iterator[messages.Command]:
        for camera in self.cameras.values():
            yield self.adding(camera)
            yield from camera.lessons

    def keep(self, kept: messages.SettingsKept) -> bool:
        """Whether the camera is left without the settings that it was given."""
        camera = self.cameras.get(kept.camera)
        if not camera or kept.settings == camera.settings:
            return False
        camera.refused, camera.settings = camera.settings, kept.settings or camera.settings
        if not kept.settings:
            camera.status = Status.REFUSED
        return True

    def follow_schedules(self, now: float, wall: float) -> list[messages.Command]:
        commands: list[messages.Command] = []
        for camera in self.cameras.values():
            camera.armed = camera.config.is_armed(wall)
            if camera.config.watch_when:
                commands += self._update_settings(camera, wall)
            alert = self._alerts.get(camera.alert_id)
            if alert and alert.muted in (Muted.DISARMED, Muted.TRIAL) and not camera.muted:
                # A fire that began a minute before the camera was armed is still a fire.
                self._alerts.open(
                    replace(alert, muted=None), now, camera.config.max_alerts_per_hour
                )
        return commands

    def handle(self, message: messages.CameraMessage, now: float, wall: float) -> None:
        camera = self.cameras.get(message.camera)
        match message:
            case messages.Scored(name, score, latency) if camera:
                if math.isfinite(score):  # Otherwise the camera goes stale: never calm, but blind.
                    camera.record(now, score)
                    self._store.scores.add(name, wall - latency, score)
            case messages.BaselineUpdate(name, data):
                self._store.baselines.save(name, data)
                if camera:
                    del camera.lessons[:1]
            case messages.Clip(_, id, started_at, _, codec, mp4):
                self._store.evidence.save(id, Piece.CLIP, mp4)
                self._alerts.amend(id, clip_started_at=started_at, clip_codec=codec)
            case _ if camera:  # A camera that was just removed may still have spoken.
                self._update(camera, message, now)

    def end_anomaly(self, camera: CameraState, wall: float, reason: str) -> None:
        if id := camera.alert_id:
            camera.alert_id = None
            self._alerts.end(id, wall, reason, score=camera.alert_peak)

    def lose(self, wall: float, reason: str) -> None:
        for camera in self.cameras.values():
            camera.status = Status.NO_WATCHER
            self.end_anomaly(camera, wall, reason)

    def _update_settings(self, camera: CameraState, wall: float) -> Iterator[messages.Command]:
        if (settings := camera.config.settings(wall)) not in (camera.settings, camera.refused):
            camera.settings = settings
            yield messages.ChangeSettings(camera.name, settings)

    def _update(self, camera: CameraState, message: messages.CameraMessage, now: float) -> None:
        match message:
            case messages.AlertOpened():
                self._open_anomaly(camera, message, now)
            case messages.AlertEnded(_, id, at, reason, rows):
                self._keep_rows(camera, id, rows)
                if id == camera.alert_id:
                    self.end_anomaly(camera, at, reason)
                self._store.feedback.renew_verdict(id)
            case messages.MissedEvent():
                self._keep_missed(camera, message, now)
            case messages.CalmSample(name, rows):
                self._store.feedback.keep_calm(name, rows, camera.settings)
            case messages.Health(name, status):
                camera.status = status
                if status.is_offline:
                    log.warning("camera %r is offline (%s): %s", name, status, status.advice)
                else:
                    log.info("camera %r is %s", name, status)
            case messages.Losses():
                self._count_losses(camera, message, now)

    def _open_anomaly(self, camera: CameraState, opened: messages.AlertOpened, now: float) -> None:
        self.end_anomaly(camera, opened.at, "new event")
        alert = Alert(
            camera.name,
            Kind.ANOMALY,
            opened.at,
            opened.description,
            score=opened.score,
            threshold=opened.threshold,
            box=opened.box,
            model=self.fingerprint,
            muted=camera.muted,
            id=opened.id,
        )
        camera.alert_id, camera.alert_peak = alert.id, opened.score
        camera.alerts += 1
        self._keep_rows(camera, alert.id, opened.rows, opened.snapshot)
        self._alerts.open(alert, now, camera.config.max_alerts_per_hour)

    def _keep_missed(self, camera: CameraState, recalled: messages.MissedEvent, now: float) -> None:
        rows = recalled.rows
        alert = Alert(
            camera.name,
            Kind.MISSED,
            float(rows.times.min(initial=recalled.at)),
            "An operator saw something here that raised no alert.",
            score=float(rows.scores.max(initial=0)),
            threshold=self.view(camera, now).threshold,
            model=self.fingerprint,
            ended_at=recalled.at,
            reason="reported",
            verdict=Verdict.REAL,
            id=recalled.id,
        )
        self._keep_rows(camera, alert.id, rows, recalled.snapshot)
        self._store.alerts.save(alert)
        self._store.feedback.keep_verdict(alert)
        log.info("camera %r missed something, says an operator: id=%s", camera.name, alert.id)

    def _keep_rows(
        self,
        camera: CameraState,
        id: str,
        rows: messages.TimedFeatures,
        snapshot: bytes | None = None,
    ) -> None:
        if snapshot:
            self._store.evidence.save(id, Piece.SNAPSHOT, snapshot)
        if len(rows.times):
            self._store.alerts.save_curve(id, rows.times, rows.scores)
            self._store.feedback.keep_features(id, rows, camera.settings)

    def _count_losses(self, camera: CameraState, losses: messages.Losses, now: float) -> None:
        camera.dropped_segments += losses.dropped_segments
        camera.damaged_frames += losses.damaged_frames
        camera.reconnects += losses.reconnects
        is_overload = losses.dropped_segments and not losses.while_loading
        if is_overload and now - self._warned_at >= OVERLOAD_WARNING_SECONDS:
            self._warned_at = now
            log.warning("overloaded: dropping segments; use substreams or watch fewer cameras here")
