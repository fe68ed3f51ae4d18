"""The real hub, with the test in the place of its pool and its clock."""

from uuid import uuid4

import numpy as np
from prometheus_client import generate_latest

from monitor import messages
from monitor.config import load_config
from monitor.health import Status
from monitor.hub import hub
from monitor.notify import outbox
from monitor.store import database
from prodisc.features import CAMERA_FEATURES
from tests.service.rig import PATIENCE, parse_metrics, wait_for, write_config

FRIDAY = 1_800_000_000  # 2027-01-15 08:00 UTC
HOUR, DAY = 3600, 86400
READY = messages.Ready(0.7, "model-1", "cpu")
JPEG = b"\xff\xd8 a picture"


def be_patient(monkeypatch):
    """The hub stops waiting after a few seconds, which a busy machine or a slow disk can take."""
    monkeypatch.setattr(database, "FLUSH_SECONDS", PATIENCE)
    monkeypatch.setattr(outbox, "LAST_DELIVERY_SECONDS", PATIENCE)
    monkeypatch.setattr(hub, "ANSWER_SECONDS", PATIENCE)


def cameras(*names, **keys):
    return {name: {"url": f"rtsp://127.0.0.1:1/{n}", **keys} for n, name in enumerate(names)}


def timed_features(end, count=4):
    times = end - 0.5 * np.arange(count)[::-1]
    values = np.full((count, CAMERA_FEATURES.width), 0.25, np.float32)
    return messages.TimedFeatures(
        CAMERA_FEATURES, times, values, np.linspace(0, 0.75, count, dtype="f4")
    )


class Clock:
    def __init__(self, wall):
        self.now, self.wall = 1000.0, wall

    def monotonic(self):
        return self.now

    def time(self):
        return self.wall


class Driven:
    """A started hub, on a camera file with these keys. By default it has one camera, `gate`."""

    def __init__(self, folder, wall=FRIDAY, is_ready=True, **config):
        self.folder, self.clock, self.commands = folder, Clock(wall), []
        self.data_dir = folder / "prodisc-data"
        self._keys = {"cameras": cameras("gate")} | config
        self.hub = hub.Hub(self._config(), self.commands.extend, self.clock)
        self.store, self.handle = self.hub.store, self.hub.handle
        self.hub.start()
        if is_ready:
            self.handle(READY)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.hub.close()

    def _config(self, **changes):
        return load_config(write_config(self.folder, **self._keys | changes))

    def reload(self, **changes):
        """The commands that it causes."""
        self.commands.clear()
        self.hub.reload(self._config(**changes))
        return self.commands

    def watch(self, *names):
        for name in names:
            self.handle(messages.Health(name, Status.WATCHING))
            self.handle(messages.Scored(name, 0.1, 0))

    def wait(self, seconds, scored=(), step=1):
        for _ in range(round(seconds / step)):
            self.clock.now += step
            self.clock.wall += step
            for name in scored:
                self.handle(messages.Scored(name, 0.1, 0))
            self.hub.tick()

    def open(self, camera="gate", description="a fire", **more):
        id, at, box = str(uuid4()), self.clock.wall, (0, 0.25, 0.5, 1)
        self.handle(
            messages.AlertOpened(
                camera, id, at, 0.75, 0.7, description, box, JPEG, timed_features(at), **more
            )
        )
        return id

    def end(self, id, camera="gate", reason="calm"):
        at = self.clock.wall
        self.handle(messages.AlertEnded(camera, id, at, reason, timed_features(at, 12)))
        return id

    def clip(self, id, size=100):
        self.handle(messages.Clip("gate", id, self.clock.wall - 10, 15, "h264", bytes(size)))
        return id

    def stored(self, **filters):
        """Oldest first."""
        self.store.flush()
        return self.store.alerts.find(**filters, limit=10**6)[::-1]

    def metrics(self):
        return parse_metrics(generate_latest(self.hub.metrics.registry).decode())

    def metric(self, name, *labels):
        return self.metrics()[f"prodisc_{name}", *labels]

    def wait_until_delivered(self):
        def pending():
            return sum(n for key, n in self.metrics().items() if key[0] == "prodisc_outbox_pending")

        wait_for(lambda: not pending(), "an empty outbox")
