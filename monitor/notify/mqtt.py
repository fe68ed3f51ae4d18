"""An MQTT broker: every change as JSON, each camera's state, and Home Assistant's discovery."""

import hashlib
import json
import re
import secrets
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from monitor.config import Receiver
from monitor.notify import wording
from monitor.notify.sink import TIMEOUT_SECONDS, DeliveryError, Notification, Sink, SinkContext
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
        self._is_closing = False
        self._entries: dict[str, str] = {}

    def send(self, notification: Notification) -> None:
        alert = notification.alert
        if alert.ended_at is None:
            self.firing[alert.id] = alert
            if self._is_monitor and (jpeg := self._context.snapshot(alert.id)):
                self.refuses_pictures = not self._send_picture(alert.camera, jpeg)
        else:
            self.firing.pop(alert.id, None)
        client = self._connected()
        if alert.kind in SENSORS:
            self._publish_states(client, alert.cameras or [alert.camera], _sensors_of(alert))
        event = json.dumps(wording.payload(alert, self._context.config))
        self._confirm(client, f"{self._root}/events", event)

    def refresh(self) -> None:
        if not self._is_monitor:
            self._is_monitor = True
            self._disconnect()  # Only a new connection can leave a will.
        client = self._connected()
        if self._entries != self._discovery_entries():
            self._introduce(client)

    def close(self) -> None:
        self._is_closing = True
        if self._client and self._is_monitor:
            with suppress(DeliveryError):
                self._confirm(self._client, self._availability, "offline", retain=True)
        self._disconnect()

    def _send_picture(self, camera: str, jpeg: bytes) -> bool:
        """A broker hangs up on a packet over its limit, which must not cost the alert."""
        for _ in range(2):  # The first try may only find that the connection was dead.
            client = self._connected()
            with suppress(DeliveryError):
                # Not retained: the broker would keep it past the age limit.
                self._confirm(client, f"{self._root}/{slug(camera)}/snapshot", jpeg)
                return True
        return False

    def _connected(self) -> Client:
        if self._client and self._client.is_connected():
            return self._client
        self._disconnect()
        address, answer = self._address, Future[ReasonCode]()
        # The same id each time makes the broker end a half-open connection, and send its will,
        # before it accepts this one. Every broker must take 23 letters and digits.
        own = _digest(self._root, 16) if self._is_monitor else secrets.token_hex(8)
        client = Client(CallbackAPIVersion.VERSION2, f"prodisc{own}", reconnect_on_failure=False)
        self._client = client
        client.on_connect = lambda _client, _data, _flags, code, _more: answer.set_result(code)
        client.on_message = self._clear_stale_entry
        client.message_callback_add(self._availability, self._correct_availability)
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
        self._entries = self._discovery_entries()
        for topic, entry in self._entries.items():
            client.publish(topic, entry, retain=True)
        self._publish_states(client, list(cameras))
        client.subscribe(f"homeassistant/+/{slug(self._root)}/+/config")  # all our entries
        self._confirm(client, self._availability, "online", retain=True)
        client.subscribe(self._availability)

    def _correct_availability(self, client: Client, _: object, message: MQTTMessage) -> None:
        """A will can still come late, from a connection that had another id."""
        if message.payload == b"offline" and not self._is_closing:
            client.publish(self._availability, "online", retain=True)

    def _clear_stale_entry(self, client: Client, _: object, message: MQTTMessage) -> None:
        """The broker remembers cameras that have been removed, even across our restarts."""
        if message.payload and message.topic not in self._entries:
            client.publish(message.topic, "", retain=True)

    def _publish_states(
        self, client: Client, cameras: Iterable[str], also: Sequence[str] = ()
    ) -> None:
        """`also` are an alert's own sensors: a reload may have removed one that is still on."""
        firing = {
            (camera, sensor)
            for alert in self.firing.values()
            for camera in alert.cameras or [alert.camera]
            for sensor in _sensors_of(alert)
        }
        for camera in cameras:
            for sensor in dict.fromkeys([*self._sensors(camera), *also]):
                state = "ON" if (camera, sensor) in firing else "OFF"
                client.publish(f"{self._root}/{slug(camera)}/{sensor}", state, retain=True)

    def _sensors(self, name: str) -> dict[str, tuple[str, str]]:
        """By topic under the camera's, each with its name and device class.

        A rule that goes to other receivers has none, since it would never turn on.
        """
        sensors = {kind.value: details for kind, details in SENSORS.items()}
        camera = self._context.config.cameras.get(name)
        for event, rule in camera.watched() if camera else ():
            if not (rule and rule.notify) or self._receiver.name in rule.notify:
                sensors[f"event/{slug(event)}"] = event[0].upper() + event[1:], "safety"
                if rule:
                    sensors[f"rule/{slug(rule.name)}"] = f"Rule {rule.name}", "safety"
        return sensors

    def _discovery_entries(self) -> dict[str, str]:
        """Each discovery topic, with its payload."""
        root, found = self._root, {}
        for camera in self._context.config.cameras:
            topic, device = f"{root}/{slug(camera)}", f"{slug(root)}_{slug(camera)}"
            entities = [("image", "snapshot", "Last alert", {"image_topic": f"{topic}/snapshot"})]
            for sensor, (name, device_class) in self._sensors(camera).items():
                details = {"state_topic": f"{topic}/{sensor}", "device_class": device_class}
                entities.append(("binary_sensor", sensor.replace("/", "_"), name, details))
            for component, key, name, details in entities:
                shared = {
                    "name": name,
                    "unique_id": f"{device}_{key}",
                    "availability_topic": self._availability,
                    "device": {"identifiers": [device], "name": camera, "model": "ProDisc Monitor"},
                }
                place = f"homeassistant/{component}/{slug(root)}/{slug(camera)}_{key}/config"
                found[place] = json.dumps(shared | details)
        return found

    def _confirm(
        self, client: Client, topic: str, payload: str | bytes, retain: bool = False
    ) -> None:
        """Once the broker has this, it has all that was published before."""
        sent = client.publish(topic, payload, qos=1, retain=retain)
        deadline = time.monotonic() + TIMEOUT_SECONDS
        with suppress(RuntimeError):
            # In steps, since paho goes on waiting after the broker has hung up.
            while not sent.is_published() and client.is_connected() and time.monotonic() < deadline:
                sent.wait_for_publish(0.1)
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
    return plain if plain == name else f"{plain}_{_digest(name, 6)}"


def _digest(text: str, length: int) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def _sensors_of(alert: Alert) -> list[str]:
    """The topics that it turns on, under its camera's."""
    names = {"event": alert.event, "rule": alert.rule} if alert.kind is Kind.ANOMALY else {}
    return [alert.kind, *(f"{level}/{slug(name)}" for level, name in names.items() if name)]
