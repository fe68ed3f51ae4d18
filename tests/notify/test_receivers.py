"""Each kind of receiver, against the real server."""

import base64
import json
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

import httpx
import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.publish import single

from monitor.notify import delivery, webhooks
from monitor.notify.mqtt import slug
from tests.hub import driving
from tests.hub.driving import JPEG, Driven, cameras
from tests.service.rig import (
    Process,
    Receiver,
    free_port,
    monitor_command,
    program,
    wait_for,
    write_config,
)

pytestmark = pytest.mark.usefixtures("quick_retries")

PASSWORD = "MARKED p@ss"
LISTENING = r'"Listening on" address=(\S+)\s'


class Alertmanager(Process):
    """It routes every alert to `url`."""

    def __init__(self, folder, url):
        route = {
            "receiver": "test",
            "group_by": ["..."],
            "group_wait": "1s",
            "group_interval": "1s",
        }
        receivers = [{"name": "test", "webhook_configs": [{"url": url}]}]
        (path := folder / "am.yml").write_text(json.dumps({"route": route, "receivers": receivers}))
        command = [
            program("prometheus-alertmanager"),
            f"--config.file={path}",
            f"--storage.path={folder / 'am'}",
            "--web.listen-address=127.0.0.1:0",
            "--cluster.listen-address=",
        ]
        super().__init__(command, folder / "am.log")
        [self.url] = (f"http://{address}" for address in self.wait_for_log(LISTENING))

    def alerts(self):
        return httpx.get(f"{self.url}/api/v2/alerts", trust_env=False, timeout=None).json()


class Mosquitto(Process):
    def __init__(self, folder, port=None, more=""):
        self.port = port or free_port()
        self.url = f"mqtt://monitor:MARKED%20p%40ss@127.0.0.1:{self.port}"
        logins, settings = folder / "logins", folder / "mosquitto.conf"
        make_login = [program("mosquitto_passwd"), "-c", "-b", logins, "monitor", PASSWORD]
        subprocess.run(make_login, check=True)
        # As root it would change to a user who cannot read the folder.
        listener = f"listener {self.port} 127.0.0.1\npassword_file {logins}\nuser root\n"
        settings.write_text(listener + more)
        super().__init__([program("mosquitto"), "-c", settings], folder / "mosquitto.log")
        self.wait_for_log("running")

    @contextmanager
    def listening(self):
        """The latest payload of every topic."""
        topics, subscribed = {}, []
        client = Client(CallbackAPIVersion.VERSION2)
        client.username_pw_set("monitor", PASSWORD)
        client.on_message = lambda _, __, message: topics.update({message.topic: message.payload})
        client.on_subscribe = lambda *_: subscribed.append(True)
        client.connect("127.0.0.1", self.port)
        client.subscribe("#")
        client.loop_start()
        try:
            wait_for(lambda: subscribed)
            yield topics
        finally:
            client.disconnect()
            client.loop_stop()


class Router:
    """Passes connections on to a port. It can drop them so that only the client notices."""

    def __init__(self, port):
        self._listener, self._pairs = socket.create_server(("127.0.0.1", 0)), []
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, args=[port], daemon=True).start()

    def _accept(self, port):
        with suppress(OSError):
            while True:
                pair = self._listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                self._pairs.append(pair)
                for ends in (pair, pair[::-1]):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)

    def drop(self):
        """Returns the broker's end, which stays open."""
        client_end, broker_end = self._pairs[-1]
        client_end.shutdown(socket.SHUT_RDWR)
        return broker_end

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        for each in (self._listener, *(end for pair in self._pairs for end in pair)):
            each.close()


def expect(topics, topic, payload):
    wait_for(lambda: topics.get(topic) == payload, lambda: f"{topic} = {payload} in {topics}")


