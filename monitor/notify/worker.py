"""Delivers to one receiver on a thread of its own, so that a dead one delays no other."""

import logging
import math
import threading
import time
from collections import Counter

from monitor.config import Receiver
from monitor.notify.queue import Notification, Queue
from monitor.notify.sink import DeliveryError, Sink, Site
from monitor.notify.sinks import as_delivery_error, make_sink
from monitor.store.outbox import StoredOutbox

log = logging.getLogger(__name__)

MAX_WAITING = 10_000
REFRESH_SECONDS = 30.0


class DeliveryWorker:
    """Logs and metrics know it by `name` alone: the address is a secret."""

    def __init__(self, name: str, receiver: Receiver, site: Site, stored: StoredOutbox) -> None:
        self.name, self.receiver, self._site, self._stored = name, receiver, site, stored
        self.results = Counter(sent=0, retried=0, dropped=0)
        self._queue = Queue()
        self._sink: tuple[Receiver, Sink] | None = None
        self._fault: str | None = None
        self._removal = 0  # the ticket of the latest
        self._refresh_at = -math.inf
        self._is_closing = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._run, name=f"to {name}", daemon=True)
        self._thread.start()

    def add(self, letter: Notification) -> None:
        with self._changed:
            if len(self._queue) >= MAX_WAITING:
                self._drop(self._queue.oldest(), f"{MAX_WAITING} messages are waiting")
            self._queue.add(letter)
            self._changed.notify()

    def backlog(self) -> tuple[int, float]:
        """How many messages wait, and the seconds for which the oldest has."""
        with self._changed:
            letters, now = self._queue.letters(), time.monotonic()
        return len(letters), now - min((letter.queued_at for letter in letters), default=now)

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
            self._queue = Queue()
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
                (letter, due), now = self._queue.next(), time.monotonic()
                due = due if letter else math.inf
                if self._is_closing and due > now:
                    break
                if (wait := min(due, self._refresh_at) - now) > 0:
                    self._changed.wait(wait)
                    continue
                if self._refresh_at <= now:
                    letter, self._refresh_at = None, now + REFRESH_SECONDS
            self._attempt(letter)
        if self._sink:
            self._sink[1].close()

    def _attempt(self, letter: Notification | None) -> None:
        """Send the letter; with none, refresh the sink."""
        try:
            sink = self._current_sink()
            if letter:
                # An end also waits until its start is struck off, or a crash could repeat that.
                self._stored.wait(max(letter.ticket, self._removal if letter.alert.reason else 0))
                sink.send(letter.alert)
            else:
                sink.refresh()
        except Exception as error:  # Whatever a library raises, this receiver must go on.
            self._failed(letter, as_delivery_error(error))
            return
        with self._changed:
            if letter:
                self._forget(letter, "sent")
                self._queue.retry_now()
            if self._fault and not self._queue:
                self._fault = None
                log.info("%s: delivering again", self.name)

    def _current_sink(self) -> Sink:
        receiver = self.receiver  # Read once, since a reload may replace it.
        if self._sink and self._sink[0] != receiver:
            old, self._sink = self._sink[1], None
            old.close()
        self._sink = self._sink or (receiver, make_sink(receiver, self._site))
        return self._sink[1]

    def _failed(self, letter: Notification | None, error: DeliveryError) -> None:
        if self._fault != str(error):
            self._fault = str(error)
            log.warning("%s: delivery failed (%s); retrying", self.name, error)
        if letter:
            with self._changed:
                self._queue.failed(letter, error, now := time.monotonic())
                if letter.is_hopeless(now):
                    self._drop(letter, str(error))
                else:
                    self.results["retried"] += 1

    def _drop(self, letter: Notification, why: str) -> None:
        self._forget(letter, "dropped")
        log.error("%s: gave up on alert %s (%s)", self.name, letter.alert.id, why)

    def _forget(self, letter: Notification, result: str) -> None:
        self._queue.remove(letter)
        self._removal = self._stored.remove(self.receiver.key, letter.alert)
        self.results[result] += 1
