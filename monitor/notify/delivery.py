"""Delivers to each receiver on a thread of its own, with retries, so a dead one delays no other."""

import logging
import math
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from importlib.resources import files

from monitor.backoff import Backoff
from monitor.config import Config, Receiver
from monitor.config.receivers import MAX_RECEIVERS, named
from monitor.notify.sink import DeliveryError, Notification, RejectedError, Sink, SinkContext
from monitor.notify.webhooks import Alertmanager, Webhook, beat
from monitor.store import Alert, Kind
from monitor.store.alerts_db import StoredOutbox
from prodisc.errors import InputError

RETRY_SECONDS = (0.5, 30.0)
REJECTED_SECONDS = 3 * 24 * 3600.0

log = logging.getLogger(__name__)

MAX_WAITING = 10_000
REFRESH_SECONDS = 30.0

_NO_PICTURE = "%s: refused the picture, so the message went without it"


class RetryQueue:
    """Which notification to try next, and when. It is handed the time.

    An alert's notifications stay in order. One that is rejected holds up only its own alert's.
    """

    def __init__(self) -> None:
        self._fresh: dict[str, list[Notification]] = {}
        self._rejected: dict[str, list[Notification]] = {}
        self._count = 0
        self.retry_now()

    def __len__(self) -> int:
        return self._count

    def notifications(self) -> list[Notification]:
        groups = [*self._rejected.values(), *self._fresh.values()]
        return [notification for group in groups for notification in group]

    def add(self, notification: Notification) -> None:
        id = notification.alert.id
        # A rejected start gets another try now, since its end waits for it.
        self._fresh.setdefault(id, self._rejected.pop(id, [])).append(notification)
        self._count += 1

    def remove(self, notification: Notification) -> None:
        for groups in (self._fresh, self._rejected):
            if notification in (group := groups.get(notification.alert.id, [])):
                group.remove(notification)
                self._count -= 1
                if not group:
                    del groups[notification.alert.id]

    def holds_up_its_end(self, notification: Notification) -> bool:
        id = notification.alert.id
        return notification in (self._fresh.get(id) or self._rejected.get(id, []))[:-1]

    def oldest(self) -> Notification:
        return next(iter((self._rejected or self._fresh).values()))[0]

    def next(self) -> tuple[Notification | None, float]:
        """The notification to try, and the time from which to try it."""
        if self._fresh:
            return next(iter(self._fresh.values()))[0], self._retry_at if self._is_down else 0
        return self.oldest() if self._rejected else None, self._retry_at

    def retry_now(self) -> None:
        # A try may take long, and that is no sign of a steady receiver.
        self._backoff = Backoff(*RETRY_SECONDS, steady=math.inf)
        self._retry_at, self._is_down = -math.inf, False

    def failed(self, notification: Notification, error: DeliveryError, now: float) -> None:
        self._retry_at = now + max(self._backoff.failed(now), error.retry_after)
        self._is_down = not isinstance(error, RejectedError)
        id = notification.alert.id
        if self._is_down:
            return
        if group := self._fresh.pop(id, None) or self._rejected.pop(id, None):
            notification.rejected_at = min(notification.rejected_at, now)
            self._rejected[id] = group


