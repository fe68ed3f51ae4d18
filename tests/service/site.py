"""Everything around a monitor in the soak test, and the ways in which it breaks."""

import signal
import threading
import time
from collections import defaultdict
from contextlib import closing, contextmanager

from monitor.store import alerts_db
from monitor.store.alerts_db import Alerts
from monitor.store.database import Database
from tests.service.rig import (
    H264,
    MediaMtx,
    Receiver,
    certificate,
    free_port,
    free_udp_pair,
    tls_settings,
    wait_for,
)

PASSWORD = "MARKED @#%41/"
FAULT_SECONDS = (11, 25)
UDP_CAMERAS = ("room2", "room3")
TLS_CAMERAS = ("room4", "room5", "street")
BLACK = f"-vf lutyuv=y=16:u=128:v=128 {H264} -preset ultrafast"


class Site:
    """Each fault is a context manager that gives the cameras which it must take down."""

    def __init__(self, folder, videos, dice):
        self._folder, self.videos, self._dice = folder, videos, dice
        self.monitor, self.receiver = None, Receiver(self._answer)
        self._statuses, self._is_awake = [], threading.Event()  # While it is clear, requests hang.
        self._is_awake.set()
        self._seconds, self._publishers = defaultdict(list), {}
        self._ports = {kind: free_port() for kind in ("tcp", "tls", "udp")}
        self._certificate = certificate(folder / "cameras.crt")
        self._start_servers()

    def close(self):
        self._kill_servers()
        self.receiver.__exit__()

    def camera(self, name):
        """Its keys in the camera file."""
        keys = {"url": self._server_of(name).url(name), "username": "viewer", "password": PASSWORD}
        if name in TLS_CAMERAS:
            url = f"rtsps://127.0.0.1:{self._ports['tls']}/{name}"
            return keys | {"url": url, "tls_ca": self._certificate}
        return keys

    def suffer(self, fault):
        mends_itself = fault.endswith("watcher")
        with getattr(self, fault)() as offline:
            began = time.monotonic()
            if offline:
                wait_for(lambda: not self._up() & set(offline), f"{fault} to show")
                self._seconds["down", fault].append(time.monotonic() - began)
            if not mends_itself:
                time.sleep(max(0, began + self._dice.uniform(*FAULT_SECONDS) - time.monotonic()))
        mended = began if mends_itself else time.monotonic()
        self.wait_until_all_are_up()
        if offline:
            self._seconds["back", fault].append(time.monotonic() - mended)

    def worst(self, what):
        return {f: round(max(each), 1) for (kind, f), each in self._seconds.items() if kind == what}

    def wait_until_all_are_up(self):
        wait_for(lambda: self._up() == self.videos.keys(), lambda: self.monitor.log[-3000:], 180)

    def stored_alerts(self):
        with closing(
            Database(self._folder / "prodisc-data/alerts.db", alerts_db.MIGRATIONS)
        ) as database:
            return Alerts(database).find(limit=100_000)

    def stop_publisher(self):
        return self._with_one_camera(lambda name: self._signal(name, signal.SIGSTOP))

    def kill_publisher(self):
        return self._with_one_camera(lambda name: self._signal(name, signal.SIGKILL))

    def cover_lens(self):
        return self._with_one_camera(lambda name: self._publish(name, BLACK), goes_offline=False)

    def corrupt_publisher(self):
        noise = f"-c copy -bsf:v noise=amount={self._dice.choice([100, 2000, 20_000])}"
        return self._with_one_camera(lambda name: self._publish(name, noise), goes_offline=False)

    @contextmanager
    def stop_server(self):
        for server in self._servers.values():
            server.process.send_signal(signal.SIGSTOP)
        yield self.videos
        for server in self._servers.values():
            server.process.send_signal(signal.SIGCONT)
        for name in self.videos:  # It may have timed its publishers out.
            self._publish(name)

    @contextmanager
    def kill_server(self):
        self._kill_servers()
        yield self.videos
        self._start_servers()

    @contextmanager
    def stop_receiver(self):
        self._is_awake.clear()
        yield ()
        self._is_awake.set()

    @contextmanager
    def kill_receiver(self):
        self.receiver.__exit__()
        yield ()
        before, self.receiver = self.receiver, Receiver(self._answer, self.receiver.server_port)
        self.receiver.accepted[:0] = before.accepted

    @contextmanager
    def corrupt_receiver(self):
        self._statuses = [self._dice.choice([429, 500, 503]) for _ in range(100)]
        yield ()
        self._statuses = []

    def stop_watcher(self):
        return self._with_the_watcher(signal.SIGSTOP)

    def kill_watcher(self):
        return self._with_the_watcher(signal.SIGKILL)

    def corrupt_watcher(self):
        return self._with_the_watcher(signal.SIGSEGV)

    @contextmanager
    def _with_the_watcher(self, number):
        self.monitor.watcher().send_signal(number)
        yield self.videos

    @contextmanager
    def _with_one_camera(self, harm, goes_offline=True):
        name = self._dice.choice(list(self.videos))
        harm(name)
        yield [name] if goes_offline else ()
        self._publish(name)

    def _answer(self, _):
        self._is_awake.wait()
        return self._statuses.pop(0) if self._statuses else 200, {}

    def _up(self):
        time.sleep(0.2)  # Scrapes must not be the monitor's main load.
        metrics = self.monitor.metrics()
        return {name for name in self.videos if metrics["prodisc_camera_up", name]}

    def _signal(self, name, number):
        self._publishers[name].process.send_signal(number)

    def _publish(self, name, options="-c copy"):
        if name in self._publishers:
            self._publishers[name].kill()
        self._publishers[name] = self._server_of(name).publish(name, self.videos[name], options)

    def _server_of(self, name):
        return self._servers["udp" if name in UDP_CAMERAS else "tcp"]

    def _kill_servers(self):
        for server in self._servers.values():
            server.kill()

    def _start_servers(self):
        settings = {
            "tcp": tls_settings(self._ports["tls"], self._certificate),
            "udp": {"rtspTransports": ["udp"], **free_udp_pair()},
        }
        self._servers = {
            kind: MediaMtx(self._folder, ("viewer", PASSWORD), self._ports[kind], **own)
            for kind, own in settings.items()
        }
        for name in self.videos:
            self._publish(name)
