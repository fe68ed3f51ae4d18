"""An alert as programs and people are told of it."""

from datetime import UTC, datetime

from monitor.config import Config
from monitor.store import Alert, Kind
from monitor.store.alert import CRASHED, REMOVED, STOPPED
from prodisc.settings import BUILT_IN_EVENTS

_BOX_DIGITS = 4
_CAMERAS_NAMED = 20
_HEADLINES = {
    Kind.ANOMALY: "Alert on {}",
    Kind.OFFLINE: "No view from {}",
    Kind.CAPPED: "Too many alerts on {}",
    Kind.TEST: "Test message",
}


def payload(alert: Alert, config: Config) -> dict[str, object]:
    return {
        "id": alert.id,
        "camera": alert.camera or None,
        "kind": alert.kind,
        "state": alert.state,
        "score": alert.score,
        "threshold": alert.threshold,
        "started_at": rfc3339(alert.started_at),
        "ended_at": None if alert.ended_at is None else rfc3339(alert.ended_at),
        "reason": alert.reason,
        "description": alert.description,
        "box": alert.box and [round(float(edge), _BOX_DIGITS) for edge in alert.box],
        "cameras": alert.cameras or None,
        "url": link(alert, config),
        "event": alert.event,
        "rule": alert.rule,
        "priority": alert.priority,
        "second_look": alert.second_look,
    }


def headline(alert: Alert) -> str:
    """What the alert is about, whether or not it has ended."""
    where = _HEADLINES[alert.kind].format(alert.camera or f"{len(alert.cameras)} cameras")
    what = alert.rule or (alert.event if alert.event in BUILT_IN_EVENTS else None)
    return f"{where}: {what}" if what else where


def title(alert: Alert) -> str:
    if alert.reason is None:
        return headline(alert)
    if alert.reason in (STOPPED, CRASHED, REMOVED):
        return f"Closed, {alert.reason}: {headline(alert)}"
    return f"Resolved: {headline(alert)}"


def text(alert: Alert, config: Config) -> str:
    zone = config.cameras.get(alert.camera, config).time_zone
    start = datetime.fromtimestamp(alert.started_at, UTC).astimezone(zone)
    names = ", ".join(alert.cameras[:_CAMERAS_NAMED])
    lines = [
        alert.description,
        f"{names}, ..." if len(alert.cameras) > _CAMERAS_NAMED else names,
        alert.threshold and f"Score {alert.score:.2f}, threshold {alert.threshold:.2f}",
        alert.rule and f"Rule {alert.rule} ({alert.event}), {alert.priority} priority",
        alert.caveat,
        f"Started {start:%a %d %b %H:%M:%S %Z}",
        link(alert, config),
    ]
    return "\n".join(str(line) for line in lines if line)


def link(alert: Alert, config: Config) -> str | None:
    page = "/" if alert.kind is Kind.TEST else f"/alerts/{alert.id}"
    return config.public_url and config.public_url + page


def rfc3339(time: float) -> str:
    written = datetime.fromtimestamp(time, UTC).isoformat(timespec="milliseconds")
    return written.replace("+00:00", "Z")
