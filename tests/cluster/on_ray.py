"""Real Ray nodes, MediaMTX and the real model. One story, told in order: `make test-cluster`."""

import os
import signal
import subprocess
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from prodisc.detector.model import Model
from tests.cluster.machines import HEAD, HEAD_IP, Head, Machine, files_in, make_switch
from tests.service.rig import (
    H264,
    MediaMtx,
    Monitor,
    Process,
    Receiver,
    make_video,
    monitor_command,
    wait_for,
    write_config,
)

PASSWORD = "MARKED-password"
RTSP_PORT = 8554
BACK_WITHIN = 30
NORTH = ("square", "riot", "room")


class Hub(Monitor):
    def __init__(self, folder, **config):
        command = monitor_command(write_config(folder, **config), "--ray", HEAD)
        Process.__init__(self, command, folder / "monitor.log")
        [self.url] = self.wait_for_log(r"metrics at (\S+)/metrics")

    def metrics(self):
        time.sleep(0.2)  # Scrapes must not be the main load.
        return super().metrics()

    def machines(self):
        """The address of the machine that scores each camera."""
        metrics = self.metrics()
        return {
            key[1]: key[2].partition("/")[0]
            for key in metrics
            if key[0] == "prodisc_camera_watcher" and metrics["prodisc_camera_up", key[1]]
        }

    def wait_until_on(self, machine, *cameras):
        def is_there():
            machines = self.machines()
            return all(machines.get(camera) == machine.ip for camera in cameras)

        wait_for(is_there, lambda: f"{cameras} on {machine.ip}:\n{self.log}")

    def wait_for_scores(self, camera, count):
        goal = self.metrics()["prodisc_segments_scored_total", camera] + count
        self.wait_for_metric("segments_scored_total", camera, test=lambda n: n >= goal)


class Site:
    def __init__(self, folder, data, stack):
        self.folder, self.keep = folder, stack.enter_context
        for name in ("hub", "ray"):
            (folder / name).mkdir()
        # A crowd strolls for 16 s and panics for 5.
        crowd, small = data / "crowd/scene1-1.mp4", f"-vf fps=10 {H264}"
        self._parts = {
            "calm": make_video(folder / "calm.mp4", "-t 15 -i", crowd, small),
            "panic": make_video(folder / "panic.mp4", "-ss 16 -t 4 -i", crowd, small),
        }
        self.receiver = self.keep(Receiver())
        settings = {"rtspAddress": f":{RTSP_PORT}"}
        self.server = self.keep(MediaMtx(folder, ("viewer", PASSWORD), RTSP_PORT, **settings))
        self._publishers = {}
        for name in ("square", "riot"):
            self.play(name, "calm", loop=True)
        quiet = data / "quiet/one-by-one-person-detection.mp4"
        self.server.publish("room", make_video(folder / "room.mp4", "-t 20 -i", quiet, small))
        starter = Model.load()
        self.model = replace(starter, training={"made": "for this test"})
        self.model.save(folder / "hub/site.safetensors")
        self.config = {
            "model": "site.safetensors",
            "offline_after": 3600,
            "notify": [{"webhook": self.receiver.url}],
            "cameras": {
                "square": self.camera("square"),
                "riot": self.camera("riot", node_labels={"site": "north"}),
                "room": self.camera("room"),
                "far": self.camera("room", node_labels={"site": "south"}, offline_after=5),
            },
        }
        self.hub = self.keep(Hub(folder / "hub", **self.config))

    def camera(self, path, **keys):
        url = f"rtsp://{HEAD_IP}:{RTSP_PORT}/{path}"
        return {"url": url, "username": "viewer", "password": PASSWORD, **keys}

    def play(self, name, parts, loop=False):
        if name in self._publishers:
            self._publishers[name].kill()
        playlist = self.folder / f"{name}.txt"
        playlist.write_text("".join(f"file '{self._parts[part]}'\n" for part in parts.split()))
        video = make_video(self.folder / f"{name}.mp4", "-f concat -safe 0 -i", playlist, "-c copy")
        self._publishers[name] = self.server.publish(name, video, loop=loop)

    def machine(self, number, labels, gpus=0):
        return self.keep(Machine(self.folder, number, labels, gpus))

    def told(self, camera, kind="anomaly"):
        return [m for m in self.receiver.messages if (m["camera"], m["kind"]) == (camera, kind)]

    def wait_until_told(self, camera, count, kind="anomaly"):
        wait_for(lambda: len(self.told(camera, kind)) >= count, lambda: self.hub.log)
        return self.told(camera, kind)

    def one_event_gives_one_alert(self):
        before = len(self.told("square"))
        self.play("square", "calm panic" + " calm" * 40)
        self.wait_until_told("square", before + 2)
        self.hub.wait_for_scores("square", 10)
        firing, resolved = self.told("square")[before:]
        assert (firing["state"], resolved["state"]) == ("firing", "resolved")
        assert (resolved["id"], resolved["reason"]) == (firing["id"], "calm")
        return firing["id"]

    def reload(self, **changes):
        write_config(self.folder / "hub", **self.config | changes)
        self.hub.process.send_signal(signal.SIGHUP)


@pytest.fixture(scope="module")
def site(data):
    make_switch()
    with TemporaryDirectory() as folder, ExitStack() as stack:  # short, for Ray's sockets
        site = Site(Path(folder), data, stack)
        yield site
        print(f"\nThe hub's log:\n{site.hub.log}")


def test_a_hub_waits_for_the_head_and_says_that_it_is_offline(site):
    site.hub.wait_for_log(f"Ray at {HEAD} does not answer")
    site.head = site.keep(Head(site.folder))
    [offline] = site.wait_until_told("far", 1, "offline")
    assert offline["description"].startswith("no watcher")


