"""Stores each change of an alert, then delivers it at least once to each of its receivers."""

import logging
import sqlite3
import time
from collections.abc import Mapping

from monitor.config import Config, Receiver
from monitor.config.receivers import named
from monitor.notify.delivery import DeliveryWorker
from monitor.notify.sink import Notification, SinkContext
from monitor.store import Alert, Piece, Store
from monitor.store.alerts_db import StoredReceiver

log = logging.getLogger(__name__)

LAST_DELIVERY_SECONDS = 3.0


class Outbox:
    """Workers deliver from memory, so they go on while the store is locked or the disk is full."""

    def __init__(self, config: Config, store: Store) -> None:
        self._store = store
        self._context = SinkContext(config, lambda id: store.evidence.read(id, Piece.SNAPSHOT))
        # By key. It is replaced whole, so any thread may read it.
        self.workers: dict[str, DeliveryWorker] = {}
        self._told: dict[str, set[DeliveryWorker]] = {}  # of each open alert that a rule routed
        try:
            former = store.outbox.receivers()
            waiting = {key: store.outbox.waiting(key) for key in former}
        except sqlite3.Error as error:
            log.error("cannot read the messages that were left waiting (%s)", error)
            former, waiting = {}, {}
        new_keys = _new_keys(former, config)
        for old, new in new_keys.items():
            store.outbox.rekey(old, new)
        self._arrange(config, new_keys)
        for key, messages in waiting.items():
            if worker := self.workers.get(new_keys.get(key, key)):
                for alert, delivered in messages:
                    worker.add(Notification(alert, time.monotonic(), delivered=delivered))
            elif messages:
                name = former[key].name
                log.warning("%s: removed, with %d message(s) unsent", name, len(messages))

    def configure(self, config: Config) -> None:
        self._context.config = config
        self._arrange(config, _new_keys(self._receivers(), config))

    def post(self, alert: Alert) -> None:
        workers = self._route(alert)
        ticket = self._store.alerts.save(alert, *self._store.outbox.adding(workers, alert))
        for worker in workers.values():
            worker.add(Notification(alert, time.monotonic(), ticket))

    def close(self) -> None:
        deadline = time.monotonic() + LAST_DELIVERY_SECONDS
        for worker in self.workers.values():
            worker.finish()
        for worker in self.workers.values():
            worker.join(deadline)

    def _route(self, alert: Alert) -> Mapping[str, DeliveryWorker]:
        """An end goes to those who got the start, whatever a reload has renamed since."""
        if not alert.notify:
            return self.workers
        everyone = set(self.workers.values())
        chosen = {worker for worker in everyone if worker.name in alert.notify}
        if alert.ended_at is None:
            # Its receivers may have been removed while it was held back. Someone must hear of it.
            chosen = self._told[alert.id] = chosen or everyone
        else:
            chosen = self._told.pop(alert.id, chosen)
        return {key: worker for key, worker in self.workers.items() if worker in chosen}

    def _arrange(self, config: Config, new_keys: Mapping[str, str]) -> None:
        old = {new_keys.get(key, key): worker for key, worker in self.workers.items()}
        workers = {}
        for name, receiver in named(config.notify).items():
            if worker := old.pop(receiver.key, None):
                worker.redirect(name, receiver)
            workers[receiver.key] = worker or DeliveryWorker(
                name, receiver, self._context, self._store.outbox
            )
        for worker in old.values():
            worker.abandon()
        self.workers = workers
        self._store.outbox.set_receivers(self._receivers())

    def _receivers(self) -> dict[str, StoredReceiver]:
        return {
            key: StoredReceiver(each.name, each.receiver.url_digest, each.receiver.host_digest)
            for key, each in self.workers.items()
        }


def _new_keys(former: Mapping[str, StoredReceiver], config: Config) -> dict[str, str]:
    """The old and new keys of the receivers that were renamed or corrected."""
    kept = {receiver.key for receiver in config.notify}
    gone = {key: old for key, old in former.items() if key not in kept}
    added = {name: new for name, new in named(config.notify).items() if new.key not in former}
    found = {}
    for is_same in (_has_same_url, _is_correction):
        for name, new in list(added.items()):
            if key := next((key for key, old in gone.items() if is_same(old, name, new)), None):
                found[key] = new.key
                del gone[key], added[name]
    return found


def _has_same_url(old: StoredReceiver, _name: str, new: Receiver) -> bool:
    return old.url_digest == new.url_digest


def _is_correction(old: StoredReceiver, name: str, new: Receiver) -> bool:
    """A position in the file is too weak a reason to give messages to another host."""
    return old.name == name and (bool(new.name) or old.host_digest in (new.host_digest, None))