class DeliveryWorker:
    """Logs and metrics know it by `name` alone: the address is a secret."""

    def __init__(
        self, name: str, receiver: Receiver, context: SinkContext, stored: StoredOutbox
    ) -> None:
        self.name, self.receiver, self._context, self._stored = name, receiver, context, stored
        self.results = Counter(sent=0, retried=0, dropped=0)
        self._queue = RetryQueue()
        self._sink: tuple[Receiver, Sink] | None = None
        self._fault: str | None = None
        self._removal = 0  # the ticket of the latest
        self._refresh_at = -math.inf
        self._is_closing = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._run, name=f"to {name}", daemon=True)
        self._thread.start()

    def add(self, notification: Notification) -> None:
        with self._changed:
            if len(self._queue) >= MAX_WAITING:
                self._drop(self._queue.oldest(), f"{MAX_WAITING} messages are waiting")
            self._queue.add(notification)
            self._changed.notify()

    def backlog(self) -> tuple[int, float]:
        """How many messages wait, and the seconds for which the oldest has."""
        with self._changed:
            waiting, now = self._queue.notifications(), time.monotonic()
        return len(waiting), now - min((each.queued_at for each in waiting), default=now)

    def redirect(self, name: str, receiver: Receiver) -> None:
        """After a reload, which may have mended the address: try again at once."""
        with self._changed:
            # Under the lock, so that a message is always struck off by the key that it has.
            if receiver.key != self.receiver.key:
                self._stored.rekey(self.receiver.key, receiver.key)
            self.name, self.receiver, self._refresh_at = name, receiver, -math.inf
            self._queue.retry_now()
            self._changed.notify()

    def abandon(self) -> None:
        with self._changed:
            if self._queue:
                log.warning("%s: removed, with %d message(s) unsent", self.name, len(self._queue))
            self._queue = RetryQueue()
        self.finish()

    def finish(self) -> None:
        """Send what can be sent without waiting, and end."""
        with self._changed:
            self._is_closing = True
            self._changed.notify()

    def join(self, deadline: float) -> None:
        self._thread.join(max(0, deadline - time.monotonic()))
        if self._queue:
            log.warning("%s: %d message(s) wait for the next start", self.name, len(self._queue))

    def _run(self) -> None:
        while True:
            with self._changed:
                (notification, due), now = self._queue.next(), time.monotonic()
                due = due if notification else math.inf
                if self._is_closing and due > now:
                    break
                if (wait := min(due, self._refresh_at) - now) > 0:
                    self._changed.wait(wait)
                    continue
                if self._refresh_at <= now:
                    notification, self._refresh_at = None, now + REFRESH_SECONDS
            self._attempt(notification)
        if self._sink:
            self._sink[1].close()

    def _attempt(self, notification: Notification | None) -> None:
        """Send the notification; with none, refresh the sink."""
        try:
            sink = self._current_sink()
            if notification:
                # An end also waits until its start is struck off, or a crash could repeat that.
                self._stored.wait(
                    max(notification.ticket, self._removal if notification.alert.reason else 0)
                )
                refused_before = sink.refuses_pictures
                sink.send(notification)
                if sink.refuses_pictures and not refused_before:
                    log.warning(_NO_PICTURE, self.name)
            else:
                sink.refresh()
        except Exception as error:  # Whatever a library raises, this receiver must go on.
            self._failed(notification, as_delivery_error(error))
            return
        with self._changed:
            if notification:
                self._forget(notification, "sent")
                self._queue.retry_now()
            if self._fault and not self._queue:
                self._fault = None
                log.info("%s: delivering again", self.name)

    def _current_sink(self) -> Sink:
        receiver = self.receiver  # Read once, since a reload may replace it.
        if not self._sink or self._sink[0] != receiver:
            old, self._sink = self._sink, (receiver, make_sink(receiver, self._context))
            if old:
                self._sink[1].firing = old[1].firing
                old[1].close()
        return self._sink[1]

    def _failed(self, notification: Notification | None, error: DeliveryError) -> None:
        if self._fault != str(error):
            self._fault = str(error)
            log.warning("%s: delivery failed (%s); retrying", self.name, error)
        if not notification:
            return
        with self._changed:
            if notification.delivered:
                alert = notification.alert
                # Those who heard of an outage must hear of its end. An anomaly's end is not told.
                if alert.kind is not Kind.ANOMALY and self._queue.holds_up_its_end(notification):
                    self._drop(notification, "it ended before some recipients could be told")
                    return
                self._stored.set_delivered(self.receiver.key, alert, notification.delivered)
            self._queue.failed(notification, error, now := time.monotonic())
            if now - notification.rejected_at >= REJECTED_SECONDS:
                self._drop(notification, str(error))
            else:
                self.results["retried"] += 1

    def _drop(self, notification: Notification, why: str) -> None:
        self._forget(notification, "dropped")
        log.error("%s: gave up on alert %s (%s)", self.name, notification.alert.id, why)

    def _forget(self, notification: Notification, result: str) -> None:
        self._queue.remove(notification)
        self._removal = self._stored.remove(self.receiver.key, notification.alert)
        self.results[result] += 1


def make_sink(receiver: Receiver, context: SinkContext) -> Sink:
    if receiver.mqtt:
        from monitor.notify.mqtt import Mqtt  # an extra

        return Mqtt(receiver, context)
    if receiver.apprise:
        from monitor.notify.apprise import Apprise  # an extra

        return Apprise(receiver, context)
    return Webhook(receiver, context) if receiver.webhook else Alertmanager(receiver, context)


def send_tests(config: Config) -> dict[str, str | None]:
    """Each receiver's name, and why its test failed. It needs no `data_dir`."""
    if not (config.notify or config.heartbeat):
        raise InputError("the camera file has no receivers; add one under `notify`")
    text, now = "ProDisc Monitor can reach this receiver.", time.time()
    # With all that an anomaly has, since a receiver may refuse any part of it.
    alert = Alert("test", Kind.TEST, now, text, score=0.9, threshold=0.5, box=(0, 0, 1, 1))
    picture = files("monitor.notify").joinpath("test-card.jpg").read_bytes()

    def send(name: str, receiver: Receiver) -> None:
        with closing(make_sink(receiver, SinkContext(config, lambda _: picture))) as sink:
            for change in (alert, replace(alert, ended_at=now, reason="test")):
                sink.send(Notification(change, time.monotonic()))
            if sink.refuses_pictures:
                log.warning(_NO_PICTURE, name)

    with ThreadPoolExecutor(MAX_RECEIVERS) as pool:
        tries = {name: pool.submit(send, name, each) for name, each in named(config.notify).items()}
        if config.heartbeat:
            tries["heartbeat"] = pool.submit(beat, config.heartbeat.get_secret_value())
    errors = {name: each.exception() for name, each in tries.items()}
    return {name: str(as_delivery_error(e)) if e else None for name, e in errors.items()}


def as_delivery_error(error: BaseException) -> DeliveryError:
    """A library's own error may quote the address, so only its type is kept."""
    return error if isinstance(error, DeliveryError) else DeliveryError(type(error).__name__)
