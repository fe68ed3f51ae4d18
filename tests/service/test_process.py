"""The monitor as its own process, with the real encoder. A threshold near 0 keeps an alert open."""

import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from tests.service.rig import (
    H264,
    PATIENCE,
    Monitor,
    make_video,
    monitor_command,
    wait_for,
    write_config,
)

ALWAYS = 1e-30


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_open_alerts_end_with_a_reason_whatever_is_lost(
    tmp_path, server, recorder, pattern, receiver, dead
):
    publisher = server.publish("gate", pattern)
    cameras = {
        "gate": {"url": server.url("gate"), "threshold": ALWAYS},
        "dead": {"url": f"rtsp://u:MARKED1@{dead}/a?password=MARKED2"},
        "typo": {"url": server.url("gaet?password=MARKED4")},
        "barred": {"url": recorder.url("gate"), "username": "u", "password": "MARKED5 @"},
    }
    notify = [{"webhook": f"http://{dead}/MARKED3"}, {"webhook": receiver.url}]
    with Monitor(tmp_path, cameras=cameras, notify=notify, offline_after=999) as monitor:
        assert [monitor.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 503]
        receiver.wait_for(1)
        assert monitor.get("/readyz").status_code == 200

        publisher.kill()
        receiver.wait_for(2)
        monitor.wait_for_metric("camera_up", "gate", test=lambda up: not up)
        assert ("prodisc_anomaly_score", "gate") not in monitor.metrics()
        server.publish("gate", pattern)
        receiver.wait_for(3)

        monitor.watcher().send_signal(signal.SIGSEGV)
        receiver.wait_for(5)
        watcher = monitor.watcher()
        shown = monitor.shown()
        assert monitor.metrics()["prodisc_watcher_restarts_total",] == 1
        assert monitor.metrics()["prodisc_reconnects_total", "gate"] >= 1
        assert monitor.stop() == 0

    reasons = [message["reason"] for message in receiver.messages]
    assert reasons == [None, "camera lost", None, "watcher lost", None, "monitor stopped"]
    assert has_ended(watcher)
    assert len(list((tmp_path / "prodisc-data/learnt").iterdir())) == len(cameras)
    for name, cause in (("dead", "unreachable"), ("typo", "no such"), ("barred", "login refused")):
        assert f"camera '{name}' is offline ({cause}" in monitor.log
    assert len(recorder.wrong) == 1, "the second watcher knew of the refusal"
    assert monitor.log.count("alert firing: camera='gate'") == 3
    assert b"MARKED" not in shown + monitor.written() + str(receiver.messages).encode()


def test_a_camera_fails_over_to_another_local_watcher_and_its_alert_stays_one(
    tmp_path, pattern, receiver
):
    video = Path(shutil.copy(pattern, tmp_path / "gate.mp4"))
    cameras = {"gate": {"url": video, "threshold": ALWAYS}}
    with Monitor(tmp_path, watchers=2, cameras=cameras, notify=receiver.notify) as monitor:

        def owners():
            return {key[2] for key in monitor.metrics() if key[0] == "prodisc_camera_watcher"}

        def readers():
            watchers = psutil.Process(monitor.process.pid).children()
            return [each for each in watchers if str(video) in (f.path for f in each.open_files())]

        monitor.wait_for_log("is ready on", 2)
        [firing] = receiver.wait_for(1)
        before = owners()
        wait_for(readers)[0].kill()
        monitor.wait_for_log(f"alert resumed: .*id={firing['id']}")
        monitor.wait_for_metric("camera_up", "gate")
        assert owners() == {"local0", "local1"} - before
        assert monitor.metrics()["prodisc_watcher_restarts_total",] == 1
        assert monitor.stop() == 0
    assert [(each["id"], each["reason"]) for each in receiver.messages] == [
        (firing["id"], None),
        (firing["id"], "monitor stopped"),
    ]