def test_alertmanager_notifies_even_of_an_alert_shorter_than_its_group_wait(
    tmp_path, receiver, monkeypatch
):
    with Alertmanager(tmp_path, receiver.url) as manager:
        keys = {"notify": [{"alertmanager": manager.url}], "public_url": "https://cctv.example"}
        with Driven(tmp_path, time.time(), **keys) as site:
            short = site.end(site.open())
            [told] = receiver.wait_for(1)[0]["alerts"]
            assert told["status"] == "firing"
            labels = {"alertname": "ProdiscAnomaly", "camera": "gate", "kind": "anomaly"}
            assert told["labels"] == labels | {"id": short}
            assert told["generatorURL"] == f"https://cctv.example/alerts/{short}"
            assert "a fire" in told["annotations"]["description"]

            site.wait_until_delivered()
            monkeypatch.setattr(webhooks, "SHORTEST_FIRING_SECONDS", 0)
            long = site.open()
            receiver.wait_for(2)
            site.end(long)
            [told] = receiver.wait_for(3)[2]["alerts"]
            assert (told["labels"]["id"], told["status"]) == (long, "resolved")


def test_an_open_alert_is_repeated_to_an_alertmanager_that_would_forget_it(
    tmp_path, receiver, monkeypatch
):
    monkeypatch.setattr(delivery, "REFRESH_SECONDS", 0.1)
    with (
        Alertmanager(tmp_path, receiver.url) as manager,
        Driven(tmp_path, time.time(), notify=[{"alertmanager": f"{manager.url}/"}]) as site,
    ):
        site.open()
        [first] = wait_for(manager.alerts)
        wait_for(lambda: manager.alerts()[0]["endsAt"] > first["endsAt"], "a later end")


def test_an_open_alert_follows_alertmanagers_address_through_a_reload_and_ends(
    tmp_path, receiver, monkeypatch
):
    monkeypatch.setattr(webhooks, "SHORTEST_FIRING_SECONDS", 0)
    former = [{"name": "pager", "alertmanager": receiver.url}]
    with (
        Receiver() as pager,
        Alertmanager(tmp_path, pager.url) as manager,
        Driven(tmp_path, time.time(), notify=former) as site,
    ):
        id = site.open()
        site.wait_until_delivered()
        site.reload(notify=[{"name": "pager", "alertmanager": manager.url}])
        [told] = pager.wait_for(1)[0]["alerts"]
        assert (told["labels"]["id"], told["status"]) == (id, "firing")
        site.end(id)
        [told] = pager.wait_for(2)[1]["alerts"]
        assert (told["labels"]["id"], told["status"]) == (id, "resolved")


def test_mqtt_has_events_states_availability_and_discovery(tmp_path):
    cafe = slug("Café/2")
    with Mosquitto(tmp_path) as broker, broker.listening() as topics:
        notify = [{"mqtt": broker.url}]
        with Driven(tmp_path, notify=notify, cameras=cameras("gate", "Café/2")) as site:
            expect(topics, "prodisc/availability", b"online")
            entry = json.loads(topics[f"homeassistant/binary_sensor/prodisc/{cafe}_anomaly/config"])
            assert entry["device"]["name"] == "Café/2"
            assert topics[entry["availability_topic"]] == b"online"
            assert topics[entry["state_topic"]] == b"OFF"
            id = site.open("Café/2")
            assert json.loads(wait_for(lambda: topics.get("prodisc/events")))["id"] == id
            assert topics[entry["state_topic"]] == b"ON"
            assert topics[f"prodisc/{cafe}/snapshot"] == JPEG
            with broker.listening() as retained:
                expect(retained, "prodisc/availability", b"online")
                expect(retained, entry["state_topic"], b"ON")
                assert not any("/snapshot" in topic for topic in list(retained))
            site.end(id, "Café/2")
            expect(topics, entry["state_topic"], b"OFF")
            site.wait(61)
            expect(topics, "prodisc/gate/offline", b"ON")
            site.reload(cameras=cameras("gate"))
            expect(topics, f"homeassistant/binary_sensor/prodisc/{cafe}_anomaly/config", b"")
            assert topics["homeassistant/binary_sensor/prodisc/gate_anomaly/config"]
        expect(topics, "prodisc/availability", b"offline")


def test_mqtt_delivers_after_the_broker_was_away(tmp_path):
    broker = Mosquitto(tmp_path)
    with broker, Driven(tmp_path, notify=[{"mqtt": f"{broker.url}/site/north"}]) as site:
        with broker.listening() as topics:
            expect(topics, "site/north/availability", b"online")
        broker.kill()
        site.open()
        wait_for(lambda: site.metric("notifications_total", "retried", "mqtt"))
        with Mosquitto(tmp_path, broker.port) as broker, broker.listening() as topics:
            site.wait_until_delivered()
            expect(topics, "site/north/gate/anomaly", b"ON")
            expect(topics, "site/north/availability", b"online")


