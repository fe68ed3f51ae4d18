"""Chooses a threshold: the lowest that keeps false alerts within a budget.

The budget is a number per day, or a share of the normal videos' peaks.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch

from prodisc.detector.hysteresis import sigmoid
from prodisc.errors import InputError
from prodisc.evaluation.scored import ScoredVideo
from prodisc.terminal import SECONDS_PER_DAY, duration

# The footage must last at least this share of the wanted time between false alerts,
MIN_SHARE_OF_GAP = 0.25
# and this long, for its highest scores to be separate happenings.
MIN_SECONDS = 600
# Up to this many alerts are too few to count by, so the fall of the highest peaks is fitted.
TAIL_PEAKS = 10
# Or a threshold so low that one alert never closes would pass for a quiet one.
_SECONDS_PER_REPEAT = 120
_LEAST_REACH = 0.5  # logits that the fit may go past the highest peak
_LENGTH_SLACK = 0.99  # A "6 hour" recording is often a few frames short.
_LOGITS = np.linspace(-9, 9, 2049)[1:].tolist()
_THRESHOLD_DIGITS = 4
PASSED_SHARE = 0.95
_SCORE_DIGITS = 6  # as many as prodisc-score writes


@dataclass(frozen=True)
class Choice:
    threshold: float
    seconds: float  # of footage
    alerts: int  # that the footage raises at this threshold
    fitted: bool  # too few alerts are wanted in that time to count them


def _lowest(candidates: Sequence[float], within_budget: Callable[[float], bool]) -> float:
    """The lowest of these ascending candidates that is within the budget, or else the highest."""
    return candidates[bisect_left(candidates, True, hi=len(candidates) - 1, key=within_budget)]


def passed_peak(normal: Sequence[float]) -> float:
    """The highest of these videos' peaks that a threshold must stay over."""
    return sorted(normal)[min(len(normal), math.ceil((len(normal) + 1) * PASSED_SHARE)) - 1]


def suggest_threshold(results: Sequence[ScoredVideo]) -> float:
    """One that 95% of new normal videos should pass, or all of them while they are few.

    It lies halfway, in logits, from the highest score that must pass to the next abnormal video's.
    """
    passed = passed_peak([result.scores.max() for result in results if not result.video.abnormal])
    abnormal = [result.scores.max() for result in results if result.video.abnormal]
    next_up = min((peak for peak in abnormal if peak > passed), default=(1 + passed) / 2)
    bounds = torch.tensor([passed, next_up], dtype=torch.float64)
    return round(float(bounds.logit(10**-_SCORE_DIGITS).mean().sigmoid()), _SCORE_DIGITS)


def check_enough(seconds: float, per_day: float) -> None:
    needed = max(MIN_SECONDS, MIN_SHARE_OF_GAP * SECONDS_PER_DAY / per_day)
    if seconds >= needed * _LENGTH_SLACK:
        return
    advice = f"Record at least {duration(needed)}"
    if seconds >= MIN_SECONDS:
        supported = math.ceil(10 * MIN_SHARE_OF_GAP * SECONDS_PER_DAY / seconds) / 10
        advice += f", or ask for {supported:g} or more per day"
    raise InputError(
        f"{duration(seconds)} of footage cannot show the threshold for {per_day:g} false alerts "
        f"per day. {advice}"
    )


def choose_for_rate(results: Sequence[ScoredVideo], per_day: float) -> Choice:
    seconds = float(sum(np.diff(result.spans).sum() for result in results))
    check_enough(seconds, per_day)
    allowed = per_day * seconds / SECONDS_PER_DAY

    @cache
    def raised(logit: float) -> int:
        return sum(_nuisance(result.at_threshold(sigmoid(logit))) for result in results)

    def lowest_logit(alerts: int) -> float:
        return _lowest(_LOGITS, lambda logit: raised(logit) <= alerts)

    value = lowest_logit(math.floor(allowed))
    if fitted := allowed < TAIL_PEAKS:
        *peaks, base = map(lowest_logit, range(TAIL_PEAKS + 1))
        # In an exponential tail, each further mean excess cuts the rate by a factor of e.
        tail = base + (np.mean(peaks) - base) * math.log(TAIL_PEAKS / allowed)
        # A few like peaks over a calm floor are no such tail, and would give too high a threshold.
        value = max(value, min(tail, peaks[0] + max(_LEAST_REACH, -math.log(allowed))))
    if value >= _LOGITS[-1]:
        raise InputError(
            "this footage scores so high that no threshold gives so few alerts. Check that it is "
            "all normal; then mask the cause, describe it with --normal, or train on it"
        )
    threshold = math.ceil(sigmoid(value) * 10**_THRESHOLD_DIGITS) / 10**_THRESHOLD_DIGITS
    alerts = sum(len(result.at_threshold(threshold).alert_starts) for result in results)
    return Choice(threshold, seconds, alerts, fitted)


def _nuisance(result: ScoredVideo) -> int:
    open_seconds = np.diff(result.spans)[np.array(result.alerts)].sum()
    return max(len(result.alert_starts), int(open_seconds // _SECONDS_PER_REPEAT))
