"""Owns some cameras, one device and their state. It knows nothing of processes or transport."""

import time
from collections.abc import Sequence

import cv2
import torch

from monitor import messages
from monitor.health import Status
from monitor.ingest.reconnect_loop import QueuedSegment
from monitor.ingest.rtsp_lockout import LockoutGuard
from monitor.ingest.rtsp_source import configure_opencv
from monitor.watcher.camera import Camera, Detector
from monitor.watcher.scheduler import Scheduler
from prodisc.detector.model import Model
from prodisc.encoder.extractor import FeatureExtractor
from prodisc.errors import InputError

BATCH_SEGMENTS = 32
REPORT_SECONDS = 0.25
SAVE_SECONDS = 60.0
# How long the hub should wait for a word: from a batch, new phrases, and a first download.
SCORING_PATIENCE = 30.0
COMMAND_PATIENCE = 120.0
MODEL_PATIENCE = 1800.0
# A longer wait between reports counts as this long: the whole machine may have been paused.
_LONGEST_TICK = 5.0
# Nothing is scored while a model or phrases load. What is dropped for that is no overload.
_SLOW_COMMAND_SECONDS, _CATCH_UP_SECONDS = 1.0, 5.0


class Watcher:
    """Call `obey` and `step` from one thread, which is also the only one that calls `send`."""

    def __init__(self, send: messages.Send) -> None:
        configure_opencv()
        # Cameras and the encoder's lanes fill the cores. A library's own pool would only spin.
        cv2.setNumThreads(0)
        torch.set_num_threads(1)
        self.is_running = True
        self._send = send
        self._detector: Detector | None = None
        self._cameras: dict[str, Camera] = {}
        self._unstarted: list[Camera] = []
        self._backlog: Scheduler[Camera, QueuedSegment] = Scheduler()
        self._logins = LockoutGuard()
        self._reported_at = self._saved_at = self._catching_up_until = time.monotonic()

    def obey(self, commands: Sequence[messages.Command]) -> None:
        """New cameras start after the last command, so that none queues up behind a slow one."""
        before, began = self._detector, time.monotonic()
        for command in commands:
            try:
                self._obey(command)
            except InputError as error:
                self._refuse(command, error)
                if self._detector is None:
                    self.is_running = False
                    return
        if self._detector and self._detector is not before:
            model, encoder = self._detector.model, self._detector.maker.encoder
            device = f"{encoder.device} ({encoder.precision})"
            self._send(messages.Ready(model.threshold, model.fingerprint, device))
        while self._unstarted:
            self._unstarted.pop(0).start()
        if time.monotonic() - began >= _SLOW_COMMAND_SECONDS:
            self._catching_up_until = time.monotonic() + _CATCH_UP_SECONDS

    def step(self) -> None:
        """Score one batch, waiting briefly for it, and report on the cameras."""
        batch = self._backlog.take(BATCH_SEGMENTS, REPORT_SECONDS)
        now = time.monotonic()
        if now - self._reported_at >= REPORT_SECONDS:
            self._report(now)
        for camera, _ in batch:
            if camera.status is not Status.WATCHING and self._holds(camera):
                camera.report(now)  # Its health goes ahead of its first score.
        batch = [
            each for each in batch if each[0].status is Status.WATCHING and self._holds(each[0])
        ]
        if batch and self._detector:
            rows = self._detector.maker.extract([(each.memory, cut.segment) for each, cut in batch])
            for (camera, cut), row in zip(batch, rows, strict=True):
                camera.score(cut, row)

    def _refuse(self, command: messages.Command, error: InputError) -> None:
        if isinstance(command, messages.AddCamera | messages.ChangeSettings):
            held = self._cameras.get(command.camera)
            self._send(messages.SettingsKept(command.camera, held.settings if held else None))
        camera = getattr(command, "camera", None)
        about = "" if camera is None else f"camera {camera}: "
        self._send(messages.Refused(f"{about}{error}", camera))

    def _holds(self, camera: Camera) -> bool:
        return self._cameras.get(camera.name) is camera

    def _report(self, now: float) -> None:
        elapsed, self._reported_at = min(now - self._reported_at, _LONGEST_TICK), now
        self._send(messages.WatcherHeartbeat(SCORING_PATIENCE))
        for camera in self._cameras.values():
            camera.check(elapsed)
            camera.report_losses(while_loading=now < self._catching_up_until)
            camera.report(now)
        self._hand_over_logins()
        if now - self._saved_at >= SAVE_SECONDS:
            self._saved_at = now
            for camera in self._cameras.values():
                camera.hand_over_learnt()

    def _hand_over_logins(self) -> None:
        if self._logins.has_news:
            self._send(messages.RefusedLogins(self._logins.save(time.monotonic(), time.time())))

    def _obey(self, command: messages.Command) -> None:
        match command:
            case messages.LoadModel():
                self._load_model(command)
            case messages.RefusedLogins(data):
                self._logins.restore(data, time.monotonic(), time.time())
            case messages.AddCamera() if self._detector:
                self._add(command, self._detector)
            case messages.Stop():
                self._hand_over_logins()
                for name in list(self._cameras):
                    self._cameras.pop(name).stop("monitor stopped")
                self.is_running = False
            case _ if command.camera not in self._cameras:
                pass  # It was dropped on the way, or the command was meant for the last watcher.
            case messages.DropCamera(name):
                self._cameras.pop(name).stop("camera removed")
            case _:
                if isinstance(command, messages.ChangeSettings):  # New phrases take a while.
                    self._send(messages.WatcherHeartbeat(COMMAND_PATIENCE))
                self._cameras[command.camera].obey(command)

    def _load_model(self, command: messages.LoadModel) -> None:
        """All that can fail comes first, so that a bad model leaves the old one running."""
        self._send(messages.WatcherHeartbeat(MODEL_PATIENCE))
        model = Model.load(command.path)
        maker = FeatureExtractor(model.spec, command.device, command.clip_weights)
        detector = Detector(model, maker, command.clip_weights)
        scorers = [
            detector.scorer(camera.settings, camera.judge.scorer.saved_baseline())
            for camera in self._cameras.values()
        ]
        self._detector = detector
        for camera, scorer in zip(self._cameras.values(), scorers, strict=True):
            camera.change_model(detector, scorer)

    def _add(self, command: messages.AddCamera, detector: Detector) -> None:
        self._send(messages.WatcherHeartbeat(COMMAND_PATIENCE))
        camera = Camera(command, detector, self._backlog, self._logins, self._send)
        if replaced := self._cameras.get(camera.name):
            replaced.stop("camera changed")
        self._cameras[camera.name] = camera
        self._unstarted.append(camera)
