"""One camera as its watcher holds it: worker, encoder's memory, judge and recorder."""

import math
import time
from dataclasses import dataclass
from pathlib import Path

from monitor import messages
from monitor.health import STALL_SECONDS, Status
from monitor.ingest.clip_writer import RECALL_SECONDS, ClipWriter, jpeg
from monitor.ingest.file_source import FileSource
from monitor.ingest.packets import unix_time
from monitor.ingest.reconnect_loop import CameraWorker, QueuedSegment
from monitor.ingest.rtsp_lockout import LockoutGuard
from monitor.ingest.rtsp_source import RtspSource
from monitor.quarantine import THREAD_PREFIX
from monitor.watcher.alert_tracker import AlertTracker
from monitor.watcher.scheduler import Scheduler
from prodisc.detector.model import Model
from prodisc.detector.scoring import Scorer
from prodisc.encoder.extractor import FeatureExtractor
from prodisc.errors import InputError
from prodisc.features import Floats
from prodisc.settings import CameraSettings

MAX_UNSCORABLE_IN_A_ROW = 20


class CameraFaultError(Exception):
    """Only a new watcher can help, and this camera is the cause."""

    def __init__(self, camera: str, fault: str) -> None:
        super().__init__(f"camera {camera}: {fault}")
        self.camera = camera


@dataclass(frozen=True)
class Detector:
    model: Model
    maker: FeatureExtractor
    weights: Path | None

    def scorer(self, settings: CameraSettings, learnt: bytes | None) -> Scorer:
        return Scorer(self.model, settings, learnt, self.weights)


class Camera:
    def __init__(
        self,
        added: messages.AddCamera,
        detector: Detector,
        backlog: Scheduler["Camera", QueuedSegment],
        logins: LockoutGuard,
        send: messages.Send,
    ) -> None:
        self.name, self.settings = added.camera, added.settings
        self.status: Status | None = None
        self.memory = detector.maker.encoder.new_cache()
        self._detector, self._backlog, self._send = detector, backlog, send
        self._quarantined_for = added.quarantined_for
        self._unscorable = 0
        source, scorer = added.source, detector.scorer(added.settings, added.learnt)
        self._feed = FileSource(source) if isinstance(source, Path) else RtspSource(source, logins)
        self._worker = CameraWorker(self._feed, added.settings.ignore, self._submit)
        self._recorder = ClipWriter(self.name, self._feed.packet_buffer, send)
        self.judge = AlertTracker(self.name, scorer, detector.model.spec, self._recorder, send)

    def start(self) -> None:
        self._worker.start(THREAD_PREFIX + self.name, self._quarantined_for)

    def stop(self, reason: str) -> None:
        self._worker.stop()
        self._backlog.discard(self)
        self.judge.interrupt(reason)
        self._recorder.send_due(math.inf)
        self.hand_over_learnt()

    def score(self, cut: QueuedSegment, row: Floats) -> None:
        """A row that is not a number gives no score, so it can never read as calm."""
        try:
            self.judge.step(cut, row)
            self._unscorable = 0
        except InputError as error:
            if not self._unscorable:
                self._send(messages.Refused(f"camera {self.name}: not scored: {error}", self.name))
            self._unscorable += 1
            self.memory = self._detector.maker.encoder.new_cache()  # It may hold the NaN.
            if self._unscorable >= MAX_UNSCORABLE_IN_A_ROW:
                raise CameraFaultError(self.name, "its scores are still not numbers") from None

    def check(self, elapsed: float) -> None:
        """`elapsed` is the watcher's own running time since last asked."""
        if self._worker.is_stuck(elapsed):
            raise CameraFaultError(self.name, "its reader or decoder has hung")

    def report_losses(self, while_loading: bool) -> None:
        if losses := self._feed.losses.collect():
            self._send(messages.Losses(self.name, while_loading=while_loading, **losses))

    def report(self, now: float) -> None:
        """Send a change of status, and the clips that are due."""
        status = self._feed.health.status(now)
        if status is not self.status:
            if self.status is Status.WATCHING:
                self.judge.interrupt("camera lost")
            self.status = status
            if status is Status.UNREADABLE and (flaw := self._feed.flaw):
                self._send(messages.Refused(f"camera {self.name}: {flaw}", self.name))
            self._send(messages.Health(self.name, status))
        self._recorder.send_due(now)

    def obey(self, command: messages.CameraCommand) -> None:
        match command:
            case messages.ChangeSettings(_, settings):
                self._change_settings(settings)
            case messages.FalseAlarm(_, alert_id, rows):
                self.judge.dismiss(alert_id, rows)
                self.hand_over_learnt()
            case messages.Retract(_, alert_id):
                self.judge.scorer.retract(alert_id)
                self.hand_over_learnt()
            case messages.TakePreview(_, width):
                self._preview(width)
            case messages.CaptureMissed(_, recall_id):
                self._recall(recall_id)

    def change_model(self, detector: Detector, scorer: Scorer) -> None:
        self.judge.change_model(scorer, detector.model.spec)
        self._detector, self.memory = detector, detector.maker.encoder.new_cache()

    def hand_over_learnt(self) -> None:
        self._send(messages.BaselineUpdate(self.name, self.judge.scorer.saved_baseline()))

    def _change_settings(self, settings: CameraSettings) -> None:
        self.judge.scorer.apply(settings)
        if settings.ignore != self.settings.ignore:
            self._worker.mask(settings.ignore)
        self.settings = settings

    def _preview(self, width: int) -> None:
        latest = self._worker.latest
        if latest and time.monotonic() - latest.received < STALL_SECONDS:
            picture = jpeg(latest.frame, width)
            self._send(messages.Preview(self.name, unix_time(latest.received), picture))

    def _recall(self, recall_id: str) -> None:
        latest, now = self._worker.latest, time.monotonic()
        is_recent = latest is not None and now - latest.received <= RECALL_SECONDS
        self.judge.recall(recall_id, jpeg(latest.frame) if latest and is_recent else None)
        if latest:
            self._recorder.recall(recall_id, now, latest.frame)

    def _submit(self, cut: QueuedSegment) -> bool:
        return not self._feed.stopping.is_set() and self._backlog.put(self, cut, cut.is_lively)
