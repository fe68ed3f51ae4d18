"""Lays out a score curve for the `chart` macro to draw."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

import numpy as np
from numpy.typing import NDArray

from prodisc.features import Floats

_COLUMNS = 600
_GAP_SECONDS = 5.0
_MAX_TICKS = 5
_MINUTE, _DAY = 60, 86400
_TICKS = {
    **dict.fromkeys([5, 10, 15, 30], "%H:%M:%S"),
    **dict.fromkeys([_MINUTE * n for n in (1, 2, 5, 15, 30, 60, 120, 180, 360)], "%H:%M"),
    **dict.fromkeys([_DAY, 2 * _DAY], "%d %b"),
}


@dataclass(frozen=True)
class Chart:
    times: NDArray[np.float64]
    scores: Floats
    since: float
    until: float

    def percent(self, time: float) -> float:
        """How far across this time lies."""
        return round(float(np.interp(time, (self.since, self.until), (0, 100))), 2)

    def path(self) -> str:
        """SVG path data in a square of 100. It keeps every peak, and breaks where scores do."""
        column_seconds = (self.until - self.since) / _COLUMNS
        columns = ((self.times - self.since) / column_seconds).astype(np.int64)
        starts = np.flatnonzero(np.diff(columns, prepend=-1))
        times, peaks = self.times[starts], np.maximum.reduceat(self.scores, starts)
        is_break = np.diff(times, prepend=-math.inf) > 2 * column_seconds + _GAP_SECONDS
        points = [
            f"{self.percent(time)} {100 * (1 - peak):.1f}"
            for time, peak in zip(times.tolist(), peaks.tolist(), strict=True)
        ]
        return "".join(
            f"M{point}h0" if breaks else f"L{point}"  # h0 makes a lone score a dot.
            for point, breaks in zip(points, is_break, strict=True)
        )

    def ticks(self, local: Callable[[float], datetime]) -> list[tuple[float, str]]:
        """Round times on the site's clock: how far across each lies, and its label."""
        seconds = self.until - self.since
        step = next((step for step in _TICKS if seconds / step <= _MAX_TICKS), None)
        if step is None:
            return []
        midnight = local(self.since).replace(hour=0, minute=0, second=0, microsecond=0).timestamp()
        first = self.since + (midnight - self.since) % step
        times = np.arange(first, self.until, step).tolist()
        return [(self.percent(time), local(time).strftime(_TICKS[step])) for time in times]