@pytest.mark.soak
def test_a_hung_watcher_is_replaced(tmp_path, pattern):
    with Monitor(tmp_path, cameras={"gate": {"url": pattern}}) as monitor:
        monitor.wait_for_metric("camera_up", "gate")
        hung = monitor.watcher()
        hung.suspend()
        monitor.wait_for_metric("camera_up", "gate", test=lambda up: not up)
        monitor.wait_for_log("the watcher hung")
        monitor.wait_for_metric("camera_up", "gate")
        assert has_ended(hung)


@pytest.mark.soak
def test_a_frozen_and_a_covered_camera_each_raise_their_own_alert(
    tmp_path, server, pattern, receiver
):
    cameras, notify = {}, [{"webhook": receiver.url}]
    for name, change in {"frozen": "loop=-1:1", "covered": "loop=-1:1,geq=16:128:128"}.items():
        video = make_video(tmp_path / f"{name}.mp4", "-i", pattern, f"-vf {change} -t 20", H264)
        server.publish(name, video)
        cameras[name] = {"url": server.url(name)}
    cameras["frozen"]["threshold"] = ALWAYS
    with Monitor(tmp_path, cameras=cameras, notify=notify, offline_after=25):
        told = {
            (each["camera"], each["kind"], each["state"]): each for each in receiver.wait_for(4)[:4]
        }
    assert told["frozen", "anomaly", "resolved"]["reason"] == "camera lost"
    for name in cameras:
        assert name in told[name, "offline", "firing"]["description"]


@pytest.mark.soak
def test_a_paused_machine_causes_no_restart_burst_or_alert(tmp_path, server, data, receiver):
    server.publish("room", data / "quiet/one-by-one-person-detection.mp4", H264)
    cameras, notify = {"room": {"url": server.url("room")}}, [{"webhook": receiver.url}]
    with Monitor(tmp_path, cameras=cameras, notify=notify) as monitor:
        monitor.wait_for_metric("segments_scored_total", "room", test=lambda n: n >= 10)
        processes = (psutil.Process(monitor.process.pid), monitor.watcher())
        for process in processes:
            process.suspend()
        time.sleep(70)  # Longer than every limit on silence.
        for process in processes:
            process.resume()
        scored = monitor.metrics()["prodisc_segments_scored_total", "room"]
        monitor.wait_for_metric("segments_scored_total", "room", test=lambda n: n >= scored + 40)
        assert monitor.watcher() == processes[1]
        dropped = monitor.metrics()["prodisc_segments_dropped_total", "room"]
    assert dropped < 40, "the 140 segments of the pause are not made up for"
    assert not receiver.messages


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 0), (signal.SIGKILL, -9)])
def test_even_a_hung_watcher_does_not_outlive_the_hub(tmp_path, pattern, number, status):
    with Monitor(tmp_path, cameras={"gate": {"url": pattern}}) as monitor:
        monitor.wait_for_log("loading the model")
        watcher = monitor.watcher()
        watcher.suspend()
        assert monitor.stop(number) == status
    wait_for(lambda: has_ended(watcher), "the watcher to end")


def refusal(folder, **config):
    command = monitor_command(write_config(folder, **config))
    run = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert run.returncode == 1
    assert "Traceback" not in run.stderr
    return run.stderr


def test_a_file_that_is_no_model_ends_the_monitor_with_its_name(tmp_path, pattern):
    said = refusal(tmp_path, model=pattern, cameras={"gate": {"url": pattern}})
    assert f"error: {pattern}: not a model file" in said


def test_a_second_monitor_on_the_same_data_dir_is_refused(tmp_path, pattern):
    cameras = {"gate": {"url": pattern}}
    with Monitor(tmp_path, cameras=cameras) as first:
        assert "another monitor is using it" in refusal(tmp_path, cameras=cameras)
        assert first.get("/healthz").status_code == 200


def test_a_busy_port_ends_the_monitor_with_advice(tmp_path, pattern):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen = f"127.0.0.1:{taken.getsockname()[1]}"
        said = refusal(tmp_path, listen=listen, cameras={"gate": {"url": pattern}})
    assert f"cannot listen on {listen}" in said
