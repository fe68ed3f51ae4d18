"""An MQTT broker: every change as JSON, each camera's state, and Home Assistant's discovery."""

import hashlib
import json
import re
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from monitor.config import Receiver
from monitor.notify import wording
from monitor.notify.sink import TIMEOUT_SECONDS, DeliveryError, Sink, SinkContext
from monitor.store import Alert, Kind

KEEPALIVE_SECONDS = 30

_PORTS = {"mqtt": 1883, "mqtts": 8883}

# Home Assistant derives entity ids from these names, so they never change.
SENSORS = {Kind.ANOMALY: ("Anomaly", "safety"), Kind.OFFLINE: ("Blind", "problem")}


class Mqtt(Sink):
    """It connects again on the outbox's schedule, so a message is never queued in two places."""

    def __init__(self, receiver: Receiver, context: SinkContext) -> None:
        super().__init__(receiver, context)
        self._address = urlsplit(receiver.url)
        self._root = self._address.path.strip("/") or "prodisc"
        self._availability = f"{self._root}/availability"
        self._client: Client | None = None
        self._is_monitor = False  # A test message must leave a running monitor's topics alone.
        self._firing: dict[str, Alert] = {}
        self._entries: dict[str, str] = {}

    def send(self, alert: Alert) -> None:
        if alert.ended_at is None:
            self._firing[alert.id] = alert
        else:
            self._firing.pop(alert.id, None)
        client = self._connected()
        if alert.ended_at is None and (jpeg := self._context.snapshot(alert.id)):
            # Not retained: the broker would keep it past the age limit.
            client.publish(f"{self._root}/{slug(alert.camera)}/snapshot", jpeg)
        if alert.kind in SENSORS:
            self._publish_states(client, alert.cameras or [alert.camera])
        event = json.dumps(wording.payload(alert, self._context.config))
        self._confirm(client, f"{self._root}/events", event)

    def refresh(self) -> None:
        if not self._is_monitor:
            self._is_monitor = True
            self._disconnect()  # Only a new connection can leave a will.
        client = self._connected()
        if self._entries != _discovery_entries(self._root, self._context.config.cameras):
            self._introduce(client)

    def close(self) -> None:
        if self._client and self._is_monitor:
            with suppress(DeliveryError):
                self._confirm(self._client, self._availability, "offline", retain=True)
        self._disconnect()

    def _connected(self) -> Client:
        if self._client and self._client.is_connected():
            return self._client
        self._disconnect()
        address, answer = self._address, Future[ReasonCode]()
        client = self._client = Client(CallbackAPIVersion.VERSION2, reconnect_on_failure=False)
        client.on_connect = lambda _client, _data, _flags, code, _more: answer.set_result(code)
        client.on_message = self._clear_stale_entry
        if address.username:
            client.username_pw_set(unquote(address.username), unquote(address.password or ""))
        if address.scheme == "mqtts":
            client.tls_set()
        if self._is_monitor:
            client.will_set(self._availability, "offline", qos=1, retain=True)
        try:
            port = address.port or _PORTS[address.scheme]
            client.connect(address.hostname or "", port, KEEPALIVE_SECONDS)
            client.loop_start()
            code = answer.result(TIMEOUT_SECONDS)
        except OSError as error:
            self._disconnect()
            raise DeliveryError(type(error).__name__) from None
        if code.is_failure:
            self._disconnect()
            raise DeliveryError(f"the broker says: {code}")
        if self._is_monitor:
            self._introduce(client)
        return client

    def _introduce(self, client: Client) -> None:
        cameras = self._context.config.cameras
        self._entries = _discovery_entries(self._root, cameras)
        for topic, entry in self._entries.items():
            client.publish(topic, entry, retain=True)
        self._publish_states(client, list(cameras))
        client.subscribe(f"homeassistant/+/{slug(self._root)}/+/config")  # all our entries
        self._confirm(client, self._availability, "online", retain=True)

    def _clear_stale_entry(self, client: Client, _: object, message: MQTTMessage) -> None:
        """The broker remembers cameras that have been removed, even across our restarts."""
        if message.payload and message.topic not in self._entries:
            client.publish(message.topic, "", retain=True)

    def _publish_states(self, client: Client, cameras: tuple[str, ...] | list[str]) -> None:
        firing = {(c, a.kind) for a in self._firing.values() for c in a.cameras or [a.camera]}
        for camera in cameras:
            for kind in SENSORS:
                state = "ON" if (camera, kind) in firing else "OFF"
                client.publish(f"{self._root}/{slug(camera)}/{kind}", state, retain=True)

    def _confirm(self, client: Client, topic: str, payload: str, retain: bool = False) -> None:
        """Once the broker has this, it has all that was published before."""
        sent = client.publish(topic, payload, qos=1, retain=retain)
        with suppress(RuntimeError):
            sent.wait_for_publish(TIMEOUT_SECONDS)
            if sent.is_published():
                return
        self._disconnect()
        raise DeliveryError("the broker did not confirm it")

    def _disconnect(self) -> None:
        if client := self._client:
            self._client = None
            client.disconnect()
            client.loop_stop()


def slug(name: str) -> str:
    """One level of a topic. A name that had to be changed gets a digest, so that none collide."""
    plain = re.sub(r"[^A-Za-z0-9_-]+", "_", name)
    return plain if plain == name else f"{plain}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def _discovery_entries(root: str, cameras: Iterable[str]) -> dict[str, str]:
    """Each discovery topic, with its payload."""
    found = {}
    for camera in cameras:
        topic, device = f"{root}/{slug(camera)}", f"{slug(root)}_{slug(camera)}"
        entities = []
        for kind, (name, device_class) in SENSORS.items():
            details = {"state_topic": f"{topic}/{kind}", "device_class": device_class}
            entities.append(("binary_sensor", kind.value, name, details))
        entities.append(("image", "snapshot", "Last alert", {"image_topic": f"{topic}/snapshot"}))
        for component, key, name, details in entities:
            shared = {
                "name": name,
                "unique_id": f"{device}_{key}",
                "availability_topic": f"{root}/availability",
                "device": {"identifiers": [device], "name": camera, "model": "ProDisc Monitor"},
            }
            place = f"homeassistant/{component}/{slug(root)}/{slug(camera)}_{key}/config"
            found[place] = json.dumps(shared | details)
    return found
