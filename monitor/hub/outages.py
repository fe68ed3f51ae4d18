"""Raises an `offline` alert for a camera that stays offline. It is handed the time."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from monitor.health import Status
from monitor.hub.alerts import OpenAlerts
from monitor.hub.cameras import CameraState
from monitor.store import Alert, Kind, Muted

SUMMARY_CAMERAS = 5  # This many going down together are sent as one alert.
STEADY_SECONDS = 10.0  # A camera that is back for less than this is still in the same outage.
PAUSE_SECONDS = 5.0  # A longer gap between ticks means that the whole machine stood still.
BACK, SOME_BACK = "camera back", "some cameras back"


@dataclass
class _Outage:
    since: float
    last_offline: float
    summary: str | None = None


class Outages:
    def __init__(self, alerts: OpenAlerts) -> None:
        self._alerts = alerts
        self._outages: dict[str, _Outage] = {}
        self._ticked_at = 0.0
        self._thinned_at: dict[str, float] = {}  # by summary: when a camera last left it

    def tick(self, cameras: Iterable[CameraState], now: float, wall: float) -> None:
        """Offline means not scored, whatever the status says."""
        self._discount_pause(now)
        overdue, nearly = [], []
        for camera in cameras:
            grace, outage = camera.config.offline_after, self._outages.get(camera.name)
            if camera.is_scored(now):
                if outage and now - outage.last_offline >= min(STEADY_SECONDS, grace):
                    self.end(camera.name, wall, BACK)
                continue
            outage = outage or self._outages.setdefault(camera.name, _Outage(now, now))
            outage.last_offline = now
            if outage.summary and now - self._thinned_at.get(outage.summary, now) >= grace:
                self._break_up(outage.summary, wall)
            if self._is_untold(outage, camera):
                if now - outage.since >= grace:
                    overdue.append(camera)
                elif now - outage.since >= grace / 2:  # Cameras notice a dead switch one by one.
                    nearly.append(camera)
        if overdue:
            self._raise(overdue, nearly, now, wall)

    def end(self, camera: str, wall: float, reason: str) -> None:
        """A summary ends with the last of its cameras."""
        if outage := self._outages.pop(camera, None):
            self._alerts.end_of(camera, Kind.OFFLINE, wall, reason)
            if summary := outage.summary:
                self._thinned_at[summary] = self._ticked_at
                if all(other.summary != summary for other in self._outages.values()):
                    self._break_up(summary, wall, reason)

    def _break_up(self, summary: str, wall: float, reason: str = SOME_BACK) -> None:
        """Those still offline get new alerts, or one dead camera would hide in it for ever."""
        del self._thinned_at[summary]
        self._alerts.end(summary, wall, reason)
        for outage in self._outages.values():
            if outage.summary == summary:
                outage.summary = None

    def _discount_pause(self, now: float) -> None:
        """No camera could have come back in that time."""
        if (pause := now - self._ticked_at - PAUSE_SECONDS) > 0:
            for outage in self._outages.values():
                outage.since += pause
        self._ticked_at = now

    def _alert(self, camera: CameraState) -> Alert | None:
        return next((held.alert for held in self._alerts.of(camera.name, Kind.OFFLINE)), None)

    def _is_untold(self, outage: _Outage, camera: CameraState) -> bool:
        alert = self._alert(camera)
        if alert and alert.muted is Muted.SUMMARY:
            return outage.summary is None
        return alert is None or (alert.muted is Muted.TRIAL and not camera.config.trial)

    def _raise(
        self, overdue: Sequence[CameraState], nearly: Sequence[CameraState], now: float, wall: float
    ) -> None:
        many = [camera for camera in (*overdue, *nearly) if not camera.config.trial]
        if len(many) >= SUMMARY_CAMERAS and not all(camera.config.trial for camera in overdue):
            causes = Counter(_cause(camera.status) for camera in many).most_common()
            text = ", ".join(f"{count} {cause}" for cause, count in causes)
            start = wall - now + min(self._outages[camera.name].since for camera in many)
            summary = Alert("", Kind.OFFLINE, start, text, cameras=tuple(c.name for c in many))
            self._alerts.open(summary, now, max(c.config.max_alerts_per_hour for c in many))
            for camera in many:
                self._outages[camera.name].summary = summary.id
                self._open(camera, Muted.SUMMARY, now, wall)
            overdue = [camera for camera in overdue if camera.config.trial]
        for camera in overdue:
            self._open(camera, Muted.TRIAL if camera.config.trial else None, now, wall)

    def _open(self, camera: CameraState, muted: Muted | None, now: float, wall: float) -> None:
        outage, status = self._outages[camera.name], camera.status
        text = ": ".join(filter(None, [_cause(status), status.advice]))
        start = wall - (now - outage.since)
        alert = self._alert(camera) or Alert(camera.name, Kind.OFFLINE, start, text)
        self._alerts.open(replace(alert, muted=muted), now, camera.config.max_alerts_per_hour)


def _cause(status: Status) -> str:
    return "not being scored" if status is Status.WATCHING else status.value
