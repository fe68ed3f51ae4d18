"""Chooses the videos worth looking at, and fills in the page."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from prodisc.evaluation import metrics
from prodisc.evaluation.metrics import Line
from prodisc.evaluation.report import figures
from prodisc.evaluation.scored import ScoredVideo
from prodisc.settings import CameraSettings
from prodisc.video.privacy import blacked_out
from prodisc.video.reading import picture_at

WORST_SHOWN = 6
CURVES_SHOWN = 18


@dataclass(frozen=True)
class _Moment:
    """The segment that a mistake comes down to."""

    result: ScoredVideo
    index: int

    @property
    def score(self) -> float:
        return float(self.result.scores[self.index])

    @property
    def event(self) -> str:
        """The highest. Scores that are averaged over crops have none."""
        events = self.result.segments[self.index].events if self.result.segments else {}
        return max(events, key=events.__getitem__, default="")

    @property
    def time(self) -> float:
        return float(self.result.spans[self.index, 1])


@dataclass(frozen=True)
class _Card:
    result: ScoredVideo
    caption: str
    curve: str
    thumbnail: str | None = None


def render(
    title: str,
    summary: Sequence[Line],
    results: Sequence[ScoredVideo],
    threshold: float,
    feature_map: str | None,
    settings: CameraSettings,
) -> str:
    misses = sorted(
        (_best_chance(each) for each in results if _is_missed(each)), key=lambda at: at.score
    )
    false = sorted(
        (_worst_false_alert(each) for each in results if metrics.false_starts(each)),
        key=lambda at: -at.score,
    )
    templates = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    return templates.get_template("report.html").render(
        title=title,
        summary=summary,
        roc=figures.roc(results),
        trade_off=figures.trade_off(results, threshold),
        feature_map=feature_map,
        misses=[_mistake(at, "highest score", threshold, settings) for at in misses[:WORST_SHOWN]],
        false_alerts=[_mistake(at, "score", threshold, settings) for at in false[:WORST_SHOWN]],
        curves=[
            _Card(each, _outcome(each), figures.score_curve(each, threshold))
            for each in _spread(results)
        ],
        counts={"misses": len(misses), "false_alerts": len(false), "curves": len(results)},
    )


def _is_missed(result: ScoredVideo) -> bool:
    if result.video.events:
        return metrics.delay(result) is None
    return result.video.abnormal and not result.alert_starts


def _best_chance(result: ScoredVideo) -> _Moment:
    """The highest score during the events, or anywhere when their times are unknown."""
    stretches = result.video.events or metrics.abnormal_stretches(result)
    during = metrics.seconds_inside(result.spans, stretches) > 0
    return _Moment(result, int(np.where(during, result.scores, -1).argmax()))


def _worst_false_alert(result: ScoredVideo) -> _Moment:
    indices = np.searchsorted(result.spans[:, 1], metrics.false_starts(result))
    return _Moment(result, int(indices[result.scores[indices].argmax()]))


def _mistake(moment: _Moment, name: str, threshold: float, settings: CameraSettings) -> _Card:
    result, video = moment.result, moment.result.video
    mask = partial(blacked_out, privacy=settings.privacy)
    picture = (
        None
        if video.is_features
        else picture_at(video.path, moment.time, video.seconds, settings.rotate, mask)
    )
    return _Card(
        result,
        f"{name} {moment.score:.2f} at {moment.time:.1f} s"
        + (moment.event and f" ({moment.event})"),
        figures.score_curve(result, threshold),
        None if picture is None else figures.thumbnail(picture),
    )


def _outcome(result: ScoredVideo) -> str:
    if not result.video.abnormal:
        return "normal, with a false alert" if result.alert_starts else "normal, no alert"
    if _is_missed(result):
        return "missed"
    return f"caught after {metrics.delay(result):.1f} s" if result.video.events else "alerted"


def _spread(results: Sequence[ScoredVideo]) -> list[ScoredVideo]:
    """Evenly through the list, abnormal videos first: the scores play no part in the choice."""
    ordered = sorted(results, key=lambda each: not each.video.abnormal)
    places = np.linspace(0, len(ordered) - 1, min(CURVES_SHOWN, len(ordered)))
    return [ordered[round(place)] for place in places]
