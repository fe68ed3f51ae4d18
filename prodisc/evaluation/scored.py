"""A model's scores and alerts for whole videos, through the code that serves cameras."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from prodisc.datasets.examples import Example
from prodisc.datasets.labels import Video
from prodisc.datasets.loading import stream_examples
from prodisc.detector.hysteresis import DEFAULT_HYSTERESIS, EventAlerts, HysteresisParams, logit
from prodisc.detector.model import Model
from prodisc.detector.rules import SegmentScore
from prodisc.detector.scoring import ANOMALY, Scorer, score_features
from prodisc.detector.second_look import Confirmation
from prodisc.errors import InputError
from prodisc.settings import BUILT_IN_EVENTS, CameraSettings

_LEAST_SCORE = 1e-15  # Scores are rounded to 0 and 1, which have no logit.


@dataclass(frozen=True)
class ScoredVideo:
    """One video's scores. An alert starts when the segment that opens it ends."""

    video: Video
    spans: NDArray[np.float64]  # (segments, 2)
    scores: NDArray[np.float64]
    open_events: Sequence[Sequence[str]] = ()  # for each segment, those with an open alert
    alert_starts: Sequence[float] = ()
    alert_events: Sequence[str] = ()  # of each start
    hysteresis: HysteresisParams = DEFAULT_HYSTERESIS  # of the model that gave the scores
    phrase_hold_seconds: float | None = None
    segments: Sequence[SegmentScore] = ()  # by event, where the scorer itself raised the alerts

    @classmethod
    def of(cls, example: Example, segments: Sequence[SegmentScore]) -> "ScoredVideo":
        scores = np.array([each.score for each in segments])
        scored = cls(example.video, example.spans, scores, segments=segments)
        return scored._with_alerts([(each.open, list(each.opened)) for each in segments])

    @property
    def alerts(self) -> list[bool]:
        """For each segment, whether an alert is open."""
        return list(map(bool, self.open_events))

    @property
    def lacks_looks(self) -> bool:
        """Whether a second look was due, but could not be had."""
        return any(each.second_look is Confirmation.MISSING for each in self.segments)

    def at_threshold(self, threshold: float) -> "ScoredVideo":
        """The alerts that these scores raise at this threshold, each event with its own."""
        hold = self.phrase_hold_seconds or self.hysteresis.hold_seconds
        alerts = EventAlerts(self.hysteresis, (*BUILT_IN_EVENTS, ANOMALY), hold)
        states: list[tuple[Sequence[str], Sequence[str]]] = [((), ())] * len(self.scores)
        is_open = False
        for index, score in enumerate(self.scores.tolist()):
            if is_open or score >= threshold:  # The rest cannot matter, and may be days long.
                time, logits = self.spans[index, 1], self._logits[index]
                opened, _ = alerts.step(time, logits, dict.fromkeys(logits, threshold))
                states[index], is_open = (alerts.open, opened), bool(alerts.open)
        return replace(self._with_alerts(states), segments=())

    @cached_property
    def _logits(self) -> list[dict[str, float]]:
        scores = [each.events for each in self.segments] or [{ANOMALY: x} for x in self.scores]
        return [
            {name: logit(min(max(x, _LEAST_SCORE), 1 - _LEAST_SCORE)) for name, x in each.items()}
            for each in scores
        ]

    def _with_alerts(self, states: Sequence[tuple[Sequence[str], Sequence[str]]]) -> "ScoredVideo":
        """From the events that are open, and that have just opened, at each segment."""
        starts = np.repeat(self.spans[:, 1], [len(opened) for _, opened in states]).tolist()
        events = [event for _, opened in states for event in opened]
        open_events = [each for each, _ in states]
        return replace(self, open_events=open_events, alert_starts=starts, alert_events=events)


def score_example(
    model: Model,
    example: Example,
    settings: CameraSettings | None = None,
    weights: Path | None = None,
    device: str = "auto",
) -> ScoredVideo:
    """Score one video from a fresh start. The scores of several crops are averaged."""
    try:
        views = [
            score_features(model, view, settings, weights, device) for view in example.scored_views
        ]
    except InputError as error:
        raise InputError(f"{example.video.path}: {error}") from None
    if len(views) == 1:
        params, scored = model.params, ScoredVideo.of(example, views[0])
        hold = params.phrases.hold_seconds if params.phrases else None
        return replace(scored, hysteresis=params.hysteresis, phrase_hold_seconds=hold)
    scores = np.mean([[each.score for each in view] for view in views], axis=0)
    threshold = (settings and settings.threshold) or model.threshold
    mean = ScoredVideo(example.video, example.spans, scores, hysteresis=model.params.hysteresis)
    return mean.at_threshold(threshold)


def score_videos(
    model: Model,
    videos: Sequence[Video],
    settings: CameraSettings,
    device: str,
    weights: Path | None,
    second_look_weights: Path | None = None,
) -> Iterator[tuple[Example, ScoredVideo]]:
    """Each video as a camera with these settings would see it, one at a time."""
    Scorer(model, settings, None, weights, device)  # Settings that the model cannot use fail first.
    for example in stream_examples(
        videos,
        model.spec,
        ignore=settings.ignore,
        privacy=settings.privacy,
        rotate=settings.rotate,
        device=device,
        weights=weights,
        second_look_weights=second_look_weights,
    ):
        yield example, score_example(model, example, settings, weights, device)
