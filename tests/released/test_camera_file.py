"""Each released key of the camera file keeps its meaning."""

import shutil
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from tests.released import rig
from tests.released.internals import read_camera_file

BERLIN, TOKYO = ZoneInfo("Europe/Berlin"), ZoneInfo("Asia/Tokyo")
MONDAY, SATURDAY = 4, 9


@pytest.fixture
def camera_file(site, monkeypatch):
    monkeypatch.setenv("CONSOLE_PASSWORD", rig.PASSWORD)
    (site / "clip.safetensors").touch()
    return Path(shutil.copy(Path(__file__).with_name("cameras.yaml"), site))


def at(day, hour, zone):
    return datetime(2027, 1, day, hour, tzinfo=zone).timestamp()


def shared_keys(camera):
    keys = "threshold time_zone trial max_alerts_per_hour offline_after node_labels"
    return [getattr(camera, key) for key in keys.split()]


def test_check_accepts_it(site, camera_file):
    said = rig.run(site, "prodisc-monitor", "--cameras", camera_file, "--check")
    assert "3 camera(s), 4 receiver(s)" in said


def test_top_level_keys(site, camera_file):
    config = read_camera_file(camera_file)
    assert (str(config.listen), str(config.console)) == ("127.0.0.1:9470", "127.0.0.1:9471")
    assert config.console_password.get_secret_value() == rig.PASSWORD
    assert config.public_url == "https://cctv.example/site"
    assert config.heartbeat.get_secret_value() == "https://checks.example/ping"
    assert config.model == site / "site.safetensors"
    assert config.clip_weights == site / "clip.safetensors"
    assert (config.data_dir, config.keep_days, config.keep_gb) == (site / "data", 7, 2.5)
    assert (config.device, list(config.gpus)) == ("cuda", [0, 1])
    assert [(receiver.kind, receiver.url) for receiver in config.notify] == [
        ("webhook", "https://ops.example/hooks/cctv"),
        ("alertmanager", "http://alerts.example:9093"),
        ("mqtt", "mqtt://broker.example/site"),
        ("apprise", "ntfys://ntfy.example/cctv"),
    ]
    assert config.notify[0].secret.get_secret_value() == "${literal}"


def test_a_camera_inherits_the_shared_keys(site, camera_file):
    camera = read_camera_file(camera_file).cameras["01"]
    assert camera.source == site / "videos/car-park.mp4"
    assert shared_keys(camera) == [0.7, BERLIN, True, 5, 90, {"site": "north"}]
    times = [(MONDAY, 12), (MONDAY, 18), (SATURDAY, 12)]
    assert [camera.is_armed(at(*time, BERLIN)) for time in times] == [False, True, True]


@pytest.mark.parametrize(
    ("name", "source"),
    [("gate", "rtsp://viewer:0123@nvr.example/1"), ("yard", "rtsps://viewer:0123@nvr.example/2")],
)
def test_a_camera_has_keys_of_its_own(camera_file, name, source):
    camera = read_camera_file(camera_file).cameras[name]
    assert camera.source == source
    assert shared_keys(camera) == [0.8, TOKYO, False, 3, 15, {"site": "south"}]
    times = [(MONDAY, 12), (MONDAY, 18), (SATURDAY, 12)]
    assert [camera.is_armed(at(*time, TOKYO)) for time in times] == [True, False, False]
    day, night = (camera.settings(at(MONDAY, hour, TOKYO)) for hour in (12, 23))
    assert day.watch == ("a person climbing a fence",)
    assert night.watch == ("a person climbing a fence", "a person")
    assert day.normal == ("a truck being unloaded",)
    assert day.ignore == (((0, 0), (0.3, 0), (0.3, 0.1), (0, 0.1)),)
