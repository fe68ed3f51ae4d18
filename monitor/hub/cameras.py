"""What the hub knows of each camera, and how a watcher's messages change it."""

import logging
import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import NamedTuple

from monitor import messages
from monitor.config import Camera, Config
from monitor.health import Status
from monitor.hub.alerts import OpenAlerts
from monitor.hub.clips import Clips
from monitor.store import Alert, Kind, Muted, Piece, Store, Verdict
from monitor.store.alert import REMOVED
from prodisc.settings import BUILT_IN_EVENTS, MAX_PHRASES, CameraSettings, unturned

PEAK_SECONDS = 60.0
STALE_SECONDS = 10.0
OVERLOAD_WARNING_SECONDS = 60.0
HANDOVER_SECONDS = 60.0  # Past this, whatever the next watcher sees is a new event.
WATCHER_LOST = "watcher lost"

log = logging.getLogger(__name__)


class CameraView(NamedTuple):
    """A camera at one moment, for other threads."""

    name: str
    status: Status
    is_scored: bool
    score: float | None  # None while it is not being scored, like `peak`
    peak: float | None  # the last minute's highest
    threshold: float | None
    settings: CameraSettings
    open_alerts: tuple[Alert, ...]  # its anomalies, oldest first
    armed: bool
    trial: bool
    alerts: int
    scored_segments: int
    dropped_segments: int
    damaged_frames: int
    reconnects: int

    @property
    def alert(self) -> Alert | None:
        """The newest open anomaly."""
        return self.open_alerts[-1] if self.open_alerts else None


@dataclass
class CameraState:
    """Times are on the monotonic clock."""

    name: str
    config: Camera
    settings: CameraSettings  # as its watcher has them
    armed: bool
    refused: CameraSettings | None = None  # by its watcher; only a reload tries them again
    # By command id, until a baseline acknowledges it.
    feedback: dict[str, messages.FeedbackCommand] = field(default_factory=dict)
    clips: Clips = field(default_factory=Clips)
    refused_alerts: deque[str] = field(default_factory=lambda: deque(maxlen=MAX_PHRASES))  # ids
    status: Status = Status.CONNECTING
    score: float = 0.0
    alerts: int = 0
    scored_segments: int = 0
    dropped_segments: int = 0
    damaged_frames: int = 0
    reconnects: int = 0
    _scored_at: float = -math.inf
    _peaks: deque[tuple[float, float]] = field(default_factory=deque)  # falling scores, by time

    @property
    def muted(self) -> Muted | None:
        """Why an anomaly would not be sent just now."""
        if self.config.trial:
            return Muted.TRIAL
        return None if self.armed else Muted.DISARMED

    @property
    def masked_settings(self) -> CameraSettings:
        """With the file's privacy masks, which hold even if a watcher refused the rest."""
        turns = (self.settings.rotate - self.config.rotate) // 90
        return self.settings.model_copy(update={"privacy": unturned(self.config.privacy, turns)})

    def looks_for(self, event: str | None, rule: str | None) -> bool:
        if event in BUILT_IN_EVENTS:  # Under any rule: one that has just ended must lose no fall.
            return event in self.settings.events
        own = [each.detect for each in self.settings.rules if each.name == rule]
        return event in chain([None, Kind.ANOMALY], *own, () if rule else self.settings.watch)

    def report(self, status: Status) -> None:
        self.status = status
        if status.is_offline:
            log.warning("camera %r is offline (%s): %s", self.name, status, status.advice)
        else:
            log.info("camera %r is %s", self.name, status)

    def record(self, now: float, score: float) -> None:
        self.score, self._scored_at = score, now
        self.scored_segments += 1
        while self._peaks and self._peaks[-1][1] <= score:
            self._peaks.pop()
        self._peaks.append((now, score))
        while now - self._peaks[0][0] > PEAK_SECONDS:
            self._peaks.popleft()

    def is_scored(self, now: float) -> bool:
        """Judged by the scores themselves, so that a hung watcher cannot look healthy."""
        return self.status is Status.WATCHING and now - self._scored_at < STALE_SECONDS

    def view(
        self, now: float, model_threshold: float | None, alerts: tuple[Alert, ...]
    ) -> CameraView:
        is_scored = self.is_scored(now)
        recent = (score for at, score in self._peaks if now - at <= PEAK_SECONDS)
        return CameraView(
            name=self.name,
            status=self.status,
            is_scored=is_scored,
            score=self.score if is_scored else None,
            peak=next(recent) if is_scored else None,
            threshold=self.settings.threshold or model_threshold,
            settings=self.settings,
            open_alerts=alerts,
            armed=self.armed,
            trial=self.config.trial,
            alerts=self.alerts,
            scored_segments=self.scored_segments,
            dropped_segments=self.dropped_segments,
            damaged_frames=self.damaged_frames,
            reconnects=self.reconnects,
        )


