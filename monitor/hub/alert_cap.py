"""The cap on one kind of a camera's messages: a state machine that is handed the time."""

import math
from collections import deque

from prodisc.detector.hysteresis import logit

HOUR = 3600.0
GRAVER_LOGITS = 2.0
_SURE = 1e-6  # Scores count as no nearer than this to 0 or 1, so few can each be graver.


class AlertCap:
    """Lets `limit` alerts through in any hour, and any other that scores far above them all."""

    def __init__(self) -> None:
        self.limit = 1
        self.held = 0  # since it was last calm
        self.summary_id: str | None = None  # of the `capped` alert that stands for those held
        self._sent: deque[tuple[float, float]] = deque()  # times and gravities
        self._held_at = -math.inf

    def has_room(self, now: float, score: float | None = None) -> bool:
        while self._sent and now - self._sent[0][0] >= HOUR:
            self._sent.popleft()
        if len(self._sent) < self.limit:
            return True
        return _gravity(score) >= max(gravity for _, gravity in self._sent) + GRAVER_LOGITS

    def admits(self, now: float, score: float | None = None) -> bool:
        """Counts the alert, as sent or as held."""
        if self.has_room(now, score):
            self._sent.append((now, _gravity(score)))
            return True
        self.held, self._held_at = self.held + 1, now
        return False

    def is_calm(self, now: float) -> bool:
        return now - self._held_at >= HOUR


def _gravity(score: float | None) -> float:
    return logit(min(max(score or 0, _SURE), 1 - _SURE))
