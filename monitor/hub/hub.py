"""The hub: takes the pool's messages, answers the console, and follows the camera file."""

import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import Protocol
from uuid import uuid4

from monitor import messages
from monitor.config import Config
from monitor.health import Status
from monitor.hub.alerts import OpenAlerts
from monitor.hub.cameras import WATCHER_LOST, Cameras, CameraView
from monitor.hub.metrics import Metrics
from monitor.hub.outages import Outages
from monitor.hub.previews import Previews
from monitor.hub.reloading import Reloader
from monitor.hub.verdicts import Verdicts
from monitor.notify.outbox import Outbox
from monitor.notify.webhooks import Heartbeat
from monitor.store import Alert, Store, Verdict
from monitor.store.alert import REMOVED, STOPPED
from monitor.store.evidence import Limits
from prodisc.errors import InputError

log = logging.getLogger(__name__)

ANSWER_SECONDS = 10.0  # for a watcher to hand over what it missed
FIRST_LOAD_SECONDS = 300.0  # Cameras are not offline meanwhile: the first start downloads CLIP.
LOOK_WARNING_SECONDS = 600.0
_STRICTER = "alerts open on the first score alone, at a stricter threshold"


class Clock(Protocol):
    def monotonic(self) -> float: ...
    def time(self) -> float: ...