def test_the_model_reaches_a_node_that_cannot_see_its_file(site):
    site.first = site.machine(2, "site=north")
    site.hub.wait_until_on(site.first, *NORTH)
    assert f"model ready: {site.model.fingerprint}" in site.hub.log
    assert site.hub.metrics()["prodisc_camera_status", "far", "no watcher"]
    site.second = site.machine(3, "site=north")
    site.hub.wait_for_log(f"watcher {site.second.ip}\\S+ is ready")


def test_a_wrong_token_is_one_clear_error(site, tmp_path):
    command = monitor_command(write_config(tmp_path, cameras=site.config["cameras"]), "--ray", HEAD)
    wrong = os.environ | {"RAY_AUTH_TOKEN": "wrong"}
    ended = subprocess.run(command, env=wrong, capture_output=True, text=True, timeout=120)
    assert ended.returncode == 1
    assert "authentication failed" in ended.stderr.splitlines()[-1], ended.stderr
    assert "Traceback" not in ended.stderr


def test_a_dead_nodes_cameras_are_back_in_time_and_an_open_alert_stays_one(site):
    baselines = site.folder / "hub/prodisc-data/learnt"
    wait_for(lambda: len(list(baselines.glob("*"))) >= len(NORTH), "the first calibrations")
    assert site.hub.machines() == dict.fromkeys(NORTH, site.first.ip), "moved with no need"
    site.play("riot", "calm" + " panic" * 9 + " calm" * 40)
    site.wait_until_told("riot", 1)
    died = time.monotonic()
    site.first.power_off()
    site.hub.wait_until_on(site.second, *NORTH)
    print(f"\nevery camera was scored again after {(gap := time.monotonic() - died):.1f} s")
    assert gap < BACK_WITHIN
    site.hub.wait_for_scores("riot", 8)
    metrics = site.hub.metrics()
    # Without its baseline, the new watcher would take the panic for this camera's normal.
    assert metrics["prodisc_anomaly_score", "riot"] >= metrics["prodisc_alert_threshold", "riot"]
    assert metrics["prodisc_alert_active", "riot"]


def test_an_event_after_that_gives_exactly_one_alert(site):
    id = site.one_event_gives_one_alert()
    wait_for((site.folder / f"hub/prodisc-data/evidence/prodisc-{id}.mp4").exists, "its clip")
    firing, resolved = site.wait_until_told("riot", 2)
    assert (resolved["id"], resolved["reason"]) == (firing["id"], "calm")


def test_a_new_node_takes_the_camera_that_only_it_can_reach(site):
    site.third = site.machine(4, "site=south")
    site.hub.wait_until_on(site.third, "far")
    assert site.wait_until_told("far", 2, "offline")[1]["reason"] == "camera back"


def test_a_node_that_was_cut_off_and_comes_back_reports_nothing_twice(site):
    [old] = site.second.watchers()
    site.second.unplug()
    site.hub.wait_until_on(site.third, "square", "room")
    site.hub.wait_for_metric("camera_status", "far", "watching")
    assert old.is_running() and "riot" not in site.hub.machines()
    site.second.plug_in()
    site.one_event_gives_one_alert()
    site.hub.wait_until_on(site.second, "riot")
    assert old not in site.second.watchers()


def test_a_reload_reaches_every_node_or_none_and_moves_no_camera(site):
    before = site.hub.machines()
    (site.folder / "hub/bad.safetensors").write_text("no model")
    site.reload(model="bad.safetensors")
    site.hub.wait_for_log(r"reload refused.*/hub/bad.safetensors: not a model file")
    readies, moves = site.hub.log.count("is ready on"), site.hub.log.count(" takes ")
    site.reload(model=None, threshold=0.99)
    site.hub.wait_for_log("is ready on", readies + 2)
    site.hub.wait_for_metric("alert_threshold", "far", test=lambda value: value == 0.99)
    site.hub.wait_for_scores("riot", 4)
    assert (site.hub.machines(), site.hub.log.count(" takes ")) == (before, moves)


def test_an_overloaded_watcher_gives_cameras_up(site):
    """Holding the process still most of the time overloads it, and spares the real processor."""
    [watcher], deadline = site.third.watchers(), time.monotonic() + 90
    while "gives some up" not in site.hub.log:
        assert time.monotonic() < deadline, site.hub.log
        watcher.suspend()
        time.sleep(4)
        watcher.resume()
        time.sleep(1)
    wait_for(lambda: list(site.hub.machines().values()).count(site.second.ip) > 1, "a move")
    site.hub.wait_until_on(site.third, "far")


def test_a_node_gets_a_watcher_for_each_gpu_that_it_declares(site):
    """It has none, so they score on the processor."""
    with site.machine(5, "site=north", gpus=2) as machine:
        site.hub.wait_for_log(f"watcher {machine.ip}\\S+ is ready", 2)
        assert {each.environ()["CUDA_VISIBLE_DEVICES"] for each in machine.watchers()} == {"0", "1"}


def test_the_watchers_end_with_the_hub_and_ray_has_kept_no_password(site):
    assert site.hub.stop() == 0
    machines = (site.second, site.third)
    wait_for(lambda: not any(machine.watchers() for machine in machines), "the watchers to end")
    assert "Traceback" not in site.hub.log
    for written in (files_in(site.folder / "ray"), *(each.ray_files() for each in machines)):
        assert b"raylet" in written and PASSWORD.encode() not in written
    assert PASSWORD.encode() not in site.hub.written()
