"""Mail, Slack, Telegram, ntfy and the like, through Apprise."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any

import apprise
from apprise.attachment.memory import AttachMemory
from apprise.plugins.base import _delivery_tracker

from monitor.config import Priority, Receiver
from monitor.notify import wording
from monitor.notify.sink import Notification, RejectedError, Sink, SinkContext
from monitor.store import Alert, Kind

# Apprise's key for what was accepted: the piece of the message, then a recipient's type and repr.
_Slot = tuple[int | None, tuple[type, str]]

_TYPES = {
    Priority.LOW: apprise.NotifyType.INFO,
    Priority.NORMAL: apprise.NotifyType.WARNING,
    Priority.HIGH: apprise.NotifyType.FAILURE,
}
# These ignore the type, and have their own scale. Low still shows, but without a sound.
_SCALES: dict[str, dict[Priority, str | int]] = {
    "NotifyNtfy": {Priority.LOW: "low", Priority.HIGH: "high"},
    "NotifyGotify": {Priority.LOW: 3, Priority.HIGH: 8},
    "NotifyPushover": {Priority.LOW: -1, Priority.HIGH: 1},
}


@dataclass
class _Tracker:
    """Apprise's record of who has a message, kept across our retries instead of its own.

    Its services add each recipient that accepted, and skip those that are in it.
    """

    delivered: set[str]
    account: str  # the same after the URL's recipients are corrected
    url: str

    def add(self, slot: _Slot) -> None:
        self.delivered.add(self._digest(slot))

    def __contains__(self, slot: _Slot) -> bool:
        return self._digest(slot) in self.delivered

    def _digest(self, slot: _Slot) -> str:
        """It is stored, and a topic may be a secret."""
        piece, (kind, recipient) = slot
        who = self.url if kind is object else (self.account, recipient)  # An object means all.
        return hashlib.sha256(repr((piece, who)).encode()).hexdigest()[:12]


class Apprise(Sink):
    def __init__(self, receiver: Receiver, context: SinkContext) -> None:
        super().__init__(receiver, context)
        # With no pictures of Apprise's own, which a mail or chat app would fetch from outside.
        asset = apprise.AppriseAsset(
            app_id="ProDisc Monitor",
            app_desc="ProDisc Monitor",
            async_mode=False,
            image_url_mask="",
            image_url_logo="",
        )
        self._services: list[Any] = list(apprise.Apprise(receiver.url, asset=asset))
        for service in self._services:
            # The URL may set these. One would replace our tracker, and the other hide failures.
            service.retry, service.optional = 0, False

    def send(self, notification: Notification) -> None:
        alert = notification.alert
        if alert.ended_at is not None and alert.kind in (Kind.ANOMALY, Kind.TEST):
            return  # One event should make a phone ring once.
        jpeg = self._context.snapshot(alert.id)
        if jpeg and self._notify_all(notification, jpeg):
            self.refuses_pictures = False
            return
        # Apprise does not say why it failed, and many servers take text but no picture.
        if not self._notify_all(notification, None):
            raise RejectedError(
                "some recipients have it, but others are unreachable or refused it"
                if notification.delivered
                else "the service is unreachable, or refused it"
            )
        self.refuses_pictures |= bool(jpeg)

    def _notify_all(self, notification: Notification, jpeg: bytes | None) -> bool:
        results, accounts = [], []
        for service in self._services:  # One line may hold several URLs, even of one account.
            accounts.append(id := service.url_id())
            tracker = _Tracker(notification.delivered, f"{id} {accounts.count(id)}", service.url())
            with _urgency(service, (alert := notification.alert).priority):
                results.append(copy_context().run(self._notify, service, tracker, alert, jpeg))
        return bool(results) and all(results)

    def _notify(self, service: Any, tracker: Any, alert: Alert, jpeg: bytes | None) -> bool:
        _delivery_tracker.set(tracker)
        picture = AttachMemory(jpeg, name="snapshot.jpg", mimetype="image/jpeg") if jpeg else None
        is_firing = alert.ended_at is None
        result = apprise.Apprise(service, asset=service.asset).notify(
            title=wording.title(alert),
            body=wording.text(alert, self._context.config),
            body_format=apprise.NotifyFormat.TEXT,
            notify_type=_TYPES[alert.priority] if is_firing else apprise.NotifyType.INFO,
            attach=picture,
        )
        return bool(result)


@contextmanager
def _urgency(service: Any, priority: Priority) -> Iterator[None]:
    """A URL that sets a priority of its own keeps it."""
    level = _SCALES.get(type(service).__name__, {}).get(priority)
    if level is None or service.priority != service.template_args["priority"]["default"]:
        yield
        return
    usual, service.priority = service.priority, level
    try:
        yield
    finally:
        service.priority = usual
