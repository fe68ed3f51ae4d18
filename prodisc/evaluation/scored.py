"""A model's scores and alerts for whole videos, through the code that serves cameras."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from prodisc.datasets.examples import Example
from prodisc.datasets.labels import Video
from prodisc.datasets.loading import stream_examples
from prodisc.detector.hysteresis import DEFAULT_HYSTERESIS, Hysteresis, HysteresisParams
from prodisc.detector.model import Model
from prodisc.detector.rules import SegmentScore
from prodisc.detector.scoring import Scorer, score_features
from prodisc.errors import InputError
from prodisc.settings import CameraSettings


@dataclass(frozen=True)
class ScoredVideo:
    """One video's scores. An alert starts when the segment that opens it ends."""

    video: Video
    spans: NDArray[np.float64]  # (segments, 2)
    scores: NDArray[np.float64]
    alerts: Sequence[bool] = ()  # for each segment, whether an alert is open
    alert_starts: Sequence[float] = ()
    hysteresis: HysteresisParams = DEFAULT_HYSTERESIS  # of the model that gave the scores
    segments: Sequence[SegmentScore] = ()  # by event, where the scorer itself raised the alerts

    @classmethod
    def of(cls, example: Example, segments: Sequence[SegmentScore]) -> "ScoredVideo":
        scores = np.array([each.score for each in segments])
        starts = np.repeat(example.spans[:, 1], [len(each.opened) for each in segments]).tolist()
        alerts = [each.alert for each in segments]
        return cls(example.video, example.spans, scores, alerts, starts, segments=segments)

    def at_threshold(self, threshold: float) -> "ScoredVideo":
        """The same scores, with the alerts that they raise at this threshold."""
        hysteresis, ends = Hysteresis(threshold, self.hysteresis), self.spans[:, 1].tolist()
        alerts = list(map(hysteresis.step, ends, self.scores.tolist()))
        opened = np.diff(np.array(alerts, int), prepend=0) > 0
        starts = self.spans[opened, 1].tolist()
        return replace(self, alerts=alerts, alert_starts=starts, segments=())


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
        return replace(ScoredVideo.of(example, views[0]), hysteresis=model.params.hysteresis)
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
