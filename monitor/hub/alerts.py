"""The open alerts. Every change is stored and logged here, and sent unless it is muted."""

import logging
import math
import sqlite3
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from monitor.config import Camera
from monitor.hub.alert_cap import AlertCap
from monitor.notify.outbox import Outbox
from monitor.store import Alert, Kind, Muted, Store
from monitor.store.alert import CRASHED

log = logging.getLogger(__name__)

_CapKey = tuple[str, Kind, str | None, str | None]


@dataclass
class OpenAlert:
    alert: Alert
    peak: float | None  # an anomaly's highest score so far
    # From the loss of an anomaly's watcher until the next one sees the event too.
    handed_over_at: float = math.inf


class OpenAlerts:
    """`now` is on the monotonic clock, and `wall` is Unix time."""

    def __init__(self, store: Store, outbox: Outbox, wall: float) -> None:
        """Resolves the alerts that a crash left open."""
        self._store, self._outbox = store, outbox
        self._open: dict[str, OpenAlert] = {}
        self._by_camera: dict[tuple[str, Kind], dict[str, OpenAlert]] = {}  # an index of `_open`
        self._caps: defaultdict[_CapKey, AlertCap] = defaultdict(AlertCap)
        try:
            for alert in store.alerts.still_open():
                self._hold(alert)
        except sqlite3.Error as error:
            log.error("cannot read the alerts that were left open (%s)", error)
        self.end_all(wall, CRASHED)

    def get(self, id: str) -> Alert | None:
        return held.alert if (held := self._open.get(id)) else None

    def of(self, camera: str, kind: Kind = Kind.ANOMALY) -> list[OpenAlert]:
        """Oldest first."""
        return list(self._by_camera.get((camera, kind), {}).values())

    def open(self, alert: Alert, now: float, cap: int) -> None:
        """Also sends an alert that is open already, and has just lost its `muted`."""
        counter = self._caps[_cap_key(alert)]
        counter.limit = cap
        peak = held.peak if (held := self._open.get(alert.id)) else alert.score
        if not alert.muted and not counter.admits(now, peak):
            alert = replace(alert, muted=Muted.CAP)
            if not counter.summary_id:
                what = alert.event or alert.kind
                summary = Alert(
                    alert.camera,
                    Kind.CAPPED,
                    alert.started_at,
                    f"More than {cap} {what} alerts in an hour. The rest are only stored.",
                    cameras=() if alert.camera else alert.cameras,
                    event=alert.event,
                    rule=alert.rule,
                    priority=alert.priority,
                    notify=alert.notify,
                )
                counter.summary_id = summary.id
                self._announce(summary)
        self._announce(alert)

    def end(self, id: str, wall: float, reason: str, **changes: Any) -> None:
        if held := self._open.get(id):
            alert = replace(held.alert, score=held.peak)
            ended_at = max(wall, alert.started_at)  # The wall clock may have stepped back.
            self._announce(replace(alert, ended_at=ended_at, reason=reason, **changes))

    def end_of(self, camera: str, kind: Kind, wall: float, reason: str) -> None:
        for held in self.of(camera, kind):
            self.end(held.alert.id, wall, reason)

    def end_all(self, wall: float, reason: str) -> None:
        for id in list(self._open):
            self.end(id, wall, reason)

    def amend(self, id: str, **changes: Any) -> None:
        """Change what is stored of any alert, open or not, and tell nobody."""
        if held := self._open.get(id):
            held.alert = replace(held.alert, **changes)
        self._store.alerts.amend(id, **changes)

    def tick(self, cameras: Mapping[str, Camera], now: float, wall: float) -> None:
        for held in [each for each in self._open.values() if each.alert.muted is Muted.CAP]:
            self._send_late(held, cameras.get(held.alert.camera), now)
        for (_, kind, _, event), cap in self._caps.items():
            if cap.summary_id and cap.is_calm(now):
                text = f"{cap.held} {event or kind} alert(s) were over the cap."
                self.end(cap.summary_id, wall, "calm", description=text)
                cap.held, cap.summary_id = 0, None

    def _send_late(self, held: OpenAlert, camera: Camera | None, now: float) -> None:
        """For what grows graver or outlasts the storm, as when a camera flaps and then dies."""
        cap = self._caps[_cap_key(held.alert)]
        if camera:  # A reload may have changed it since the alert was held.
            if camera.trial:
                return
            cap.limit = camera.max_alerts_per_hour
        if cap.has_room(now, held.peak):
            self.open(replace(held.alert, muted=None), now, cap.limit)

    def _hold(self, alert: Alert) -> None:
        held = self._open.setdefault(alert.id, OpenAlert(alert, alert.score))
        held.alert = alert
        self._by_camera.setdefault((alert.camera, alert.kind), {})[alert.id] = held

    def _announce(self, alert: Alert) -> None:
        if alert.ended_at is None:
            self._hold(alert)
        else:
            del self._open[alert.id], self._by_camera[alert.camera, alert.kind][alert.id]
        if alert.muted:
            self._store.alerts.save(alert)
        else:
            self._outbox.post(alert)
        _log(alert)


def _cap_key(alert: Alert) -> _CapKey:
    """Each has its own cap, so that a noisy one never silences another."""
    return alert.camera, alert.kind, alert.rule, alert.event


def _log(alert: Alert) -> None:
    facts = [
        f"camera={alert.camera!r}" if alert.camera else f"cameras={len(alert.cameras)}",
        f"kind={alert.kind}",
        alert.threshold and f"score={alert.score:.3f} threshold={alert.threshold:.3g}",
        f"description={alert.description!r}",
        alert.event and f"event={alert.event!r}",
        alert.rule and f"rule={alert.rule!r} priority={alert.priority}",
        alert.second_look and f"second_look={alert.second_look}",
        alert.muted and f"not_sent={alert.muted}",
        f"id={alert.id}",
    ]
    log.log(
        logging.INFO if alert.reason or alert.muted else logging.WARNING,
        "alert %s: %s",
        f"resolved ({alert.reason})" if alert.reason else "firing",
        " ".join(str(fact) for fact in facts if fact),
    )
