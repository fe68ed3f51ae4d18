"""Metrics in plain words, with the counts behind them."""

from prodisc.evaluation.metrics import Metrics
from prodisc.training.wording import duration, share

Line = tuple[str, str]


def summarise(metrics: Metrics, level: float, seen_in_training: int) -> list[Line]:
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
    lines.append(("Alert level", f"{level:g}"))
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
