"""Real footage, MediaMTX, the monitor's own process and real CLIP, at the model's own threshold."""

import csv
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.ingest.test_privacy import is_hidden, stored_pictures
from tests.notify.test_receivers import Mosquitto
from tests.service.rig import H264, H264_B_FRAMES, ROOT, Monitor, Receiver, make_video, wait_for


def run_command(name, *arguments):
    subprocess.run([Path(sys.executable).with_name(name), *arguments], check=True, cwd=ROOT)


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def alert_rows(folder, videos):
    run_command("prodisc-score", *videos, "--out", folder / "scores.csv")
    return [row for row in read_rows(folder / "scores.csv") if row["alert"] == "1"]


def test_an_event_fires_then_resolves_and_a_calm_camera_stays_quiet(
    tmp_path, data, server, receiver, second_look_weights
):
    # A crowd strolls for 16 s and panics for 5. Then the strolling plays twice more.
    crowd = data / "crowd/scene1-1.mp4"
    calm_again = ["-t 15 -i", crowd] * 2
    joined = "-filter_complex concat=n=3,fps=15"
    videos = {
        "square": make_video(tmp_path / "a.mp4", "-i", crowd, *calm_again, joined, H264_B_FRAMES),
        "room": make_video(
            tmp_path / "b.mp4", "-t 45 -i", data / "quiet/one-by-one-person-detection.mp4", H264
        ),
    }
    cameras = {name: {"url": server.url(name)} for name in videos}
    keys = {"notify": receiver.notify, "second_look_weights": second_look_weights}
    with Monitor(tmp_path, cameras=cameras, **keys) as monitor:
        monitor.wait_for_log("second look ready")
        for name, video in videos.items():
            server.publish(name, video)
        receiver.wait_for(1)
        during = monitor.metrics()
        firing, resolved = receiver.wait_for(2)[:2]
        monitor.wait_for_metric("notifications_total", "sent", "webhook", test=lambda n: n == 2)
        after = monitor.metrics()
        assert monitor.stop() == 0

    assert [(each["camera"], each["kind"], each["state"]) for each in receiver.messages] == [
        ("square", "anomaly", "firing"),
        ("square", "anomaly", "resolved"),
    ]
    assert (resolved["id"], resolved["reason"]) == (firing["id"], "calm")
    assert datetime.fromisoformat(resolved["ended_at"]) > datetime.fromisoformat(
        firing["started_at"]
    )
    assert firing["description"]
    assert resolved["score"] >= firing["score"] >= firing["threshold"]
    assert during["prodisc_segments_scored_total", "square"] >= 15, "not during the lead-in"

    def both(metrics, name):
        return [metrics[f"prodisc_{name}", camera] for camera in videos]

    assert both(during, "alert_active") == [1, 0]
    assert both(after, "alert_active") == [0, 0]
    assert both(after, "alerts_total") == [1, 0]
    assert both(after, "camera_up") == [1, 1]
    assert both(after, "alert_threshold") == [firing["threshold"]] * 2
    assert both(after, "anomaly_score_peak")[0] == resolved["score"]
    assert max(both(after, "anomaly_score")) < firing["threshold"]
    assert min(both(after, "segments_scored_total")) >= 25
    assert after["prodisc_score_latency_seconds_count",] >= 50


VISIT = "quiet/one-by-one-person-detection.mp4"  # Someone walks up to a table after 6 s.
ZONES = {
    "table": [[0.4, 0], [0.75, 0], [0.75, 1], [0.4, 1]],
    "window": [[0, 0], [0.15, 0], [0.15, 0.4], [0, 0.4]],
}
PRIVATE = [[0.88, 0], [1, 0], [1, 0.17], [0.88, 0.17]]
MARK = "drawbox=iw*0.9:0:iw*0.1:ih*0.15:magenta:fill"
TRACE = 80  # The mark has 255 of magenta, and a pink bottle in the ward has 43.


