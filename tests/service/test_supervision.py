"""A pool of one with real watcher processes, and what guards the hub's own."""

import configparser
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from monitor import messages, quarantine
from monitor.health import Status
from monitor.pool import supervisor
from monitor.pool.pool import Pool, local_watchers
from monitor.processes import BEAT_SECONDS, Watchdog
from prodisc.settings import CameraSettings
from tests.service.rig import PATIENCE, ROOT, make_video, wait_for

CRASH_ON_POISON = """
import ctypes
from monitor.ingest.decoding import Decoder

decode = Decoder.decode
Decoder.decode = lambda self, packet, *rest: (
    ctypes.string_at(0) if b"poison" in packet.data else decode(self, packet, *rest)
)
"""


class Supervised:
    """Plays the hub's part."""

    def __init__(self, data_dir, sources):
        self.said, self._inbox = [], ThreadPoolExecutor(1)  # The pool must not be called back.
        self._added = {
            name: messages.AddCamera(name, source, CameraSettings())
            for name, source in sources.items()
        }
        self.pool = Pool(self._hear, data_dir, lambda: local_watchers(1))
        self.pool.command([messages.LoadModel(None), *self._added.values()])

    def _hear(self, message):
        self.said.append(message)
        if isinstance(message, messages.Unassigned):
            self._inbox.submit(self.pool.command, [self._added[message.camera]])

    def wait_for(self, test):
        start = len(self.said)
        wait_for(lambda: any(map(test, self.said[start:])), lambda: self.said[-9:], 2 * PATIENCE)

    def __enter__(self):
        self.pool.start()
        return self

    def __exit__(self, *_):
        self.pool.stop()


def test_a_camera_that_keeps_crashing_the_decoder_is_quarantined(
    tmp_path, server, pattern, monkeypatch
):
    """The segmentation fault is real, and injected at the decoder's interface."""
    (tmp_path / "sitecustomize.py").write_text(CRASH_ON_POISON)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(quarantine, "STRIKES", 1)
    poison = f"-c copy -bsf:v h264_metadata=sei_user_data={'0' * 32}+poison"
    server.publish("bad", make_video(tmp_path / "bad.mp4", "-t 1 -i", pattern, poison))
    with Supervised(tmp_path, {"good": pattern, 'Café "2"': server.url("bad")}) as hub:
        hub.wait_for(lambda said: said == messages.Health('Café "2"', Status.QUARANTINED))
        hub.wait_for(lambda said: isinstance(said, messages.Scored) and said.camera == "good")
    assert [each.reason for each in hub.said if isinstance(each, messages.Lost)] == [
        "died of signal 11 while reading camera 'Café \"2\"'"
    ]


@pytest.mark.soak
def test_a_refused_login_is_not_tried_again_by_the_next_monitor(tmp_path, recorder):
    url = recorder.url("cam").replace("//", "//u:MARKED@")
    for _ in range(2):
        with Supervised(tmp_path, {"gate": url}) as hub:
            hub.wait_for(lambda said: said == messages.Health("gate", Status.LOGIN_REFUSED))
    assert recorder.wrong == ["u:MARKED"]
    assert "MARKED" not in (tmp_path / "logins.json").read_text()


def test_a_silent_watcher_is_killed(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import time; time.sleep(600)")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(supervisor, "START_SECONDS", 0.5)
    assert supervisor.WatcherProcess().relay(print) == "hung"


def test_a_camera_that_the_watcher_blames_is_named_in_its_output(capfd):
    quarantine.blame("gate")
    attribution = quarantine.CrashAttribution()
    assert attribution.blamed_camera is None
    assert attribution.read(f"half a line{capfd.readouterr().err}") == "half a line"
    assert attribution.blamed_camera == "gate"


def test_systemd_hears_from_the_hub_well_within_the_units_limit(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)  # A socket's path must be short.
    monkeypatch.setenv("NOTIFY_SOCKET", "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("notify")
        watchdog = Watchdog()
        for now in (0, 1, BEAT_SECONDS):
            watchdog.beat(now)
        assert [systemd.recv(99), systemd.recv(99)] == [b"READY=1\nWATCHDOG=1"] * 2
        with pytest.raises(BlockingIOError):
            systemd.recv(99, socket.MSG_DONTWAIT)
    unit = configparser.ConfigParser()
    unit.read(ROOT / "configs/prodisc-monitor.service")
    assert unit.getint("Service", "WatchdogSec") >= 4 * BEAT_SECONDS
