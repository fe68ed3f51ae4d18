"""What is sent over HTTP: webhooks, Alertmanager's alerts and the heartbeat."""

import hmac
import json
import logging
import math
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from threading import Thread
from typing import Any

import httpx

from monitor.config import Receiver
from monitor.notify import wording
from monitor.notify.sink import (
    TIMEOUT_SECONDS,
    DeliveryError,
    Notification,
    RejectedError,
    Sink,
    SinkContext,
)
from monitor.store import Alert

MAX_RETRY_AFTER_SECONDS = 3600.0
# Alertmanager says nothing of an alert that ends within its `group_wait`, 30 s by default.
SHORTEST_FIRING_SECONDS = 120.0

_UNTRUSTED = "its certificate is not trusted; for your own authority, set SSL_CERT_FILE"
_ALERTS_PATH = "/api/v2/alerts"
_BUSY = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)

log = logging.getLogger(__name__)

BEAT_SECONDS = 60.0


def request(client: httpx.Client, method: str, url: str | httpx.URL, **options: Any) -> None:
    try:
        # Streamed, so that the answer's body is never read.
        with client.stream(method, url, timeout=TIMEOUT_SECONDS, **options) as response:
            status, retry_after = response.status_code, response.headers.get("Retry-After", "")
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        # Its text may hold the URL.
        is_untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)
        raise DeliveryError(_UNTRUSTED if is_untrusted else type(error).__name__) from None
    if status in _BUSY or status > HTTPStatus.INTERNAL_SERVER_ERROR:
        raise DeliveryError(f"HTTP {status}", min(_seconds(retry_after), MAX_RETRY_AFTER_SECONDS))
    if not response.is_success:
        raise RejectedError(f"HTTP {status}")


def _seconds(retry_after: str) -> float:
    if retry_after.isdecimal():
        return float(retry_after)
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return 0


class _WebSink(Sink):
    def __init__(self, receiver: Receiver, context: SinkContext) -> None:
        super().__init__(receiver, context)
        self._client = httpx.Client(headers={"User-Agent": "prodisc-monitor"})

    def close(self) -> None:
        self._client.close()


class Webhook(_WebSink):
    def send(self, notification: Notification) -> None:
        body = json.dumps(wording.payload(notification.alert, self._context.config)).encode()
        headers = {"Content-Type": "application/json"}
        if secret := self._receiver.secret:
            stamp = str(int(time.time()))
            signed = f"{stamp}.".encode() + body
            digest = hmac.digest(secret.get_secret_value().encode(), signed, "sha256").hex()
            headers |= {"X-Prodisc-Timestamp": stamp, "X-Prodisc-Signature": f"sha256={digest}"}
        request(self._client, "POST", self._receiver.url, content=body, headers=headers)


class Alertmanager(_WebSink):
    def __init__(self, receiver: Receiver, context: SinkContext) -> None:
        super().__init__(receiver, context)
        base = httpx.URL(receiver.url)
        path = base.path.rstrip("/").removesuffix(_ALERTS_PATH) + _ALERTS_PATH
        self._url = base.copy_with(path=path)
        self._first_sent: dict[str, float] = {}

    def send(self, notification: Notification) -> None:
        alert = notification.alert
        now, entry = time.time(), self._entry(alert)
        if alert.ended_at is not None:
            self.firing.pop(alert.id, None)
            first_sent = self._first_sent.pop(alert.id, now)
            shown_until = max(alert.ended_at, first_sent + SHORTEST_FIRING_SECONDS)
            entry["endsAt"] = wording.rfc3339(shown_until)
        request(self._client, "POST", self._url, json=[entry])
        if alert.ended_at is None:
            self.firing[alert.id], self._first_sent[alert.id] = alert, now

    def refresh(self) -> None:
        """Alertmanager forgets an alert that is not repeated."""
        if entries := [self._entry(alert) for alert in self.firing.values()]:
            request(self._client, "POST", self._url, json=entries)

    def _entry(self, alert: Alert) -> dict[str, object]:
        config = self._context.config
        labels = {"alertname": f"Prodisc{alert.kind.title()}", "kind": alert.kind, "id": alert.id}
        labels["camera"] = alert.camera
        if alert.event:
            labels |= {"event": alert.event, "rule": alert.rule or "", "priority": alert.priority}
        entry: dict[str, object] = {
            "labels": {name: value for name, value in labels.items() if value},
            "annotations": {
                "summary": wording.headline(alert),
                "description": wording.text(alert, config),
            },
            "startsAt": wording.rfc3339(alert.started_at),
        }
        if url := wording.link(alert, config):
            entry["generatorURL"] = url
        return entry


def beat(url: str) -> None:
    with httpx.Client() as client:
        request(client, "GET", url)


class Heartbeat:
    """Fetches a URL while the monitor is scoring, so that someone notices when it stops."""

    def __init__(self) -> None:
        self._beaten_at = -math.inf
        self._has_failed = False

    def tick(self, now: float, url: str) -> None:
        if now - self._beaten_at >= BEAT_SECONDS:
            self._beaten_at = now
            Thread(target=self._beat, args=[url], name="heartbeat", daemon=True).start()

    def _beat(self, url: str) -> None:
        try:
            beat(url)
            self._has_failed = False
        except DeliveryError as error:
            if not self._has_failed:
                log.warning("heartbeat: failed (%s); trying again every minute", error)
            self._has_failed = True