def test_a_fall_goes_to_the_nurse_a_night_visitor_to_the_guard_and_a_private_area_to_nobody(
    tmp_path, data, server, second_look_weights
):
    def hours(start, end):
        now = datetime.now(UTC)
        return "-".join(f"{now + timedelta(hours=each):%H:%M}" for each in (start, end))

    fall = data / "falls_home/subject2-fall-12.mp4"
    videos = {
        "ward": make_video(tmp_path / "a.mp4", "-i", fall, f"-vf fps=15,scale=640:-2,{MARK}", H264),
        "hall": make_video(tmp_path / "b.mp4", "-t 22 -i", data / VISIT, f"-vf {MARK}", H264),
    }
    assert not any(is_hidden(video.read_bytes(), TRACE) for video in videos.values())
    cameras = {"ward": {"events": ["fall", "fire"]}, "hall": {"zones": ZONES}}
    visitor = {"detect": "a person", "zone": "table", "when": hours(-1, 1), "notify": "guard"}
    with (
        Receiver() as nurse,
        Receiver() as guard,
        Mosquitto(tmp_path) as broker,
        broker.listening() as topics,
    ):
        keys = {
            "time_zone": "UTC",
            "second_look_weights": second_look_weights,
            "notify": [
                {"name": "nurse", "webhook": nurse.url},
                {"name": "guard", "webhook": guard.url},
                {"name": "screen", "mqtt": broker.url},  # A webhook gets no picture.
            ],
            "cameras": {
                name: own | {"url": server.url(name), "privacy": [PRIVATE]}
                for name, own in cameras.items()
            },
            "rules": [
                {
                    "name": "falls",
                    "detect": "fall",
                    "priority": "high",
                    "notify": ["nurse", "screen"],
                },
                visitor | {"name": "night", "notify": ["guard", "screen"]},
                visitor | {"name": "day", "when": hours(1, -1)},
                visitor | {"name": "window", "zone": "window"},
            ],
        }
        with Monitor(tmp_path, **keys) as monitor:
            monitor.wait_for_log("second look ready")
            for name, video in videos.items():
                server.publish(name, video)
            wait_for(lambda: nurse.messages and guard.messages, lambda: monitor.log)
            sent = [wait_for(lambda n=n: topics.get(f"prodisc/{n}/snapshot")) for n in cameras]
            evidence = tmp_path / "prodisc-data/evidence"
            alerts = [f"prodisc-{each.messages[0]['id']}" for each in (nurse, guard)]
            for alert in alerts:
                clips = [evidence / f"{alert}.{piece}" for piece in ("lead-in", "mp4")]
                wait_for(lambda clips=clips: any(map(Path.exists, clips)), lambda: monitor.log)
            assert monitor.stop() == 0
    stored = {path.name: path.read_bytes() for path in stored_pictures(tmp_path)}
    assert stored.keys() >= {f"{alert}.{piece}" for alert in alerts for piece in ("jpg", "mp4")}
    assert all(is_hidden(each, TRACE) for each in [*sent, *stored.values()])
    fields = ("camera", "event", "rule", "priority")
    assert set(nurse.told(*fields)) == {("ward", "fall", "falls", "high")}
    assert set(guard.told(*fields)) == {("hall", "a person", "night", "normal")}
    assert nurse.told("state")[-1] == guard.told("state")[-1] == ("resolved",)


def test_the_demos_fire_alerts_once_and_its_car_park_never(tmp_path):
    run_command("python", "-m", "demo", tmp_path)
    alerts = alert_rows(tmp_path, tmp_path.glob("*.mp4"))
    assert {Path(row["video"]).name for row in alerts} == {"warehouse.mp4"}
    start, end = float(alerts[0]["start"]), float(alerts[-1]["end"])
    assert 15 <= start < 20 < end < 40
    assert len(alerts) == (end - start) * 2


@pytest.mark.soak
def test_an_event_is_caught_at_any_frame_rate(tmp_path, data):
    uneven = "select=lt(mod(n\\,45)\\,20)+not(mod(n\\,5)) -fps_mode vfr"
    panic = ["-ss 8 -i", data / "crowd/scene1-1.mp4"]  # It starts 8 s into this part.
    videos = [
        make_video(tmp_path / f"{number}.mp4", *panic, f"-vf {rate}", H264)
        for number, rate in enumerate(["fps=5", "fps=12.5", "fps=30", uneven])
    ]
    alerts = alert_rows(tmp_path, videos)
    assert {Path(row["video"]) for row in alerts} == set(videos)
    assert min(float(row["start"]) for row in alerts) >= 7.5


@pytest.mark.soak
def test_a_trained_model_alerts_live_on_a_fall_that_it_never_saw(tmp_path, data, server, receiver):
    falls, held_out = data / "falls_lab", {"fall": "fall-01", "walk": "adl-01"}
    with (tmp_path / "labels.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["path", "label", "group"])
        writer.writerows(
            (falls / row["path"], row["label"], row["group"])
            for row in read_rows(falls / "labels.csv")
            if row["group"] not in held_out.values()
        )
    model = tmp_path / "site.safetensors"
    run_command("prodisc-train", tmp_path / "labels.csv", "--out", model)
    cameras = {name: {"url": server.url(name)} for name in held_out}
    notify = [{"webhook": receiver.url}]
    with Monitor(tmp_path, model=model, cameras=cameras, notify=notify) as monitor:
        for name, group in held_out.items():
            server.publish(name, falls / f"{group}.mp4", H264)
        receiver.wait_for(1)
        monitor.wait_for_metric("segments_scored_total", "walk", test=lambda n: n >= 20)
    assert {message["camera"] for message in receiver.messages} == {"fall"}
