"""How well scores and alerts agree with the labels. What the labels cannot tell is None."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import average_precision_score, roc_auc_score

from prodisc.datasets.labels import Span
from prodisc.evaluation.scored import ScoredVideo
from prodisc.terminal import duration, share

Numbers = NDArray[np.float64]

# An alert this close to an event belongs to it: people mark spans no more exactly.
SLACK_SECONDS = 1.0
_ROUNDING_SECONDS = 1e-6

Line = tuple[str, str]


@dataclass(frozen=True)
class Samples:
    """Scores with their truth, each weighted by how much it stands for."""

    truth: NDArray[np.bool_]
    scores: Numbers
    weights: Numbers

    @property
    def has_both_classes(self) -> bool:
        return bool(self.truth.any() and not self.truth.all())

    @property
    def auc(self) -> float | None:
        """In percent."""
        if not self.has_both_classes:
            return None
        return 100 * float(roc_auc_score(self.truth, self.scores, sample_weight=self.weights))

    @property
    def average_precision(self) -> float | None:
        """In percent."""
        if not self.has_both_classes:
            return None
        share = average_precision_score(self.truth, self.scores, sample_weight=self.weights)
        return 100 * float(share)


@dataclass(frozen=True)
class AlertCounts:
    """What the alerts came to, as counts."""

    caught: int  # videos in which an alert starts during an event, of
    videos_with_events: int
    flagged: int  # abnormal videos without marked events in which any alert starts, of
    videos_without_times: int
    false: int  # videos in which an alert starts in a normal stretch, of
    videos_with_normal: int
    false_alerts: int  # all such alerts, in
    normal_seconds: float
    delay: float | None  # the median seconds from a caught event's start to its alert


@dataclass(frozen=True)
class Accuracy:
    """AUC and average precision are in percent."""

    videos: int
    auc: float | None
    auc_abnormal: float | None
    average_precision: float | None
    clip_auc: float | None
    alerts: AlertCounts


def measure(results: Sequence[ScoredVideo]) -> Accuracy:
    every_frame = frames(results)
    return Accuracy(
        videos=len(results),
        auc=every_frame.auc,
        auc_abnormal=frames([result for result in results if result.video.abnormal]).auc,
        average_precision=every_frame.average_precision,
        clip_auc=clips(results).auc,
        alerts=count_alerts(results),
    )


def frames(results: Sequence[ScoredVideo]) -> Samples:
    """The standard protocol: each frame takes its segment's score, and all videos are pooled.

    A segment counts twice, weighted by its seconds inside and outside events, which is the same as
    repeating it for every frame. Abnormal videos without marked events are left out.
    """
    parts = [np.empty((3, 0))]
    for result in results:
        if result.video.events or not result.video.abnormal:
            inside = seconds_inside(result.spans, result.video.events or ())
            outside = np.diff(result.spans)[:, 0] - inside
            parts.append(np.stack([np.ones_like(inside), result.scores, inside]))
            parts.append(np.stack([np.zeros_like(inside), result.scores, outside]))
    table = np.hstack(parts)
    truth, scores, seconds = table[:, table[2] > _ROUNDING_SECONDS]
    return Samples(truth > 0, scores, seconds)


def clips(results: Sequence[ScoredVideo]) -> Samples:
    """Each video by its highest score."""
    truth = np.array([result.video.abnormal for result in results], bool)
    return Samples(truth, np.array([each.scores.max() for each in results]), np.ones(len(truth)))


def count_alerts(results: Sequence[ScoredVideo]) -> AlertCounts:
    timed = [result for result in results if result.video.events]
    untimed = [result for result in results if result.video.abnormal and not result.video.events]
    delays = [seconds for result in timed if (seconds := delay(result)) is not None]
    normal = [seconds for result in results if (seconds := normal_seconds(result))]
    false = [len(false_starts(result)) for result in results]
    return AlertCounts(
        caught=len(delays),
        videos_with_events=len(timed),
        flagged=sum(bool(result.alert_starts) for result in untimed),
        videos_without_times=len(untimed),
        false=sum(map(bool, false)),
        videos_with_normal=len(normal),
        false_alerts=sum(false),
        normal_seconds=sum(normal),
        delay=float(np.median(delays)) if delays else None,
    )


def delay(result: ScoredVideo) -> float | None:
    """Seconds from the start of the first event that was caught to its alert; None for a miss."""
    for time in result.alert_starts:
        for start, end in result.video.events or ():
            if start - SLACK_SECONDS <= time <= end + SLACK_SECONDS:
                return max(time - start, 0.0)
    return None


def false_starts(result: ScoredVideo) -> list[float]:
    """The alerts that start where the labels say that nothing happens."""
    abnormal = abnormal_stretches(result)
    return [
        time
        for time in result.alert_starts
        if not any(start <= time <= end for start, end in abnormal)
    ]


def false_events(results: Sequence[ScoredVideo]) -> list[str]:
    """The event or phrase of each false alert."""
    events = []
    for result in results:
        false, alerts = (
            false_starts(result),
            zip(result.alert_starts, result.alert_events, strict=True),
        )
        events += [event for time, event in alerts if time in false]
    return events


def normal_seconds(result: ScoredVideo) -> float:
    inside = seconds_inside(result.spans, abnormal_stretches(result))
    seconds = float(np.diff(result.spans).sum() - inside.sum())
    return seconds if seconds > _ROUNDING_SECONDS else 0.0


def abnormal_stretches(result: ScoredVideo) -> list[Span]:
    """Where an alert is not false: around the events, or anywhere if their times are unknown."""
    events = result.video.events or ()
    if result.video.abnormal and not events:
        return [(0.0, np.inf)]
    return [(start - SLACK_SECONDS, end + SLACK_SECONDS) for start, end in events]


def seconds_inside(spans: Numbers, stretches: Sequence[Span]) -> Numbers:
    """How much of each span the stretches cover. They may overlap."""
    inside, covered_to = np.zeros(len(spans)), -np.inf
    for start, end in sorted(stretches):
        if end > covered_to:
            inside += np.diff(spans.clip(max(start, covered_to), end))[:, 0]
            covered_to = end
    return inside


def summarise(metrics: Accuracy, threshold: float, seen_in_training: int) -> list[Line]:
    """A name and a value for each thing that the labels can tell."""
    alerts = metrics.alerts
    lines = [("Videos", str(metrics.videos))]
    if seen_in_training:
        lines.append(("Seen in training", f"{seen_in_training}, so expect worse on new footage"))
    percentages = {
        "Frame AUC": metrics.auc,
        "Frame AUC, abnormal videos alone": metrics.auc_abnormal,
        "Average precision": metrics.average_precision,
        "Clip AUC": metrics.clip_auc,
    }
    lines += [(name, f"{value:.1f}") for name, value in percentages.items() if value is not None]
    lines.append(("Alert threshold", f"{threshold:g}"))
    if alerts.videos_with_events:
        caught = share(alerts.caught, alerts.videos_with_events)
        lines.append(("Videos with an event caught", caught))
    if alerts.delay is not None:
        lines.append(("Median delay", f"{alerts.delay:.1f} s"))
    if alerts.videos_without_times:
        flagged = share(alerts.flagged, alerts.videos_without_times)
        lines.append(("Alerted, event times unmarked", f"{flagged}; left out of frame AUC"))
    if alerts.videos_with_normal:
        total = f"{alerts.false_alerts} in {duration(alerts.normal_seconds)} of normal footage"
        lines.append(("Videos with a false alert", share(alerts.false, alerts.videos_with_normal)))
        lines.append(("False alerts", total))
    return lines


def summarise_events(results: Sequence[ScoredVideo]) -> list[Line]:
    """Which events the alerts named, and whether they had their second looks."""
    false = Counter(false_events(results))
    true = Counter(event for each in results for event in each.alert_events) - false
    lines = [
        (name, ", ".join(f"{event} {count}" for event, count in counts.most_common()))
        for name, counts in (("True alerts by event", true), ("False alerts by event", false))
        if counts
    ]
    if lacking := sum(each.lacks_looks for each in results):
        lines.append(("Videos missing a second look", f"{lacking}, which catch less"))
    return lines
