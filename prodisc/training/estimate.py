"""What to expect of a new model, in plain words."""

from collections.abc import Iterator
from dataclasses import dataclass

from prodisc.evaluation.metrics import Metrics
from prodisc.training.wording import FEW_EXAMPLES, ROUGH, SECONDS_PER_DAY, duration, lay_out, share

# A smaller gain in AUC comes and goes with the seed.
CLEAR_AUC_GAIN = 1.0


@dataclass(frozen=True)
class Estimate:
    level: float
    folds: int
    new: Metrics  # of videos that chose neither the weights that scored them nor their level
    starter: Metrics | None  # at its own level; None for rows that it cannot read
    seen_by_starter: int  # videos that the starter model was trained on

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
            "judged by a model trained without its group, at a level chosen without it."
        )
        columns = {"new model": _figures(self.new)}
        if self.starter:
            columns["starter model"] = _figures(self.starter)
        return lay_out(method, columns, self._remarks())

    def _remarks(self) -> Iterator[str]:
        if self.is_better:
            yield "On these videos the new model is better than the starter model."
        elif self.starter:
            yield (
                "On these videos the new model is no better than the starter model. Keep the "
                "starter model, or add videos and train again."
            )
        if self.seen_by_starter:
            yield (
                f"The starter model was trained on {self.seen_by_starter} of these videos, and the "
                "new model begins from it, so both columns are too hopeful."
            )
        if self.new.videos < FEW_EXAMPLES:
            yield ROUGH
        level = f"The suggested level, {self.level:.6g}, is stored in the model."
        if (seconds := self.new.alerts.normal_seconds) < SECONDS_PER_DAY:
            level += (
                f" {duration(seconds)} of normal footage cannot tell false alerts per day: "
                "run prodisc-level on a long normal recording for that."
            )
        yield level


def _figures(metrics: Metrics) -> dict[str, str]:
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


def _auc(metrics: Metrics) -> float:
    """Frame AUC, unless it leaves out abnormal videos whose events are not marked."""
    return (metrics.clip_auc if metrics.alerts.videos_without_times else metrics.auc) or 0.0


def _right_less_wrong(metrics: Metrics) -> int:
    return metrics.alerts.caught + metrics.alerts.flagged - metrics.alerts.false
