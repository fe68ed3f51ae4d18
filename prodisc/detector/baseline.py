"""A camera's views, each with its own normal: day and night, or the stops of a patrol."""

from dataclasses import dataclass

import cv2
import numpy as np

from prodisc.features import LOOK_GRID, Floats, Pixels

MAX_VIEWS = 16
# Normal is a mean over about this many of the view's latest segments.
MEMORY_SEGMENTS = 600

# Added before the logarithm, so that noise in the dark is not a large change.
_BLACK = 20
_COLOUR_SCALE = 32
_OTHER_LIGHT = 0.25
_OTHER_COLOUR = 0.25
_LOOK_RATE = 0.05
_USE_KEPT = 1 - 1 / 200_000  # Use fades over about a day, so the night view outlasts the day.


def look_of(picture: Pixels) -> Floats:
    """Log brightness on a coarse grid, then how far the picture is from grey."""
    cells = cv2.resize(picture[::4, ::4], (LOOK_GRID,) * 2, interpolation=cv2.INTER_AREA)
    colour = np.ptp(cells, axis=2).mean() / _COLOUR_SCALE
    return np.append(np.log(cells.mean(axis=2) + _BLACK), np.log1p(colour)).astype(np.float32)


def light_jumped(before: Floats, after: Floats) -> bool:
    """Whether the whole picture got brighter, darker, or gained or lost its colour."""
    change = after - before
    return bool(abs(np.median(change[:-1])) > _OTHER_LIGHT or abs(change[-1]) > _OTHER_COLOUR)


@dataclass
class View:
    look: Floats
    usual: Floats  # each kind's usual logit
    seen: Floats  # the segments behind each
    use: float = 0  # segments spent in this view, fading
    pace: float = 0  # the usual log jolt while something moves
    pace_spread: float = 0  # its mean absolute deviation
    seen_moving: float = 0


class Views:
    def __init__(self) -> None:
        self.known: list[View] = []

    def find(self, look: Floats, kinds: int) -> View:
        """The view with this look. A new one takes the place of the least used."""
        view = self._nearest(look)
        if view is None:
            self.known = sorted(self.known, key=lambda each: -each.use)[: MAX_VIEWS - 1]
            view = View(look, np.zeros(kinds, np.float32), np.zeros(kinds, np.float32))
            self.known.append(view)
        for each in self.known:
            each.use *= _USE_KEPT
        view.use += 1
        view.look = view.look + np.float32(_LOOK_RATE) * (look - view.look)
        return view

    def _nearest(self, look: Floats) -> View | None:
        if not self.known:
            return None
        gaps = np.abs([view.look - look for view in self.known])
        # The median lets something large pass through without changing the view.
        distances = np.maximum(
            np.median(gaps[:, :-1], axis=1) / _OTHER_LIGHT, gaps[:, -1] / _OTHER_COLOUR
        )
        return self.known[distances.argmin()] if distances.min() <= 1 else None
