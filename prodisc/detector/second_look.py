"""When a camera needs a second look, and what the latest one adds to its event scores.

A first score is fitted to raise false alerts as seldom alone as it does with a look. So when a
look is missing, the first stage needs far more evidence to reach the threshold.
"""

from enum import StrEnum

import numpy as np
from pydantic import NonNegativeFloat, PositiveInt

from prodisc.detector.prompts import Match, Prompts
from prodisc.features import Floats
from prodisc.params import Params


class SecondLookParams(Params):
    """Logits are those of the first stage, and of the model's own threshold."""

    crop_version: int
    weight: float  # of the phrases' logits
    # The next look needs a rise in the first score, which is a share of the gap between the score
    # and the threshold, within bounds. So a doubtful scene is looked at often, a clear one seldom.
    rise_share: NonNegativeFloat
    rise_bounds: tuple[NonNegativeFloat, NonNegativeFloat]
    rise_fade: NonNegativeFloat  # less of a rise is needed with each segment
    fresh_segments: PositiveInt  # a look counts this long after the first score has sunk
    stale_segments: PositiveInt  # and is repeated after this long while it stays up


class Confirmation(StrEnum):
    NOT_NEEDED = "not needed"  # the first score is low, or the model takes no second look
    LOOKED = "looked"
    MISSING = "missing"  # one was due, but could not be had


class SecondLookSchedule:
    """One per camera. It follows the camera's scores alone, so live and a file agree."""

    def __init__(self, params: SecondLookParams, prompts: Prompts, threshold: float) -> None:
        """`threshold` is the model's, as a logit."""
        self._params, self._threshold = params, threshold
        events = prompts.descriptions.events
        self._biases = np.array([event.second_look_bias for event in events])
        self._bars = np.full(len(self._biases), -np.inf)
        self._latest: Match | None = None
        self._age = params.stale_segments
        self._gates = self._model_gates = threshold - np.array([event.gate for event in events])

    def is_due(self, first: Floats, lowest_threshold: float) -> bool:
        """Call once a segment, with its first scores and its camera's threshold, as logits."""
        params = self._params
        self._age += 1
        self._gates = np.minimum(self._model_gates, lowest_threshold)
        self._bars = np.minimum(self._bars, first + params.rise_bounds[1]) - params.rise_fade
        is_stale = self._age > params.stale_segments
        return bool(((first > self._gates) & ((first > self._bars) | is_stale)).any())

    def record(self, first: Floats, look: Match | None) -> None:
        """The look that was due, or None if it could not be had."""
        self._latest, self._age = look, 0
        gaps = abs(self.combine(first)[0] - self._threshold)
        self._bars = first + np.clip(self._params.rise_share * gaps, *self._params.rise_bounds)

    def combine(self, first: Floats) -> tuple[Floats, Confirmation, list[str] | None]:
        """The events' logits, what stands behind them, and the look's closest phrases."""
        params = self._params
        if self._age > params.fresh_segments and (first <= self._gates).all():
            return first, Confirmation.NOT_NEEDED, None
        if self._latest is None:
            return first, Confirmation.MISSING, None
        logits = first + params.weight * self._latest.logits + self._biases
        return logits.astype(np.float32), Confirmation.LOOKED, self._latest.descriptions
