"""The level for a wanted number of false alerts per day, from the scores of normal footage."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from prodisc.detector.hysteresis import sigmoid
from prodisc.errors import InputError
from prodisc.evaluation.scored import Scored
from prodisc.training.wording import SECONDS_PER_DAY, duration

# The footage must last at least this share of the wanted time between false alerts,
MIN_SHARE_OF_GAP = 0.25
# and this long, for its highest scores to be separate happenings.
MIN_SECONDS = 600
# Up to this many alerts are too few to count by, so the fall of the highest peaks is fitted.
TAIL_PEAKS = 10
# Or a level so low that one alert never closes would pass for a quiet one.
_SECONDS_PER_REPEAT = 120
_LEAST_REACH = 0.5  # logits that the fit may go past the highest peak
_LENGTH_SLACK = 0.99  # A "6 hour" recording is often a few frames short.
_LOGIT_BOUNDS = (-9.0, 9.0)
_LOGIT_STEP = 0.01
_LEVEL_DIGITS = 4


@dataclass(frozen=True)
class Choice:
    level: float
    seconds: float  # of footage
    alerts: int  # that the footage raises at this level
    fitted: bool  # too few alerts are wanted in that time to count them


def check_enough(seconds: float, per_day: float) -> None:
    needed = max(MIN_SECONDS, MIN_SHARE_OF_GAP * SECONDS_PER_DAY / per_day)
    if seconds >= needed * _LENGTH_SLACK:
        return
    advice = f"Record at least {duration(needed)}"
    if seconds >= MIN_SECONDS:
        supported = math.ceil(10 * MIN_SHARE_OF_GAP * SECONDS_PER_DAY / seconds) / 10
        advice += f", or ask for {supported:g} or more per day"
    raise InputError(
        f"{duration(seconds)} of footage cannot show the level for {per_day:g} false alerts "
        f"per day. {advice}"
    )


def choose_for_rate(results: Sequence[Scored], per_day: float) -> Choice:
    seconds = float(sum(np.diff(result.spans).sum() for result in results))
    check_enough(seconds, per_day)
    allowed = per_day * seconds / SECONDS_PER_DAY
    value = _lowest_logit(results, math.floor(allowed))
    if fitted := allowed < TAIL_PEAKS:
        *peaks, base = (_lowest_logit(results, count) for count in range(TAIL_PEAKS + 1))
        # In an exponential tail, each further mean excess cuts the rate by a factor of e.
        tail = base + (np.mean(peaks) - base) * math.log(TAIL_PEAKS / allowed)
        # A few like peaks over a calm floor are no such tail, and would give a blind level.
        value = max(value, min(tail, peaks[0] + max(_LEAST_REACH, -math.log(allowed))))
    if value >= _LOGIT_BOUNDS[1]:
        raise InputError(
            "this footage scores so high that no level gives so few alerts. Check that it is all "
            "normal; then mask the cause, describe it with --normal, or train on it"
        )
    level = math.ceil(sigmoid(value) * 10**_LEVEL_DIGITS) / 10**_LEVEL_DIGITS
    alerts = sum(len(result.at_level(level).alert_starts) for result in results)
    return Choice(level, seconds, alerts, fitted)


def _lowest_logit(results: Sequence[Scored], alerts: int) -> float:
    """The lowest logit at which the footage raises at most this many alerts."""
    low, high = _LOGIT_BOUNDS
    while high - low > _LOGIT_STEP:
        middle = (low + high) / 2
        if sum(_nuisance(result.at_level(sigmoid(middle))) for result in results) > alerts:
            low = middle
        else:
            high = middle
    return high


def _nuisance(result: Scored) -> int:
    open_seconds = np.diff(result.spans)[np.array(result.alerts)].sum()
    return max(len(result.alert_starts), int(open_seconds // _SECONDS_PER_REPEAT))
