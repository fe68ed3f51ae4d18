"""One camera as its watcher holds it: its source, KV cache, alert tracker and clip writer."""

import math
import time
from collections import deque
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from monitor import messages
from monitor.health import STALL_SECONDS, Status
from monitor.ingest.clip_writer import MISSED_EVENT_SECONDS, ClipWriter
from monitor.ingest.file_source import FileSource
from monitor.ingest.network_source import NetworkSource
from monitor.ingest.packets import unix_time
from monitor.ingest.privacy import ClipMasker
from monitor.ingest.reconnect_loop import CameraWorker, QueuedSegment
from monitor.ingest.rtsp_lockout import LockoutGuard
from monitor.quarantine import THREAD_PREFIX
from monitor.watcher.alert_tracker import AlertTracker
from monitor.watcher.scheduler import Scheduler
from monitor.watcher.second_looks import Look, SecondLookWorker
from monitor.watcher.taught import TaughtAlerts
from prodisc.detector.model import Model
from prodisc.detector.scoring import Scorer
from prodisc.encoder.extractor import FeatureExtractor
from prodisc.errors import InputError
from prodisc.features import Floats
from prodisc.settings import CameraSettings

MAX_UNSCORABLE_IN_A_ROW = 20

_framing = attrgetter("ignore", "privacy", "rotate")


class CameraFaultError(Exception):
    """Only a new watcher can help, and this camera is the cause."""

    def __init__(self, camera: str, fault: str) -> None:
        super().__init__(f"camera {camera}: {fault}")
        self.camera = camera


@dataclass(frozen=True)
class LoadedModel:
    model: Model
    extractor: FeatureExtractor
    weights: Path | None
    looks: SecondLookWorker | None  # None if the model takes none

    def scorer(self, settings: CameraSettings, baseline: bytes | None) -> Scorer:
        return Scorer(self.model, settings, baseline, self.weights, self.extractor.encoder.device)


