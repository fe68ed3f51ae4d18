"""Picks stretches of a camera's segments that are well away from any alert."""

from typing import Generic, TypeVar

from prodisc.features import SEGMENT_SECONDS

STRETCH_SEGMENTS = 60
MARGIN_SECONDS = 60.0  # Longer than a recall reaches back, so a missed event spoils its stretch.
PERIOD_SECONDS = 900.0

Item = TypeVar("Item")


class CalmSampler(Generic[Item]):
    """A state machine that is handed the time: rest, collect, then wait out the margin."""

    def __init__(self) -> None:
        self._stretch: list[Item] = []
        self._rest_until = self._last = 0.0

    def step(self, time: float, item: Item) -> list[Item] | None:
        """Take a calm segment, and return a stretch once its margin has passed."""
        if len(self._stretch) == STRETCH_SEGMENTS:
            if time - self._last >= MARGIN_SECONDS:
                stretch, self._stretch = self._stretch, []
                self._rest_until = time + PERIOD_SECONDS
                return stretch
        elif time >= self._rest_until:
            if time - self._last > 1.5 * SEGMENT_SECONDS:
                self._stretch.clear()
            self._stretch.append(item)
            self._last = time
        return None

    def disturb(self, time: float) -> None:
        """Something happened, or nobody could see whether it did."""
        self._stretch.clear()
        self._rest_until = max(self._rest_until, time + MARGIN_SECONDS)
