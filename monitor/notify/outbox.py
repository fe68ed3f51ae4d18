"""Stores each change of an alert, then delivers it at least once to every receiver."""

import logging
import sqlite3
import time
from collections.abc import Mapping

from monitor.config import Config
from monitor.config.receivers import named
from monitor.notify.queue import Notification
from monitor.notify.sink import Site
from monitor.notify.worker import DeliveryWorker
from monitor.store import Alert, Piece, Store

log = logging.getLogger(__name__)

LAST_DELIVERY_SECONDS = 3.0


class Outbox:
    """Lanes deliver from memory, so they go on while the store is locked or the disk is full."""

    def __init__(self, config: Config, store: Store) -> None:
        self._store = store
        self._site = Site(config, lambda id: store.evidence.read(id, Piece.SNAPSHOT))
        self.lanes: dict[
            str, DeliveryWorker
        ] = {}  # by key; replaced whole, so any thread may read it
        try:
            former = store.outbox.receivers()
            waiting = {key: store.outbox.waiting(key) for key in former}
        except sqlite3.Error as error:
            log.error("cannot read the messages that were left waiting (%s)", error)
            former, waiting = {}, {}
        heirs = _heirs(former, config)
        for old, new in heirs.items():
            store.outbox.rekey(old, new)
        self._arrange(config, heirs)
        for key, alerts in waiting.items():
            if lane := self.lanes.get(heirs.get(key, key)):
                for alert in alerts:
                    lane.add(Notification(alert, time.monotonic()))
            elif alerts:
                log.warning("%s: removed, with %d message(s) unsent", former[key], len(alerts))

    def configure(self, config: Config) -> None:
        self._site.config = config
        former = {key: lane.name for key, lane in self.lanes.items()}
        self._arrange(config, _heirs(former, config))

    def post(self, alert: Alert) -> None:
        ticket = self._store.alerts.save(alert, *self._store.outbox.adding(self.lanes, alert))
        for lane in self.lanes.values():
            lane.add(Notification(alert, time.monotonic(), ticket))

    def close(self) -> None:
        deadline = time.monotonic() + LAST_DELIVERY_SECONDS
        for lane in self.lanes.values():
            lane.finish()
        for lane in self.lanes.values():
            lane.join(deadline)

    def _arrange(self, config: Config, heirs: Mapping[str, str]) -> None:
        old = {heirs.get(key, key): lane for key, lane in self.lanes.items()}
        lanes = {}
        for name, receiver in named(config.notify).items():
            if lane := old.pop(receiver.key, None):
                lane.redirect(name, receiver)
            lanes[receiver.key] = lane or DeliveryWorker(
                name, receiver, self._site, self._store.outbox
            )
        for lane in old.values():
            lane.abandon()
        self.lanes = lanes
        self._store.outbox.set_receivers({key: lane.name for key, lane in lanes.items()})


def _heirs(former: Mapping[str, str], config: Config) -> dict[str, str]:
    """Old keys and their new ones: a new address under a removed one's name is its correction."""
    names = {receiver.key: name for name, receiver in named(config.notify).items()}
    new = {name: key for key, name in names.items() if key not in former}
    return {key: new[name] for key, name in former.items() if key not in names and name in new}
