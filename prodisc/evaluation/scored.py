"""A model's scores and alerts for whole videos, through the code that serves cameras."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from prodisc.detector.hysteresis import Hysteresis
from prodisc.detector.model import Model
from prodisc.detector.scoring import Score, Scorer, score_features
from prodisc.errors import InputError
from prodisc.settings import CameraSettings
from prodisc.training.examples import Example, stream_examples
from prodisc.training.labels import Video


@dataclass(frozen=True)
class Scored:
    """One video's scores. An alert starts when the segment that opens it ends."""

    video: Video
    spans: NDArray[np.float64]  # (segments, 2)
    scores: NDArray[np.float64]
    alerts: Sequence[bool] = ()  # for each segment, whether an alert is open
    alert_starts: Sequence[float] = ()

    @classmethod
    def of(cls, example: Example, readings: Sequence[Score]) -> "Scored":
        scores = np.array([each.score for each in readings])
        starts = example.spans[[each.opened for each in readings], 1].tolist()
        return cls(example.video, example.spans, scores, [each.alert for each in readings], starts)

    def at_level(self, level: float) -> "Scored":
        """The same scores, with the alerts that they raise at this level."""
        crossing, ends = Hysteresis(level), self.spans[:, 1].tolist()
        alerts = list(map(crossing.step, ends, self.scores.tolist()))
        opened = np.diff(np.array(alerts, int), prepend=0) > 0
        return replace(self, alerts=alerts, alert_starts=self.spans[opened, 1].tolist())


def judge(
    model: Model,
    example: Example,
    settings: CameraSettings | None = None,
    weights: Path | None = None,
) -> Scored:
    """Score one video from a fresh start. The scores of several crops are averaged."""
    try:
        views = [score_features(model, rows, settings, weights) for rows in example.scored_views]
    except InputError as error:
        raise InputError(f"{example.video.path}: {error}") from None
    if len(views) == 1:
        return Scored.of(example, views[0])
    scores = np.mean([[reading.score for reading in view] for view in views], axis=0)
    level = (settings and settings.threshold) or model.level
    return Scored(example.video, example.spans, scores).at_level(level)


def judge_videos(
    model: Model,
    videos: Sequence[Video],
    settings: CameraSettings,
    device: str,
    weights: Path | None,
) -> Iterator[tuple[Example, Scored]]:
    """Each video as a camera with these settings would see it, one at a time."""
    Scorer(model, settings, weights=weights)  # Settings that the model cannot use fail first.
    for example in stream_examples(
        videos, model.rows, ignore=settings.ignore, device=device, weights=weights
    ):
        yield example, judge(model, example, settings, weights)
