"""What to expect of a new model, beside the starter or the running one, in plain words."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from prodisc.evaluation.metrics import Accuracy
from prodisc.terminal import FEW_EXAMPLES, ROUGH, SECONDS_PER_DAY, duration, lay_out, share
from prodisc.verdicts import FeedbackLabel

# A smaller gain in AUC comes and goes with the seed.
CLEAR_AUC_GAIN = 1.0

Alerting = Mapping[FeedbackLabel, tuple[int, int]]  # how many reach the threshold, of how many

# For each event: its videos that raise an alert, of how many, and the false alerts that name it.
ByEvent = Mapping[str, tuple[int, int, int]]

_NAMES: dict[FeedbackLabel, str] = {
    "real": "real events that raise an alert",
    "missed": "missed events that raise an alert",
    "false": "false alarms that are raised again",
    "calm": "calm samples that raise an alert",
}


@dataclass(frozen=True)
class Estimate:
    threshold: float
    folds: int
    new: Accuracy  # of videos that chose neither the weights that scored them nor their threshold
    starter: Accuracy | None  # at its own threshold; None for features that it cannot read
    seen_by_starter: int  # videos that the starter model was trained on
    events: Sequence[str] = ()  # those that training changed
    new_by_event: ByEvent = field(default_factory=dict)
    starter_by_event: ByEvent = field(default_factory=dict)

    @property
    def is_better(self) -> bool:
        """Ahead of the starter model in ranking or in alerts, and behind it in neither."""
        if self.starter is None:
            return False
        auc_gain = _auc(self.new) - _auc(self.starter)
        alerts_gain = _right_less_wrong(self.new) - _right_less_wrong(self.starter)
        return min(auc_gain, alerts_gain) >= 0 and (auc_gain >= CLEAR_AUC_GAIN or alerts_gain > 0)

    def describe(self) -> str:
        method = (
            f"What to expect, from {self.new.videos} videos in {self.folds} folds. Each video was "
            "scored by a model trained without its group, with alerts tuned without it."
        )
        columns = {"new model": _figures(self.new) | _by_event(self.new_by_event, self.events)}
        if self.starter:
            by_event = _by_event(self.starter_by_event, self.events)
            columns["starter model"] = _figures(self.starter) | by_event
        return lay_out(method, columns, self._remarks())

    def _remarks(self) -> Iterator[str]:
        if self.is_better:
            yield "On these videos the new model is better than the starter model."
        elif self.starter:
            yield (
                "On these videos the new model is no better than the starter model. Keep the "
                "starter model, or add videos and train again."
            )
        if self.events:
            yield _what_changed(self.events, self.new_by_event)
        if self.seen_by_starter:
            yield (
                f"The starter model was trained on {self.seen_by_starter} of these videos, and the "
                "new model begins from it, so both columns are too hopeful."
            )
        if self.new.videos < FEW_EXAMPLES:
            yield ROUGH
        remark = f"The suggested threshold, {self.threshold:.6g}, is stored in the model."
        if self.starter:
            remark = f"The threshold stays at {self.threshold:.3g}."
        if (seconds := self.new.alerts.normal_seconds) < SECONDS_PER_DAY:
            remark += (
                f" {duration(seconds)} of normal footage cannot tell false alerts per day: "
                "run prodisc-level on a long normal recording for that."
            )
        yield remark


def as_record(result: "Estimate | Comparison") -> dict[str, Any]:
    """For a model's metadata, whose keys are released."""
    return {"level" if key == "threshold" else key: value for key, value in asdict(result).items()}


def _figures(metrics: Accuracy) -> dict[str, str]:
    """Only what the labels allow."""
    alerts, figures = metrics.alerts, {}
    if alerts.videos_with_events:
        figures["caught during the event"] = share(alerts.caught, alerts.videos_with_events)
    if alerts.videos_without_times:
        figures["caught (any alert in an abnormal video)"] = share(
            alerts.flagged, alerts.videos_without_times
        )
    figures["videos with a false alert"] = share(alerts.false, alerts.videos_with_normal)
    figures[f"false alerts in {duration(alerts.normal_seconds)}"] = str(alerts.false_alerts)
    if metrics.auc is not None:
        figures["frame AUC (50 is chance)"] = f"{metrics.auc:.1f}"
    figures["clip AUC (50 is chance)"] = f"{metrics.clip_auc:.1f}"
    return figures


