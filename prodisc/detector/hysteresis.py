"""Turns a camera's scores into alerts, one per event. Both classes are handed the time."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np
from pydantic import Field, NonNegativeFloat

from prodisc.features import Floats
from prodisc.params import FORMAT_1, Params


class HysteresisParams(Params):
    release_logits: float = Field(ge=0, le=100)  # an alert begins to close this far under its start
    hold_seconds: NonNegativeFloat  # and closes after this long there
    settled_seconds: NonNegativeFloat  # no new event takes over a younger alert
    look_back_seconds: NonNegativeFloat
    onset_seconds: NonNegativeFloat
    new_event_logits: float  # a new event must rise this far over anything that it reached lately


# For scores that come without their model.
DEFAULT_HYSTERESIS = HysteresisParams(**FORMAT_1["scoring"]["hysteresis"])


def logit(score: float) -> float:
    return math.log(score / (1 - score))


def sigmoid(value: float) -> float:
    return (1 + math.tanh(value / 2)) / 2


@dataclass
class Hysteresis:
    """Opens at the threshold; closes once the score has stayed well under it for a while."""

    threshold: float
    params: HysteresisParams = DEFAULT_HYSTERESIS
    is_open: bool = False
    _last_high: float = 0.0

    @property
    def release(self) -> float:
        """The score under which an open alert begins to close."""
        odds = self.threshold * math.exp(-self.params.release_logits)
        return odds / (odds + 1 - self.threshold)

    def step(self, time: float, score: float) -> bool:
        """Whether an alert is open after this score."""
        if score >= (self.release if self.is_open else self.threshold):
            self.is_open, self._last_high = True, time
        elif time - self._last_high >= self.params.hold_seconds:
            self.is_open = False
        return self.is_open


class Takeover:
    """One per open alert: notices a second event on top of it, which would otherwise be missed."""

    def __init__(self, params: HysteresisParams) -> None:
        self.params = params
        self._history: deque[tuple[float, Floats]] = deque()

    def forget_events_after(self, kept: int, new: int) -> None:
        """The later events give way to new ones, which have not been seen lately."""
        unseen = np.full(new, -np.inf, np.float32)
        self._history = deque((at, np.append(past[:kept], unseen)) for at, past in self._history)

    def step(self, time: float, by_event: Floats, threshold: float) -> int | None:
        """The event that is over the threshold and far over anything it reached lately, if any."""
        self._history.append((time, by_event))
        while time - self._history[0][0] > self.params.look_back_seconds:
            self._history.popleft()
        if time - self._history[0][0] < self.params.settled_seconds:
            return None
        # The alert's own onset is left out: a fall peaks there, and would hide what comes next.
        onset = self.params.onset_seconds
        oldest = self._history[0][0] + onset
        lately = [past for then, past in self._history if oldest <= then <= time - onset]
        if not lately:
            return None
        bars = np.maximum(np.max(lately, axis=0) + self.params.new_event_logits, logit(threshold))
        margins = by_event - bars
        return int(margins.argmax()) if margins.max() >= 0 else None
