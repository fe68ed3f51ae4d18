"""The cap on a camera's messages: a state machine that is handed the time."""

import math
from collections import deque

HOUR = 3600.0


class AlertCap:
    """Lets `limit` alerts through in any hour, so a camera is never silenced for good."""

    def __init__(self) -> None:
        self.limit = 1
        self.held = 0  # since it was last calm
        self.summary_id: str | None = None  # of the `capped` alert that stands for those held
        self._sent: deque[float] = deque()
        self._held_at = -math.inf

    def has_room(self, now: float) -> bool:
        while self._sent and now - self._sent[0] >= HOUR:
            self._sent.popleft()
        return len(self._sent) < self.limit

    def admits(self, now: float) -> bool:
        """Counts the alert, as sent or as held."""
        if self.has_room(now):
            self._sent.append(now)
            return True
        self.held, self._held_at = self.held + 1, now
        return False

    def is_calm(self, now: float) -> bool:
        return now - self._held_at >= HOUR