def count_by_event(
    events: Sequence[str], shown: Sequence[str], caught: Sequence[object], false: Sequence[str]
) -> ByEvent:
    """From each video's event and whether it was caught, and each false alert's event."""
    found = [event for event, is_caught in zip(shown, caught, strict=True) if is_caught]
    return {name: (found.count(name), shown.count(name), false.count(name)) for name in events}


def _by_event(counts: ByEvent, trained: Sequence[str]) -> dict[str, str]:
    return {
        f"{name} ({'trained' if name in trained else 'left alone'})": (
            f"{caught} of {total}, {false} false" if total else f"{false} false"
        )
        for name, (caught, total, false) in counts.items()
    }


def _what_changed(trained: Sequence[str], counts: ByEvent) -> str:
    remark = "Each event's line gives its videos that were caught, and its false alerts. "
    if len(trained) == len(counts):
        return remark + "Training changed every event, also those that have no examples here."
    return remark + f"Training changed only {', '.join(trained)}."


def _auc(metrics: Accuracy) -> float:
    """Frame AUC, unless it leaves out abnormal videos whose events are not marked."""
    return (metrics.clip_auc if metrics.alerts.videos_without_times else metrics.auc) or 0.0


def _right_less_wrong(metrics: Accuracy) -> int:
    return metrics.alerts.caught + metrics.alerts.flagged - metrics.alerts.false


def count_alerting(alerts: Iterable[tuple[FeedbackLabel, str]]) -> Alerting:
    """From each stretch's verdict, and the event that it raises an alert for, if any."""
    counts: dict[FeedbackLabel, tuple[int, int]] = {}
    for verdict, event in alerts:
        alerting, total = counts.get(verdict, (0, 0))
        counts[verdict] = alerting + bool(event), total + 1
    return counts


@dataclass(frozen=True)
class Comparison:
    new: Alerting
    running: Alerting
    threshold: float
    events: Sequence[str]  # those that training changed
    new_by_event: ByEvent
    running_by_event: ByEvent

    @property
    def is_better(self) -> bool:
        """It catches more or has fewer false alerts, and is behind in neither."""
        gain = {name: self.new[name][0] - self.running[name][0] for name in self.new}
        caught = gain.get("real", 0) + gain.get("missed", 0)
        spared = -gain.get("false", 0) - gain.get("calm", 0)
        return min(caught, spared) >= 0 and caught + spared > 0

    def describe(self) -> str:
        method = (
            "What to expect, from the verdicts and calm samples that are new to the running model. "
            "Each was scored at its camera's threshold, by a model trained without its group."
        )
        columns = {
            title: {name: share(*counts[key]) for key, name in _NAMES.items() if key in counts}
            | _by_event(by_event, self.events)
            for title, counts, by_event in (
                ("new model", self.new, self.new_by_event),
                ("running model", self.running, self.running_by_event),
            )
        }
        return lay_out(method, columns, self._remarks())

    def _remarks(self) -> Iterator[str]:
        if self.is_better:
            yield (
                "On these the new model is better than the running model. To use it, name it "
                "under model: in the camera file, and reload the monitor."
            )
        else:
            yield (
                "On these the new model is no better than the running model. Keep the running "
                "model, and train again when there are more verdicts."
            )
        yield _what_changed(self.events, self.new_by_event)
        if not self.new.keys() & {"real", "missed"}:
            yield (
                "No verdict confirms an event, so what the new model catches is not measured. "
                "Stage one, or wait for one, and mark it as real."
            )
        if sum(total for key, (_, total) in self.new.items() if key != "calm") < FEW_EXAMPLES:
            yield ROUGH
        yield f"The threshold stays at {self.threshold:.3g}, and each camera keeps its own."
