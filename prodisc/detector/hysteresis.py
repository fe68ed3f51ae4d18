"""Turns a camera's scores into alerts, one per event. Both classes are handed the time."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from prodisc.features import Floats

RELEASE_LOGITS = 1.5
HOLD_SECONDS = 4.0

_SETTLED_SECONDS = 20.0
_LOOK_BACK_SECONDS = 60.0
_ONSET_SECONDS = 5.0
_NEW_EVENT_LOGITS = 2.0


def logit(score: float) -> float:
    return math.log(score / (1 - score))


def sigmoid(value: float) -> float:
    return (1 + math.tanh(value / 2)) / 2


@dataclass
class Hysteresis:
    """Opens at the level; closes once the score has stayed well under it for a while."""

    level: float
    is_open: bool = False
    _last_high: float = 0.0

    @property
    def release(self) -> float:
        """The score under which an open alert begins to close."""
        odds = self.level * math.exp(-RELEASE_LOGITS)
        return odds / (odds + 1 - self.level)

    def step(self, time: float, score: float) -> bool:
        """Whether an alert is open after this score."""
        if score >= (self.release if self.is_open else self.level):
            self.is_open, self._last_high = True, time
        elif time - self._last_high >= HOLD_SECONDS:
            self.is_open = False
        return self.is_open


class Takeover:
    """One per open alert: notices a second event on top of it, so that the camera is not blind."""

    def __init__(self) -> None:
        self._history: deque[tuple[float, Floats]] = deque()

    def forget_kinds_after(self, kept: int, new: int) -> None:
        """The later kinds give way to new ones, which have not been seen lately."""
        unseen = np.full(new, -np.inf, np.float32)
        self._history = deque((at, np.append(past[:kept], unseen)) for at, past in self._history)

    def step(self, time: float, by_kind: Floats, level: float) -> int | None:
        """The kind that is over the level and far over anything it reached lately, if any."""
        self._history.append((time, by_kind))
        while time - self._history[0][0] > _LOOK_BACK_SECONDS:
            self._history.popleft()
        if time - self._history[0][0] < _SETTLED_SECONDS:
            return None
        # The alert's own onset is left out: a fall peaks there, and would hide what comes next.
        oldest = self._history[0][0] + _ONSET_SECONDS
        lately = [past for then, past in self._history if oldest <= then <= time - _ONSET_SECONDS]
        if not lately:
            return None
        bars = np.maximum(np.max(lately, axis=0) + _NEW_EVENT_LOGITS, logit(level))
        margins = by_kind - bars
        return int(margins.argmax()) if margins.max() >= 0 else None