def test_mqtt_is_online_after_a_half_open_drop(tmp_path):
    with Mosquitto(tmp_path) as broker, Router(broker.port) as router:
        url = broker.url.replace(str(broker.port), str(router.port))
        with Driven(tmp_path, notify=[{"mqtt": url}]) as site:
            id = site.open()
            site.wait_until_delivered()
            [monitor] = broker.wait_for_log(r"New client connected from \S+ as (\S+)")
            old = router.drop()
            site.end(id)
            site.wait_until_delivered()
            with suppress(OSError):
                old.shutdown(socket.SHUT_RDWR)  # as when its keepalive runs out
            broker.wait_for_log(f"Client {monitor} (?:already connected|closed)")
            assert f"Client {monitor} already connected" in broker.log
            with broker.listening() as retained:
                assert wait_for(lambda: retained.get("prodisc/availability")) == b"online"


def test_mqtt_corrects_the_late_will_of_an_earlier_connection(tmp_path):
    with Mosquitto(tmp_path) as broker, Driven(tmp_path, notify=[{"mqtt": broker.url}]) as site:
        site.open()
        site.wait_until_delivered()
        login = {"username": "monitor", "password": PASSWORD}
        single("prodisc/availability", "offline", 1, True, "127.0.0.1", broker.port, auth=login)
        with broker.listening() as topics:
            expect(topics, "prodisc/availability", b"online")