class WatchedCamera:
    def __init__(
        self,
        added: messages.AddCamera,
        loaded: LoadedModel,
        scheduler: Scheduler["WatchedCamera", QueuedSegment],
        logins: LockoutGuard,
        masker: ClipMasker,
        send: messages.Send,
    ) -> None:
        self.name, self.settings = added.camera, added.settings
        self.status: Status | None = None
        self.cache = loaded.extractor.encoder.new_memory()
        self._loaded, self._scheduler, self._send = loaded, scheduler, send
        self._quarantined_for = added.quarantined_for
        self._unscorable = 0
        # The first awaits `_look`, and the rest wait behind it, so that scores equal a file's.
        self._backlog: deque[tuple[QueuedSegment, Floats]] = deque()
        self._look: Look | None = None
        source, scorer = added.source, loaded.scorer(added.settings, added.baseline)
        self._source = (
            FileSource(source)
            if isinstance(source, Path)
            else NetworkSource(source, added.tls, logins)
        )
        self._worker = CameraWorker(self._source, added.settings, self._submit)
        self._clips = ClipWriter(self.name, self._source.packet_buffer, send, masker)
        self.mask(added.settings)
        self.tracker = AlertTracker(added, scorer, loaded.model, self._clips, send)
        self._taught = TaughtAlerts(loaded.model, scorer, added.baseline)

    @property
    def is_looking(self) -> bool:
        """A segment is half scored, so nothing else may touch the scorer."""
        return self._look is not None

    def start(self) -> None:
        self._send_taught()
        self._worker.start(THREAD_PREFIX + self.name, self._quarantined_for)

    def stop(self, reason: str) -> None:
        self._worker.stop()
        self._scheduler.discard(self)
        self._drop_backlog()
        self.tracker.interrupt(reason)
        self._clips.send_due(math.inf)
        self.send_baseline()

    def mask(self, settings: CameraSettings) -> None:
        """Hide these settings' private areas from people at once, whatever becomes of the rest."""
        if self._clips.masks.change(settings, time.monotonic()):
            self._preview(messages.TakePreview.width)  # It replaces the one that the hub holds.

    def score(self, queued: QueuedSegment, vector: Floats) -> None:
        self._backlog.append((queued, vector.copy()))  # A view would keep its whole batch alive.
        self.catch_up()

    def catch_up(self) -> None:
        """Score the backlog, as far as a segment that must wait for its second look."""
        while self._backlog and not self._look:
            queued, vector = self._backlog[0]
            is_due = self._begin(queued, vector)
            if is_due and self._loaded.looks:
                self._look = Look(queued.segment.second_look, self.tracker.urgency, queued.received)
                self._loaded.looks.submit(self._look)
                self.finish_look()
            else:
                self._backlog.popleft()
                if is_due is not None:
                    self.tracker.finish(queued, vector, None)

    def finish_look(self) -> bool:
        """Whether the awaited look has its result, and so its segment is now scored."""
        look, looks = self._look, self._loaded.looks
        if not (look and looks and looks.is_settled(look, time.monotonic())):
            return False
        self._look = None
        self.tracker.finish(*self._backlog.popleft(), look)
        return True

    def check(self, elapsed: float) -> None:
        """`elapsed` is the watcher's own running time since last asked."""
        if self._worker.is_stuck(elapsed):
            raise CameraFaultError(self.name, "its reader or decoder has hung")

    def report_losses(self, while_loading: bool) -> None:
        if losses := self._source.losses.collect():
            self._send(messages.Losses(self.name, while_loading=while_loading, **losses))

    def report(self, now: float) -> None:
        """Send a change of status, and the clips that are due."""
        status = self._source.health.status(now)
        if status is not self.status and not self._backlog:  # Its last pictures may show why.
            if self.status is Status.WATCHING:
                self.tracker.interrupt("camera lost")
            self.status = status
            if status.is_offline and (flaw := self._source.flaw):
                self._send(messages.Refused(f"camera {self.name}: {flaw}", self.name))
            self._send(messages.Health(self.name, status))
        self._clips.send_due(now)

    def obey(self, command: messages.CameraCommand) -> None:
        match command:
            case messages.ChangeSettings(_, settings):
                self._change_settings(settings)
            case messages.FalseAlarm(_, alert_id, features, event):
                self.tracker.dismiss(alert_id, features, event)
                self._taught.add(alert_id)
                self.send_baseline(command.command_id)
            case messages.Retract(_, alert_id):
                self.tracker.scorer.retract(alert_id)
                if self._taught.remove(alert_id):
                    self._send_taught()
                self.send_baseline(command.command_id)
            case messages.ForgetAlert(_, alert_id):
                self.tracker.forget(alert_id, "watcher lost")
            case messages.TakePreview(_, width):
                self._preview(width)
            case messages.CaptureMissed(_, event_id):
                self._capture_missed(event_id)

    def change_model(self, loaded: LoadedModel, scorer: Scorer) -> None:
        self._taught = TaughtAlerts(loaded.model, scorer, self._taught.saved_baseline())
        self._send_taught()
        self._drop_backlog()
        self.tracker.change_model(scorer, loaded.model)
        self._loaded, self.cache = loaded, loaded.extractor.encoder.new_memory()

    def send_baseline(self, acknowledges: str | None = None) -> None:
        self._send(messages.BaselineUpdate(self.name, self._taught.saved_baseline(), acknowledges))

    def _begin(self, queued: QueuedSegment, vector: Floats) -> bool | None:
        """A vector that is not a number gives no score, so it can never read as calm."""
        try:
            is_due = self.tracker.begin(queued, vector)
        except InputError as error:
            if not self._unscorable:
                self._send(messages.Refused(f"camera {self.name}: not scored: {error}", self.name))
            self._unscorable += 1
            self.cache = self._loaded.extractor.encoder.new_memory()  # It may hold the NaN.
            if self._unscorable >= MAX_UNSCORABLE_IN_A_ROW:
                self._backlog.clear()
                raise CameraFaultError(self.name, "its scores are still not numbers") from None
            return None
        self._unscorable = 0
        return is_due

    def _drop_backlog(self) -> None:
        if self._look and self._loaded.looks:
            self._loaded.looks.give_up(self._look)
        self._look = None
        self._backlog.clear()

    def _send_taught(self) -> None:
        self._send(messages.Taught(self.name, tuple(self._taught.ids)))

    def _change_settings(self, settings: CameraSettings) -> None:
        self.tracker.scorer.apply(settings)
        if _framing(settings) != _framing(self.settings):
            self._worker.reframe(settings)
        self.settings = settings

    def _preview(self, width: int) -> None:
        latest = self._worker.latest
        if latest and time.monotonic() - latest.received < STALL_SECONDS:
            picture = self._clips.snapshot(latest.frame, latest.received, width)
            self._send(messages.Preview(self.name, unix_time(latest.received), picture))

    def _capture_missed(self, event_id: str) -> None:
        latest, now = self._worker.latest, time.monotonic()
        snapshot = None
        if latest and now - latest.received <= MISSED_EVENT_SECONDS:
            snapshot = self._clips.snapshot(latest.frame, latest.received)
        self.tracker.capture_missed(event_id, snapshot)
        if latest:
            self._clips.cut_missed_event(event_id, now, latest.frame)

    def _submit(self, queued: QueuedSegment) -> bool:
        is_running = not self._source.stopping.is_set()
        return is_running and self._scheduler.put(self, queued, queued.is_lively)
