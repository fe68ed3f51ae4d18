"""One monitor starts on a released `data_dir`, and speaks to receivers as it used to."""

import hmac
import json
import os
import re
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing

import httpx
import pytest
from paho.mqtt.client import CallbackAPIVersion, Client

from tests.conftest import missing
from tests.released import rig

SECRET = "hook-secret"
WEEK_MINUTES = 7 * 24 * 60
LOOP_SEGMENTS = 28
# It sees what `warehouse` sees, but has no baseline and no suppressions.
TWIN, TWIN_TOPIC = "Café 3", "Caf_3_efdcff"
CAMERAS = {
    "warehouse": rig.CAMERAS["warehouse"],
    TWIN: rig.CAMERAS["warehouse"],
    "car-park": rig.CAMERAS["gate"],  # Offline, so that any score that it shows is an old one.
}


@pytest.fixture(scope="module")
def before(site):
    """The alerts and evidence as they were, with the score history moved into the last hour."""
    with closing(sqlite3.connect(site / "data/scores.db")) as database, database:
        [[last]] = database.execute("SELECT max(minute) FROM minutes")
        move = (
            f"UPDATE minutes SET minute = minute + ?1, slot = -1 - (minute + ?1) % {WEEK_MINUTES}"
        )
        database.execute(move, [int(time.time() // 60) - 2 - last])
        database.execute("UPDATE minutes SET slot = -1 - slot")  # In two steps, as slots are keys.
    evidence = {path.name: path.read_bytes() for path in (site / "data/evidence").iterdir()}
    return {"alerts": rig.stored_alerts(site / "data"), "evidence": evidence}


@pytest.fixture(scope="module")
def receiver():
    with rig.Receiver() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def broker(site):
    """Mosquitto's port, and the messages that it has passed on under each topic."""
    program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
    if not program:
        missing("mosquitto is not installed")
    [port], topics = rig.free_ports(1), {}
    (site / "mosquitto.conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\n")
    client = Client(CallbackAPIVersion.VERSION2)
    client.on_connect = lambda *_: client.subscribe("#")
    client.on_message = lambda _, __, new: topics.setdefault(new.topic, []).append(new.payload)
    client.reconnect_delay_set(0.1, 0.1)
    client.connect_async("127.0.0.1", port)
    with subprocess.Popen([program, "-c", site / "mosquitto.conf"]) as process:
        client.loop_start()
        yield port, topics
        client.disconnect()
        client.loop_stop()
        process.terminate()


@pytest.fixture(scope="module")
def monitor(site, before, receiver, broker):
    notify = [
        {"webhook": f"{receiver.url}/first", "secret": SECRET},
        {"webhook": f"{receiver.url}/second"},  # the corrected address of the one that was down
        {"alertmanager": receiver.url},
        {"mqtt": f"mqtt://127.0.0.1:{broker[0]}"},
    ]
    with rig.monitoring(site, CAMERAS, notify) as monitor:
        yield monitor


@pytest.fixture(scope="module")
def fire(monitor, receiver):
    """The two webhooks of the twin's first alert."""
    end = monitor.until(lambda: receiver.messages("/first", camera=TWIN, state="resolved"))[0]
    return receiver.messages("/first", id=end["id"], state="firing")[0], end


def points(page):
    return len(re.findall("[ML]", re.search(r'<path class="scores" d="(.*?)"', page.text)[1]))


def test_alerts_keep_every_stored_field(site, monitor, before):
    now = {alert["id"]: alert for alert in rig.stored_alerts(site / "data")}
    listed = monitor.console.get("/alerts").text
    assert {alert["kind"] for alert in before["alerts"]} == {"anomaly", "missed", "offline"}
    for alert in before["alerts"]:
        assert alert.items() <= now[alert["id"]].items()
        assert alert["id"] in listed
        page = monitor.console.get(f"/alerts/{alert['id']}").raise_for_status()
        assert alert["camera"] in page.text
        if alert["kind"] == "anomaly":
            assert alert["description"].lower() in page.text.lower()
            assert points(page) >= 5


@pytest.mark.parametrize("verdict", ["real", "false"])
def test_alerts_are_found_by_their_verdicts(monitor, before, verdict):
    page = monitor.console.get("/alerts", params={"verdict": verdict}).text
    found = [alert for alert in before["alerts"] if f"alerts/{alert['id']}/" in page]
    assert found == [alert for alert in before["alerts"] if alert.get("verdict") == verdict] != []


@pytest.mark.parametrize("name", ["snapshot.jpg", "clip.mp4"])
def test_evidence_is_served(monitor, before, name):
    judged = [alert["id"] for alert in before["alerts"] if "verdict" in alert]
    assert len(judged) == 3
    for id in judged:
        stored = before["evidence"][f"prodisc-{id}.{name[-3:]}"]
        assert monitor.console.get(f"/alerts/{id}/{name}").content == stored


def test_an_old_alerts_features_still_serve_a_new_verdict(site, monitor, before):
    [id, *_] = [a["id"] for a in before["alerts"] if a["kind"] == "anomaly" and "verdict" not in a]

    def kept():
        return len(list(site.glob("data/training/verdicts/[!.]*")))

    count = kept()
    monitor.post(f"/alerts/{id}", choice="real")
    monitor.until(lambda: kept() == count + 1)
    monitor.post(f"/alerts/{id}", choice="none")
    monitor.until(lambda: kept() == count)


def test_the_score_history_is_shown(monitor):
    assert points(monitor.console.get("/camera?name=car-park&period=hour")) >= 30


def test_undelivered_messages_are_delivered(monitor, receiver, expected):
    assert {message["state"] for message in expected["undelivered"]} == {"firing", "resolved"}
    for message in expected["undelivered"]:
        key = {"id": message["id"], "state": message["state"]}
        sent = monitor.until(lambda key=key: receiver.messages("/second", **key))[0]
        assert message.items() <= sent.items()
        assert not receiver.messages("/first", **key)


def test_a_false_alarm_is_still_suppressed(monitor, fire):
    scored = "prodisc_segments_scored_total"
    monitor.until(lambda: monitor.metric(scored, camera="warehouse") >= LOOP_SEGMENTS)
    assert monitor.metric("prodisc_alerts_total", camera=TWIN) >= 1
    assert monitor.metric("prodisc_alerts_total", camera="warehouse") == 0


def test_a_new_alerts_webhooks(receiver, fire, expected):
    start, end = fire
    for message in fire:
        assert message.keys() >= expected["undelivered"][0].keys()
        assert (message["kind"], message["cameras"]) == ("anomaly", None)
        assert message["score"] >= message["threshold"] > 0
        assert message["url"] == f"https://cctv.example/alerts/{message['id']}"
    assert (start["ended_at"], start["reason"]) == (None, None)
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", end["ended_at"])
    headers, body = next(rest for path, *rest in receiver.requests if path == "/first")
    signed = f"{headers['X-Prodisc-Timestamp']}.".encode() + body
    digest = hmac.digest(SECRET.encode(), signed, "sha256").hex()
    assert headers["X-Prodisc-Signature"] == f"sha256={digest}"


@pytest.mark.parametrize(
    ("name", "kind", "camera"),
    [("ProdiscAnomaly", "anomaly", TWIN), ("ProdiscOffline", "offline", "car-park")],
)
def test_alertmanager_labels(monitor, receiver, name, kind, camera):
    labels = {"alertname": name, "kind": kind, "camera": camera}

    def entries():
        sent = (entry for batch in receiver.messages("/api/v2/alerts") for entry in batch)
        return [entry for entry in sent if labels.items() <= entry["labels"].items()]

    entry = monitor.until(entries)[0]
    assert entry["generatorURL"] == f"https://cctv.example/alerts/{entry['labels']['id']}"
    assert entry["annotations"].keys() >= {"summary", "description"}


def test_mqtt_topics(monitor, broker, fire):
    _, topics = broker
    monitor.until(lambda: fire[1] in map(json.loads, topics.get("prodisc/events", [])))
    monitor.until(lambda: b"ON" in topics.get("prodisc/car-park/offline", []))
    assert topics["prodisc/availability"][-1] == b"online"
    assert set(topics[f"prodisc/{TWIN_TOPIC}/anomaly"]) == {b"ON", b"OFF"}
    assert topics[f"prodisc/{TWIN_TOPIC}/snapshot"][0].startswith(b"\xff\xd8")


@pytest.mark.parametrize(
    ("component", "key", "topic_field"),
    [
        ("binary_sensor", "anomaly", "state_topic"),
        ("binary_sensor", "offline", "state_topic"),
        ("image", "snapshot", "image_topic"),
    ],
)
def test_home_assistant_ids(monitor, broker, component, key, topic_field):
    topic = f"homeassistant/{component}/prodisc/{TWIN_TOPIC}_{key}/config"
    entry = json.loads(monitor.until(lambda: broker[1].get(topic))[-1])
    assert entry["unique_id"] == f"prodisc_{TWIN_TOPIC}_{key}"
    assert f"prodisc_{TWIN_TOPIC}" in entry["device"]["identifiers"]
    assert entry[topic_field] == f"prodisc/{TWIN_TOPIC}/{key}"
    assert entry["availability_topic"] == "prodisc/availability"


def test_metrics_keep_their_names_types_and_labels(monitor, fire, expected):
    series = monitor.series()
    for name, (kind, *labels) in expected["metrics"].items():
        assert series[name][0] == kind
        assert set(series[name][1:]) >= set(labels), name
    sent = {"sink": "webhook-2", "result": "sent"}
    monitor.until(lambda: monitor.metric("prodisc_notifications_total", **sent))
    assert monitor.metric("prodisc_store_healthy") == 1
    for path in ("healthz", "readyz"):
        monitor.until(lambda path=path: httpx.get(f"{monitor.url}/{path}").is_success)
