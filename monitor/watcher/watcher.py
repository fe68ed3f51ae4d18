"""Owns some cameras, one device and their state. It knows nothing of processes or transport."""

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import torch

from monitor import messages
from monitor.health import Status
from monitor.ingest.privacy import ClipMasker
from monitor.ingest.reconnect_loop import QueuedSegment
from monitor.ingest.rtsp_lockout import LockoutGuard
from monitor.ingest.streams import configure_readers
from monitor.watcher.camera import LoadedModel, WatchedCamera
from monitor.watcher.scheduler import Scheduler
from monitor.watcher.second_looks import SecondLookWorker
from prodisc.detector.model import Model
from prodisc.encoder.extractor import FeatureExtractor
from prodisc.errors import InputError

BATCH_SEGMENTS = 32
REPORT_SECONDS = 0.25
SAVE_SECONDS = 60.0
LOAD_SECONDS = 10.0
# How long the hub should wait for a word: from a batch, new phrases, and a first download.
SCORING_PATIENCE = 30.0
COMMAND_PATIENCE = 120.0
MODEL_PATIENCE = 1800.0
# A longer wait between reports counts as this long: the whole machine may have been paused.
_LONGEST_TICK = 5.0
# Nothing is scored while a model or phrases load. What is dropped for that is no overload.
_SLOW_COMMAND_SECONDS, _CATCH_UP_SECONDS = 1.0, 5.0
_SCORER_COMMANDS = messages.ChangeSettings | messages.FeedbackCommand | messages.ForgetAlert


