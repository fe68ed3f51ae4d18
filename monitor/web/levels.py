"""How many alerts a camera's past scores would have given at other levels."""

import numpy as np
from numpy.typing import NDArray

from prodisc.detector.hysteresis import Hysteresis
from prodisc.features import Floats

_ROUND_LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999)
_EACH_SIDE = 4


def levels_around(level: float) -> list[float]:
    lower = [each for each in _ROUND_LEVELS if each < level]
    higher = [each for each in _ROUND_LEVELS if each > level]
    return [*lower[-_EACH_SIDE:], level, *higher[:_EACH_SIDE]]


def count_alerts(times: NDArray[np.float64], scores: Floats, level: float) -> int:
    """Steps the real crossing, but skips the scores that cannot change it: a week holds many."""
    crossing = Hysteresis(level)
    scores = scores.astype(float)  # Or NumPy would round the level, and disagree at it.
    # It asks only which side of its two marks a score is on, so a run's ends speak for the run.
    sides = (scores >= crossing.release).astype(np.int8) + (scores >= level)
    is_end = np.ones(len(scores), dtype=bool)
    is_end[1:-1] = (sides[1:-1] != sides[:-2]) | (sides[1:-1] != sides[2:])
    times, scores = times[is_end], scores[is_end]
    time_at, score_at = times.data, scores.data  # These index faster than arrays.
    count = position = 0
    for onset in np.flatnonzero(scores >= level).tolist():  # Nothing else opens it.
        if onset >= position:
            count, position = count + 1, onset
            while position < len(scores) and crossing.step(time_at[position], score_at[position]):
                position += 1
    return count