class Cameras:
    """Turns messages into state, alerts and evidence. `now` is monotonic, `wall` Unix time."""

    def __init__(self, store: Store, alerts: OpenAlerts) -> None:
        self._store, self._alerts = store, alerts
        self.by_name: dict[str, CameraState] = {}
        self.model: messages.Ready | None = None
        self._warned_at = -math.inf

    @property
    def fingerprint(self) -> str | None:
        return self.model.fingerprint if self.model else None

    def view(self, camera: CameraState, now: float) -> CameraView:
        anomalies = tuple(held.alert for held in self._alerts.of(camera.name))
        threshold = self.model.threshold if self.model else None
        return camera.view(now, threshold, anomalies)

    def configure(self, config: Config, wall: float) -> list[messages.Command]:
        """The commands that bring a watcher up to date, leaving alone the unchanged cameras."""
        commands: list[messages.Command] = []
        for name in self.by_name.keys() - config.cameras.keys():
            self._alerts.end_of(name, Kind.ANOMALY, wall, REMOVED)
            commands.append(messages.DropCamera(name))
        former, self.by_name = self.by_name, {}
        for name, given in config.cameras.items():
            fresh = CameraState(name, given, given.settings(wall), given.is_armed(wall))
            camera = self.by_name[name] = former.get(name, fresh)
            before, camera.config = camera.config, given
            is_moved = (before.source, before.tls) != (given.source, given.tls)
            is_new = camera is fresh or is_moved or camera.refused is not None
            camera.refused = None
            changes = list(self._update_settings(camera, wall))
            if before.node_labels != given.node_labels:
                changes.append(messages.ChangeLabels(name, given.node_labels))
            commands += self.for_a_new_watcher(camera) if is_new else changes
        return commands

    def for_a_new_watcher(self, camera: CameraState) -> list[messages.Command]:
        """The camera's latest state, with the alerts and feedback that no watcher has now."""
        open_alerts = {
            held.alert.id: messages.HandedAlert(
                held.alert.threshold, held.alert.event or "", held.alert.rule
            )
            for held in self._alerts.of(camera.name)
            if held.alert.threshold and held.handed_over_at < math.inf
        }
        given, baseline = camera.config, self._store.baselines.load(camera.name)
        added = messages.AddCamera(
            camera.name,
            given.source,
            camera.masked_settings,
            baseline,
            open_alerts,
            node_labels=given.node_labels,
            tls=given.tls,
        )
        return [added, *camera.feedback.values()]

    def hand_over(self, camera: CameraState, now: float) -> list[messages.Command]:
        """The camera has left its watcher. Its alerts stay open for the next one to resume."""
        self._leave(camera)
        for held in self._alerts.of(camera.name):
            held.handed_over_at = min(held.handed_over_at, now)
        return self.for_a_new_watcher(camera)

    def resume(self, resumed: messages.AlertResumed) -> list[messages.Command]:
        for held in self._alerts.of(resumed.camera):
            if held.alert.id == resumed.id:
                held.handed_over_at = math.inf
                if held.alert.clip_codec:
                    self.by_name[resumed.camera].clips.whole.append(resumed.id)
                log.info("alert resumed: camera=%r id=%s", resumed.camera, resumed.id)
                return []
        return [messages.ForgetAlert(resumed.camera, resumed.id)]

    def refuse(self, opened: messages.AlertOpened) -> bool:
        """Whether it is for what a reload or a schedule has just removed, ahead of the watcher."""
        camera = self.by_name.get(opened.camera)
        if not camera or camera.looks_for(opened.event, opened.rule):
            return False
        camera.refused_alerts.append(opened.id)
        return True

    def keep(self, kept: messages.SettingsKept) -> bool:
        """Whether the camera is left without the settings that it was given."""
        camera = self.by_name.get(kept.camera)
        if not camera or kept.settings == camera.settings:
            return False
        camera.refused, camera.settings = camera.settings, kept.settings or camera.settings
        if not kept.settings:
            camera.status = Status.REFUSED
        return True

    def tick(self, now: float, wall: float) -> list[messages.Command]:
        """Follow the schedules, and end the alerts that no watcher has resumed in time."""
        commands: list[messages.Command] = []
        for camera in self.by_name.values():
            camera.armed = camera.config.is_armed(wall)
            if camera.config.has_changing_settings:
                commands += self._update_settings(camera, wall)
            for held in self._alerts.of(camera.name):
                alert, cap = held.alert, camera.config.max_alerts_per_hour
                if now - held.handed_over_at >= HANDOVER_SECONDS:
                    self._alerts.end(alert.id, wall, WATCHER_LOST)
                    commands.append(messages.ForgetAlert(camera.name, alert.id))
                elif alert.muted in (Muted.DISARMED, Muted.TRIAL) and not camera.muted:
                    # A fire that began a minute before the camera was armed is still a fire.
                    self._alerts.open(replace(alert, muted=None), now, cap)
        return commands

    def handle(self, message: messages.CameraMessage, now: float, wall: float) -> None:
        camera = self.by_name.get(message.camera)
        refused = camera.refused_alerts if camera else ()
        if getattr(message, "id", None) in refused and not isinstance(message, messages.Clip):
            return
        match message:
            case messages.Scored(name, score, latency, own) if camera:
                if math.isfinite(score):  # Otherwise the camera goes stale: offline, never calm.
                    camera.record(now, score)
                    self._store.scores.add(name, wall - latency, score)
                    for held in self._alerts.of(name):
                        held.peak = max(held.peak or 0, own.get(held.alert.id, score))
            case messages.BaselineUpdate(name, data, command_id):
                self._store.baselines.save(name, data)
                if camera and command_id:
                    camera.feedback.pop(command_id, None)
            case messages.Clip() | messages.LeadIn() | messages.NoClip():
                clips = camera.clips if camera else Clips()
                clips.keep(message, refused, self._store.evidence, self._alerts)
            case _ if camera:  # A camera that was just removed may still have spoken.
                self._update(camera, message, now)

    def lose(self, wall: float, reason: str) -> None:
        for camera in self.by_name.values():
            self._leave(camera)
            self._alerts.end_of(camera.name, Kind.ANOMALY, wall, reason)

    def _leave(self, camera: CameraState) -> None:
        camera.status = Status.NO_WATCHER
        camera.clips.finish_all(self._store.evidence)

    def _update_settings(self, camera: CameraState, wall: float) -> Iterator[messages.Command]:
        if (settings := camera.config.settings(wall)) not in (camera.settings, camera.refused):
            camera.settings = settings
            yield messages.ChangeSettings(camera.name, settings)

    def _update(self, camera: CameraState, message: messages.CameraMessage, now: float) -> None:
        match message:
            case messages.AlertOpened():
                self._open_anomaly(camera, message, now)
            case messages.AlertEnded(_, id, at, reason, features):
                if features:
                    self._keep_features(camera, id, features)
                self._alerts.end(id, at, reason)
                self._store.feedback.renew_verdict(id)
            case messages.MissedEvent():
                self._keep_missed(camera, message, now)
            case messages.CalmSample(name, features):
                self._store.feedback.keep_calm(name, features, camera.settings)
            case messages.Health(_, status):
                camera.report(status)
            case messages.Losses():
                self._count_losses(camera, message, now)

    def _open_anomaly(self, camera: CameraState, opened: messages.AlertOpened, now: float) -> None:
        for held in self._alerts.of(camera.name):
            if (held.alert.rule, held.alert.event) == (opened.rule, opened.event):
                self._alerts.end(held.alert.id, opened.at, "new event")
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
            event=opened.event,
            rule=opened.rule,
            second_look=opened.second_look,
            id=opened.id,
        )
        if rule := camera.config.rule(opened.rule):
            alert = replace(alert, priority=rule.priority, notify=rule.notify or ())
        camera.alerts += 1
        self._keep_features(camera, alert.id, opened.features, opened.snapshot)
        self._alerts.open(alert, now, camera.config.max_alerts_per_hour)

    def _keep_missed(self, camera: CameraState, missed: messages.MissedEvent, now: float) -> None:
        features = missed.features
        alert = Alert(
            camera.name,
            Kind.MISSED,
            float(features.times.min(initial=missed.at)),
            "An operator saw something here that raised no alert.",
            score=float(features.scores.max(initial=0)),
            threshold=self.view(camera, now).threshold,
            model=self.fingerprint,
            ended_at=missed.at,
            reason="reported",
            verdict=Verdict.REAL,
            id=missed.id,
        )
        self._keep_features(camera, alert.id, features, missed.snapshot)
        self._store.alerts.save(alert)
        self._store.feedback.archive_verdicts()
        log.info("camera %r missed something, says an operator: id=%s", camera.name, alert.id)

    def _keep_features(
        self,
        camera: CameraState,
        id: str,
        features: messages.TimedFeatures,
        snapshot: bytes | None = None,
    ) -> None:
        if snapshot:
            self._store.evidence.save(id, Piece.SNAPSHOT, snapshot)
        if len(features.times):
            self._store.alerts.save_curve(id, features.times, features.scores)
            self._store.feedback.keep_features(id, features, camera.settings)

    def _count_losses(self, camera: CameraState, losses: messages.Losses, now: float) -> None:
        camera.dropped_segments += losses.dropped_segments
        camera.damaged_frames += losses.damaged_frames
        camera.reconnects += losses.reconnects
        is_overload = losses.dropped_segments and not losses.while_loading
        if is_overload and now - self._warned_at >= OVERLOAD_WARNING_SECONDS:
            self._warned_at = now
            log.warning("overloaded: dropping segments; use substreams or watch fewer cameras here")
