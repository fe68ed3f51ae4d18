"""Prometheus metrics. Series are made at each scrape, so none outlives its camera or receiver."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from monitor.config import Config, Priority
from monitor.hub.cameras import CameraView
from monitor.hub.reloading import Reloader
from monitor.messages import LookResult
from monitor.notify.outbox import Outbox
from monitor.store import Alert, Store, Verdict

LATENCY_BUCKETS = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8)
MAX_EVENT_SERIES = 1000
_EVENT_LABELS = ["event", "rule", "priority"]
_OTHER_EVENTS = ("other", "", "")

# Each series' help text, and its value for a camera; None leaves the series out.
_CAMERA_SERIES: dict[str, tuple[str, Callable[[CameraView], float | None]]] = {
    "camera_up": ("1 while the camera is being scored.", lambda camera: camera.is_scored),
    "camera_armed": (
        "0 outside the camera's schedule, and in trial mode.",
        lambda camera: camera.armed and not camera.trial,
    ),
    "camera_trial": ("1 in trial mode, when nobody is told.", lambda camera: camera.trial),
    "anomaly_score": ("The latest score, from 0 to 1.", lambda camera: camera.score),
    "anomaly_score_peak": ("The highest score of the last minute.", lambda camera: camera.peak),
    "alert_threshold": ("The score that opens an alert.", lambda camera: camera.threshold),
    "alert_active": ("1 while an anomaly is open.", lambda camera: camera.alert is not None),
    "alerts_total": ("Anomaly alerts opened.", lambda camera: camera.alerts),
    "segments_scored_total": ("Segments scored.", lambda camera: camera.scored_segments),
    "segments_dropped_total": (
        "Segments not scored because the machine was too slow.",
        lambda camera: camera.dropped_segments,
    ),
    "frames_damaged_total": (
        "Frames not scored because they, or one they depend on, were damaged.",
        lambda camera: camera.damaged_frames,
    ),
    "reconnects_total": ("Attempts to connect again.", lambda camera: camera.reconnects),
}


class Metrics(Collector):
    def __init__(
        self,
        cameras: Callable[[], dict[str, CameraView]],
        store: Store,
        outbox: Outbox,
        reloader: Reloader,
    ) -> None:
        """These are read on the scraper's thread."""
        self._cameras, self._store, self._outbox, self._reloader = cameras, store, outbox, reloader
        self._by_event: dict[tuple[str, str, str], int] = {}  # alerts opened
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        self.latency = Histogram(
            "prodisc_score_latency_seconds",
            "From receiving a segment's last frame to its score.",
            buckets=LATENCY_BUCKETS,
            registry=self.registry,
        )
        self.watcher_restarts = Counter(
            "prodisc_watcher_restarts_total",
            "Watchers replaced after a crash or a hang.",
            registry=self.registry,
        )
        self.verdicts = Counter(
            "prodisc_verdicts_total", "Verdicts given.", ["verdict"], registry=self.registry
        )
        for verdict in (*Verdict, "missed"):
            self.verdicts.labels(verdict)
        self.second_looks = Counter(
            "prodisc_second_looks_total",
            "Second looks that were due, by what came of them.",
            ["result"],
            registry=self.registry,
        )
        for result in LookResult:
            self.second_looks.labels(result)

    def configure(self, config: Config) -> None:
        """A counter must exist before its first alert, or Prometheus would not see it rise."""
        known = {
            (event, rule.name, rule.priority) if rule else (event, "", Priority.NORMAL): None
            for camera in config.cameras.values()
            for event, rule in camera.watched()
        }
        kept = islice(known, MAX_EVENT_SERIES)
        self._by_event = {labels: self._by_event.get(labels, 0) for labels in kept}

    def count_alert(self, alert: Alert) -> None:
        labels = _event_labels(alert)
        if labels not in self._by_event and len(self._by_event) >= MAX_EVENT_SERIES:
            labels = _OTHER_EVENTS
        self._by_event[labels] = self._by_event.get(labels, 0) + 1

    def collect(self) -> Iterator[Metric]:
        yield from self._of_cameras()
        yield from self._of_receivers()
        store, reloaded = self._store, not self._reloader.has_failed
        for name, text, value in (
            ("store_healthy", "0 while data_dir cannot be written.", store.is_healthy),
            ("evidence_bytes", "The size of snapshots, clips and features.", store.evidence.size),
            ("config_last_reload_successful", "0 after a reload was refused.", reloaded),
        ):
            yield _family(name, text, [], [([], value)])

    def _of_cameras(self) -> Iterator[Metric]:
        cameras = self._cameras().values()
        for name, (text, read) in _CAMERA_SERIES.items():
            yield _family(name, text, ["camera"], (([each.name], read(each)) for each in cameras))
        statuses = (([each.name, each.status.value], 1) for each in cameras)
        yield _family("camera_status", "1 for the camera's status.", ["camera", "status"], statuses)
        active = (([c.name, *_event_labels(alert)], 1) for c in cameras for alert in c.open_alerts)
        labels = ["camera", *_EVENT_LABELS]
        yield _family("event_alert_active", "1 for each open anomaly.", labels, active)
        opened = self._by_event.copy().items()
        yield _family("event_alerts_total", "Anomaly alerts opened.", _EVENT_LABELS, opened)

    def _of_receivers(self) -> Iterator[Metric]:
        workers = self._outbox.workers.values()
        tries = (
            ([worker.name, result], n) for worker in workers for result, n in worker.results.items()
        )
        yield _family("notifications_total", "Attempts to deliver.", ["sink", "result"], tries)
        backlogs = [([worker.name], worker.backlog()) for worker in workers]
        counts = ((sink, count) for sink, (count, _) in backlogs)
        yield _family("outbox_pending", "Messages not yet delivered.", ["sink"], counts)
        waits = ((sink, seconds) for sink, (_, seconds) in backlogs)
        yield _family("outbox_oldest_seconds", "How long the oldest has waited.", ["sink"], waits)


def _event_labels(alert: Alert) -> tuple[str, str, str]:
    return alert.event or "", alert.rule or "", alert.priority


def _family(
    name: str, text: str, labels: list[str], samples: Iterable[tuple[Sequence[str], float | None]]
) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"prodisc_{name}", text, labels=labels)
    for values, value in samples:
        if value is not None:
            family.add_metric(values, float(value))
    return family