class Watcher:
    """Call `obey` and `step` from one thread, which is also the only one that calls `send`."""

    def __init__(self, send: messages.Send) -> None:
        configure_readers()
        # Cameras and the encoder's passes fill the cores. A library's own pool would only spin.
        cv2.setNumThreads(0)
        torch.set_num_threads(1)
        self.is_running = True
        self._send = send
        self._loaded: LoadedModel | None = None
        self._cameras: dict[str, WatchedCamera] = {}
        self._unstarted: list[WatchedCamera] = []
        self._scheduler: Scheduler[WatchedCamera, QueuedSegment] = Scheduler()
        # The cameras that await a second look, each with the commands that must wait with it.
        self._looking: dict[WatchedCamera, list[messages.Command]] = {}
        self._look_fault: str | None = None  # as last sent
        self._logins, self._masker = LockoutGuard(), ClipMasker()
        self._reported_at = self._saved_at = self._catching_up_until = time.monotonic()
        self._load_sample = time.monotonic(), time.process_time()

    def obey(self, commands: Sequence[messages.Command]) -> None:
        """New cameras start after the last command, so that none queues up behind a slow one."""
        before, began = self._loaded, time.monotonic()
        for command in commands:
            self._mask(command)
            try:
                self._obey(command)
            except InputError as error:
                self._refuse(command, error)
                if self._loaded is None:
                    self.is_running = False
                    return
        if self._loaded and self._loaded is not before:
            model, encoder = self._loaded.model, self._loaded.extractor.encoder
            device = f"{encoder.device} ({encoder.precision})"
            self._send(messages.Ready(model.threshold, model.fingerprint, device))
        while self._unstarted:
            self._unstarted.pop(0).start()
        if time.monotonic() - began >= _SLOW_COMMAND_SECONDS:
            self._catching_up_until = time.monotonic() + _CATCH_UP_SECONDS
            self._load_sample = time.monotonic(), time.process_time()  # That was no camera's work.

    def step(self) -> None:
        """Score one batch, waiting briefly for it, and report on the cameras."""
        batch = self._scheduler.take(BATCH_SEGMENTS, REPORT_SECONDS)
        self._finish_looks()
        now = time.monotonic()
        if now - self._reported_at >= REPORT_SECONDS:
            self._report(now)
        for camera, _ in batch:
            if camera.status is not Status.WATCHING and self._holds(camera):
                camera.report(now)  # Its health goes ahead of its first score.
        batch = [
            each for each in batch if each[0].status is Status.WATCHING and self._holds(each[0])
        ]
        if batch and self._loaded:
            features = self._loaded.extractor.extract(
                [(each.cache, queued.segment) for each, queued in batch]
            )
            for (camera, queued), vector in zip(batch, features, strict=True):
                camera.score(queued, vector)
                if camera.is_looking:
                    self._looking.setdefault(camera, [])

    def _mask(self, command: messages.Command) -> None:
        """Ahead of the command itself, which may wait for a second look or be refused."""
        if isinstance(command, messages.AddCamera | messages.ChangeSettings) and (
            camera := self._cameras.get(command.camera)
        ):
            camera.mask(command.settings)

    def _finish_looks(self) -> None:
        for camera in list(self._looking):
            if not camera.is_looking or camera.finish_look():
                if (commands := self._looking.pop(camera)) and self._holds(camera):
                    self.obey(commands)
                camera.catch_up()
                if camera.is_looking:
                    self._looking[camera] = []

    def _refuse(self, command: messages.Command, error: InputError) -> None:
        if isinstance(command, messages.AddCamera | messages.ChangeSettings):
            held = self._cameras.get(command.camera)
            self._send(messages.SettingsKept(command.camera, held.settings if held else None))
        camera = getattr(command, "camera", None)
        about = "" if camera is None else f"camera {camera}: "
        self._send(messages.Refused(f"{about}{error}", camera))

    def _holds(self, camera: WatchedCamera) -> bool:
        return self._cameras.get(camera.name) is camera

    def _report(self, now: float) -> None:
        elapsed, self._reported_at = min(now - self._reported_at, _LONGEST_TICK), now
        self._send(messages.WatcherHeartbeat(SCORING_PATIENCE))
        for camera in self._cameras.values():
            camera.check(elapsed)
            camera.report_losses(while_loading=now < self._catching_up_until)
            camera.report(now)
        self._masker.deliver()
        self._send_logins()
        self._send_load(now)
        looks = self._loaded.looks if self._loaded else None
        if looks and (fault := looks.fault) is not None and fault != self._look_fault:
            self._look_fault = fault
            self._send(messages.SecondLookState(fault))
        if now - self._saved_at >= SAVE_SECONDS:
            self._saved_at = now
            for camera in self._cameras.values():
                camera.send_baseline()

    def _send_load(self, now: float) -> None:
        then, cpu_then = self._load_sample
        if now - then >= LOAD_SECONDS:
            self._load_sample = now, (cpu := time.process_time())
            alerting = (name for name, each in self._cameras.items() if each.tracker.is_alerting)
            self._send(messages.WatcherLoad((cpu - cpu_then) / (now - then), frozenset(alerting)))

    def _send_logins(self) -> None:
        if self._logins.has_news:
            self._send(messages.RefusedLogins(self._logins.save(time.monotonic(), time.time())))

    def _obey(self, command: messages.Command) -> None:
        match command:
            case messages.LoadModel():
                self._load_model(command)
            case messages.RefusedLogins(data):
                self._logins.restore(data, time.monotonic(), time.time())
            case messages.AddCamera() if self._loaded:
                self._add(command, self._loaded)
            case messages.Stop():
                self._send_logins()
                for name in list(self._cameras):
                    self._cameras.pop(name).stop("monitor stopped")
                if self._loaded and self._loaded.looks:
                    self._loaded.looks.close()
                self._masker.finish()
                self.is_running = False
            case _ if command.camera not in self._cameras:
                pass  # It was dropped on the way, or the command was meant for the last watcher.
            case messages.DropCamera(name):
                self._cameras.pop(name).stop("camera removed")
            case _ if isinstance(command, _SCORER_COMMANDS) and (
                (camera := self._cameras[command.camera]) in self._looking
            ):
                self._looking[camera].append(command)
            case _:
                if isinstance(command, messages.ChangeSettings | messages.FalseAlarm):  # slow ones
                    self._send(messages.WatcherHeartbeat(COMMAND_PATIENCE))
                self._cameras[command.camera].obey(command)

    def _load_model(self, command: messages.LoadModel) -> None:
        """All that can fail comes first, so that a bad model leaves the old one running."""
        self._send(messages.WatcherHeartbeat(MODEL_PATIENCE))
        model = _read_model(command)
        extractor = FeatureExtractor(model.spec, command.device, command.clip_weights)
        loaded = LoadedModel(model, extractor, command.clip_weights, None)
        scorers = [
            loaded.scorer(camera.settings, camera.tracker.scorer.saved_baseline())
            for camera in self._cameras.values()
        ]
        self._loaded = loaded = replace(loaded, looks=self._looks_for(model, command))
        for camera, scorer in zip(self._cameras.values(), scorers, strict=True):
            camera.change_model(loaded, scorer)

    def _looks_for(self, model: Model, command: messages.LoadModel) -> SecondLookWorker | None:
        """A new model keeps the encoder that is loaded, if it can."""
        wanted = (command.device, command.second_look_weights) if model.params.second_look else None
        if self._loaded and (looks := self._loaded.looks):
            if wanted == (looks.device, looks.weights):
                return looks
            looks.close()
        self._look_fault = None
        return SecondLookWorker(*wanted, self._scheduler.wake) if wanted else None

    def _add(self, command: messages.AddCamera, loaded: LoadedModel) -> None:
        self._send(messages.WatcherHeartbeat(COMMAND_PATIENCE))
        camera = WatchedCamera(
            command, loaded, self._scheduler, self._logins, self._masker, self._send
        )
        if replaced := self._cameras.get(camera.name):
            replaced.stop("camera changed")
        self._cameras[camera.name] = camera
        self._unstarted.append(camera)


def _read_model(command: messages.LoadModel) -> Model:
    """The hub's file may have changed or be on another machine, and this disk may be full."""
    if not command.content:
        return Model.load(command.path)
    with os.fdopen(os.memfd_create("model"), "wb") as copy:
        copy.write(command.content)
        copy.flush()
        path = f"/proc/self/fd/{copy.fileno()}"
        try:
            return Model.load(Path(path))
        except InputError as error:
            name = str(command.path or "the starter model")
            raise InputError(str(error).replace(path, name)) from None