def test_a_broker_that_refuses_a_large_picture_still_gets_the_alert(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(driving, "JPEG", JPEG + bytes(20_000))
    with (
        Mosquitto(tmp_path, more="max_packet_size 10000\n") as broker,
        broker.listening() as topics,
        Driven(tmp_path, notify=[{"mqtt": broker.url}]) as site,
    ):
        id = site.open()
        assert json.loads(wait_for(lambda: topics.get("prodisc/events")))["id"] == id
        assert topics["prodisc/gate/anomaly"] == b"ON"
        wait_for(lambda: "mqtt: refused the picture" in caplog.text)


def test_an_open_alert_stays_on_when_a_reload_changes_the_brokers_url(tmp_path):
    with (
        Mosquitto(tmp_path) as broker,
        broker.listening() as topics,
        Driven(tmp_path, notify=[{"mqtt": broker.url}]) as site,
    ):
        site.open()
        site.wait_until_delivered()
        site.reload(notify=[{"mqtt": f"{broker.url}/north"}])
        assert wait_for(lambda: topics.get("north/gate/anomaly")) == b"ON"


def test_apprise_sends_one_message_for_an_event_with_its_snapshot(tmp_path, receiver):
    keys = {"time_zone": "Asia/Tokyo", "public_url": "https://cctv.example"}
    with Driven(tmp_path, notify=[{"apprise": f"json://{receiver.address}/hook"}], **keys) as site:
        id = site.end(site.open(description="<b>a fire</b>"))
        site.wait_until_delivered()
    [message] = receiver.messages
    assert message["title"] == "Alert on gate"
    assert message["message"].splitlines() == [
        "<b>a fire</b>",
        "Score 0.75, threshold 0.70",
        "Started Fri 15 Jan 17:00:00 JST",
        f"https://cctv.example/alerts/{id}",
    ]
    assert base64.b64decode(message["attachments"][0]["base64"]) == JPEG


def test_one_command_tests_every_receiver_and_says_which_fail(tmp_path, receiver):
    with (
        Mosquitto(tmp_path) as broker,
        broker.listening() as topics,
        Receiver(lambda _: (403, {})) as forbidding,
    ):
        notify = [
            *receiver.notify,
            *forbidding.notify,
            {"mqtt": broker.url},
            {"mqtt": broker.url.replace("%40", "")},
            {"apprise": f"json://{forbidding.address}/MARKED"},
        ]
        path = write_config(tmp_path, cameras=cameras("gate"), notify=notify)
        run = subprocess.run(monitor_command(path, "--test-notify"), capture_output=True, text=True)
        wait_for(lambda: topics)
        assert list(topics) == ["prodisc/events"]
    assert run.stdout.splitlines() == [
        "webhook: sent",
        "webhook-2: failed (HTTP 403)",
        "mqtt: sent",
        "mqtt-2: failed (the broker says: Not authorized)",
        "apprise: failed (the service is unreachable, or refused it)",
    ]
    assert (run.returncode, run.stderr) == (1, "")
    assert receiver.told("kind", "state") == [("test", "firing"), ("test", "resolved")]
    assert not (tmp_path / "prodisc-data").exists()


@pytest.mark.parametrize("fault", ["refusing", "absent"])
def test_no_token_reaches_the_log_the_metrics_or_a_stored_file(
    tmp_path, receiver, dead, caplog, fault
):
    receiver.answer = lambda _: (401, {})
    address = receiver.address if fault == "refusing" else dead
    keys = {
        "notify": [
            {"webhook": f"http://u:MARKED@{address}/MARKED?token=MARKED", "secret": "MARKED"},
            {"alertmanager": f"http://u:MARKED@{address}/MARKED"},
            {"mqtt": f"mqtt://u:MARKED@{dead}"},
            {"apprise": f"json://u:MARKED@{address}/MARKED"},
        ],
        "heartbeat": f"http://{address}/MARKED",
        "cameras": cameras("gate", username="u", password="MARKED"),
        "console_password": "MARKED too",
    }
    with Driven(tmp_path, **keys) as site:
        site.watch("gate")
        site.hub.tick()
        site.end(site.open())
        for sink in ("webhook", "alertmanager", "mqtt", "apprise"):
            wait_for(lambda sink=sink: site.metric("notifications_total", "retried", sink))
        wait_for(lambda: "heartbeat: failed" in caplog.text)
        assert "MARKED" not in f"{site.metrics()} {site.hub.config} {site.hub.cameras()}"
    assert "MARKED" not in caplog.text
    files = [path for path in site.data_dir.rglob("*") if path.is_file()]
    assert len(files) > 3
    assert not any(b"MARKED" in path.read_bytes() for path in files)


RULES = [
    {"name": "night visit", "detect": "a person", "priority": "high"},
    {"name": "elsewhere", "detect": "a dog", "notify": "other"},
]


def test_alertmanager_can_route_by_event_rule_and_priority(tmp_path, receiver):
    with (
        Alertmanager(tmp_path, receiver.url) as manager,
        Driven(
            tmp_path, time.time(), notify=[{"alertmanager": manager.url}], rules=RULES[:1]
        ) as site,
    ):
        site.open(event="a person", rule="night visit")
        [alert] = wait_for(manager.alerts)
    wanted = {"event": "a person", "rule": "night visit", "priority": "high", "kind": "anomaly"}
    assert alert["labels"].items() >= wanted.items()


def test_home_assistant_has_a_sensor_for_each_event_and_rule(tmp_path, receiver):
    def states():
        found = (json.loads(x) for topic, x in list(topics.items()) if "/binary_sensor/" in topic)
        return {entry["name"]: topics.get(entry["state_topic"]) for entry in found}

    def expect_on(*names):
        sensors = ("Anomaly", "Blind", "Fall", "Fire", "A person", "Rule night visit")
        wanted = {name: b"ON" if name in names else b"OFF" for name in sensors}
        wait_for(lambda: states() == wanted, states)

    with Mosquitto(tmp_path) as broker, broker.listening() as topics:
        notify = [{"mqtt": broker.url}, {"name": "other", "webhook": receiver.url}]
        ward = cameras("gate", events=["fall", "fire"])
        with Driven(tmp_path, notify=notify, cameras=ward, rules=RULES) as site:
            visit = site.open(event="a person", rule="night visit")
            site.open(event="fall")
            expect_on("Anomaly", "Fall", "A person", "Rule night visit")
            site.end(visit)
            expect_on("Anomaly", "Fall")
            assert topics["prodisc/gate/event/fall"] == b"ON"


def test_the_sensor_of_a_removed_camera_does_not_stay_on(tmp_path):
    with Mosquitto(tmp_path) as broker, broker.listening() as topics:
        notify = [{"mqtt": broker.url}]
        with Driven(tmp_path, notify=notify, cameras=cameras("gate", events=["fall"])) as site:
            site.open(event="fall")
            expect(topics, "prodisc/gate/event/fall", b"ON")
            site.reload(notify=notify, cameras=cameras("yard"))
            expect(topics, "prodisc/gate/event/fall", b"OFF")