class Hub:
    """Any thread may call it. `command` goes to the pool, and must not block."""

    def __init__(
        self,
        config: Config,
        command: Callable[[Sequence[messages.Command]], None],
        clock: Clock = time,
    ) -> None:
        self.config, self._command, self._clock = config, command, clock
        self._lock = threading.RLock()  # held for all access to the parts below
        self.reloader = Reloader(config, lambda model: command([model]), self._apply)
        self.store = Store(config.data_dir, _limits(config), clock.monotonic(), clock.time())
        self._outbox = Outbox(config, self.store)
        self._alerts = OpenAlerts(self.store, self._outbox, clock.time())
        self._cameras = Cameras(self.store, self._alerts)
        self._cameras.configure(config, clock.time())
        self._outages = Outages(self._alerts)
        self._previews = Previews(lambda ask: command([ask]))
        self._heartbeat = Heartbeat()
        self._captures: dict[str, threading.Event] = {}
        self._verdicts = Verdicts(self.store, self._alerts, self._cameras, command, self._lock)
        self._outages_count_from = clock.monotonic() + FIRST_LOAD_SECONDS
        self._look_warning_at = -math.inf
        self.metrics = Metrics(self.cameras, self.store, self._outbox, self.reloader)
        self.metrics.configure(config)

    @property
    def model(self) -> str | None:
        """The running model's fingerprint."""
        return self._cameras.fingerprint

    def cameras(self) -> dict[str, CameraView]:
        with self._lock:
            now, cameras = self._clock.monotonic(), self._cameras
            return {name: cameras.view(camera, now) for name, camera in cameras.by_name.items()}

    def camera(self, name: str) -> CameraView | None:
        with self._lock:
            camera = self._cameras.by_name.get(name)
            return self._cameras.view(camera, self._clock.monotonic()) if camera else None

    def is_scoring(self) -> bool:
        with self._lock:
            now = self._clock.monotonic()
            return any(camera.is_scored(now) for camera in self._cameras.by_name.values())

    def preview(self, name: str, large: bool = False) -> bytes | None:
        """The camera's picture just now, as JPEG."""
        camera = self.camera(name)
        return self._previews.get(name, camera.is_scored, large) if camera else None

    def judge(self, id: str, verdict: Verdict | None) -> Alert | None:
        """Give, change or withdraw a verdict. Returns None if no such alert can have one."""
        alert, has_changed = self._verdicts.judge(id, verdict, self._clock.time())
        if verdict and has_changed:
            self.metrics.verdicts.labels(verdict).inc()
        return alert

    def missed(self, name: str) -> str | None:
        """Keep the camera's last half minute as an event. Returns its id, if it has one to keep."""
        if not ((camera := self.camera(name)) and camera.is_scored):
            return None
        id = str(uuid4())
        self._captures[id] = answered = threading.Event()
        self._command([messages.CaptureMissed(name, id)])
        answered.wait(ANSWER_SECONDS)
        del self._captures[id]
        return id if answered.is_set() else None

    def start(self) -> None:
        """Give the pool the model and the cameras."""
        with self._lock:
            self._command([self.reloader.running])
            for camera in self._cameras.by_name.values():
                self._command(self._cameras.for_a_new_watcher(camera))

    def handle(self, message: messages.Message) -> None:
        """Raises InputError if the very first watcher refuses the model."""
        with self._lock:
            if isinstance(message, messages.CameraMessage):
                self._hear_camera(message)
            else:
                self._hear_pool(message)

    def reload(self, config: Config) -> None:
        with self._lock:
            self.reloader.request(config)

    def tick(self) -> None:
        """Call about once a second."""
        now, wall = self._clock.monotonic(), self._clock.time()
        with self._lock:
            if commands := self._cameras.tick(now, wall):
                self._command(commands)
            if now >= self._outages_count_from:
                self._outages.tick(self._cameras.by_name.values(), now, wall)
            self._alerts.tick(self.config.cameras, now, wall)
            self._verdicts.tick()
            self.store.tidy(now, wall, self.config.cameras)
            if self.config.heartbeat and self.is_scoring():
                self._heartbeat.tick(now, self.config.heartbeat.get_secret_value())

    def close(self) -> None:
        """End the open alerts, and give the receivers a moment to hear of it."""
        with self._lock:
            self._cameras.lose(self._clock.time(), STOPPED)
            self._alerts.end_all(self._clock.time(), STOPPED)
        self._outbox.close()
        self.store.close()

    def _hear_camera(self, message: messages.CameraMessage) -> None:
        if isinstance(message, messages.AlertOpened) and self._cameras.refuse(message):
            self._command([messages.ForgetAlert(message.camera, message.id)])
            return
        self._cameras.handle(message, self._clock.monotonic(), self._clock.time())
        match message:
            case messages.Scored():
                self.metrics.latency.observe(message.latency)
                if message.look:
                    self._count_look(message.look)
            case messages.AlertOpened() if alert := self._alerts.get(message.id):
                self.metrics.count_alert(alert)
            case messages.AlertResumed() if commands := self._cameras.resume(message):
                self._command(commands)
            case messages.SettingsKept() if self._cameras.keep(message):
                self.reloader.has_failed = True
            case messages.Taught():
                self._verdicts.hear(message)
            case messages.Preview():
                self._previews.add(message)
            case messages.MissedEvent() if answered := self._captures.get(message.id):
                self.metrics.verdicts.labels("missed").inc()
                answered.set()

    def _hear_pool(self, message: messages.Message) -> None:
        match message:
            case messages.Unassigned(name) if moved := self._cameras.by_name.get(name):
                self._command(self._cameras.hand_over(moved, self._clock.monotonic()))
            case messages.Unplaced(name) if unplaced := self._cameras.by_name.get(name):
                self._outages_count_from = -math.inf
                unplaced.report(Status.NO_WATCHER)
            case messages.Ready(threshold, fingerprint, device):
                log.info("model ready: %s on %s, threshold %.3g", fingerprint, device, threshold)
                self._cameras.model, self._outages_count_from = message, -math.inf
                self.reloader.model_ready()
                self.store.feedback.keep_model(self.reloader.running.content)
            case messages.Refused(reason, camera):
                if camera is None and not self._cameras.model:
                    raise InputError(reason)
                if camera is not None or not self.reloader.model_failed(reason):
                    log.error("%s", reason)
            case messages.SecondLookState("", host):
                log.info("second look ready on %s", host)
            case messages.SecondLookState(fault, host):
                log.error("no second look on %s, so %s: %s", host, _STRICTER, fault)
            case messages.Lost(reason, watcher) if watcher:
                log.error("watcher %s %s", watcher, reason)
                self.metrics.watcher_restarts.inc()
            case messages.Lost(reason):  # No other watcher can resume its alerts.
                log.error("the watcher %s; starting another", reason)
                self.metrics.watcher_restarts.inc()
                self._outages_count_from = -math.inf
                self._cameras.lose(self._clock.time(), WATCHER_LOST)
                self.reloader.watcher_lost()

    def _count_look(self, result: messages.LookResult) -> None:
        self.metrics.second_looks.labels(result).inc()
        now = self._clock.monotonic()
        if result is not messages.LookResult.TAKEN and now >= self._look_warning_at:
            self._look_warning_at = now + LOOK_WARNING_SECONDS
            log.warning("the second look is %s, so %s", result, _STRICTER)

    def _apply(self, config: Config) -> None:
        for name in self.config.cameras.keys() - config.cameras.keys():
            self._outages.end(name, self._clock.time(), REMOVED)
        self.config = config
        self._outbox.configure(config)
        self.metrics.configure(config)
        self.store.evidence.limits = _limits(config)
        if commands := self._cameras.configure(config, self._clock.time()):
            self._command(commands)
        self.tick()


def _limits(config: Config) -> Limits:
    return Limits(seconds=config.keep_days * 24 * 3600, bytes=config.keep_gb * 1e9)
