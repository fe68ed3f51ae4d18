"""Stores each change of an alert, then delivers it at least once to every receiver."""

import logging
import sqlite3
import time
from collections.abc import Mapping

from monitor.config import Config
from monitor.config.receivers import named
from monitor.notify.delivery import DeliveryWorker, Notification
from monitor.notify.sink import SinkContext
from monitor.store import Alert, Piece, Store

log = logging.getLogger(__name__)

LAST_DELIVERY_SECONDS = 3.0


class Outbox:
    """Workers deliver from memory, so they go on while the store is locked or the disk is full."""

    def __init__(self, config: Config, store: Store) -> None:
        self._store = store
        self._context = SinkContext(config, lambda id: store.evidence.read(id, Piece.SNAPSHOT))
        # By key. It is replaced whole, so any thread may read it.
        self.workers: dict[str, DeliveryWorker] = {}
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
        for key, alerts in waiting.items():
            if worker := self.workers.get(new_keys.get(key, key)):
                for alert in alerts:
                    worker.add(Notification(alert, time.monotonic()))
            elif alerts:
                log.warning("%s: removed, with %d message(s) unsent", former[key], len(alerts))

    def configure(self, config: Config) -> None:
        self._context.config = config
        former = {key: worker.name for key, worker in self.workers.items()}
        self._arrange(config, _new_keys(former, config))

    def post(self, alert: Alert) -> None:
        ticket = self._store.alerts.save(alert, *self._store.outbox.adding(self.workers, alert))
        for worker in self.workers.values():
            worker.add(Notification(alert, time.monotonic(), ticket))

    def close(self) -> None:
        deadline = time.monotonic() + LAST_DELIVERY_SECONDS
        for worker in self.workers.values():
            worker.finish()
        for worker in self.workers.values():
            worker.join(deadline)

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
        self._store.outbox.set_receivers({key: worker.name for key, worker in workers.items()})


def _new_keys(former: Mapping[str, str], config: Config) -> dict[str, str]:
    """Old keys and their new ones: a new address under a removed one's name is its correction."""
    names = {receiver.key: name for name, receiver in named(config.notify).items()}
    new = {name: key for key, name in names.items() if key not in former}
    return {key: new[name] for key, name in former.items() if key not in names and name in new}
