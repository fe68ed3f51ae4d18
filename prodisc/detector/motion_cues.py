"""Motion figures to motion cues: how unusual the last few seconds' motion is for this view."""

import math
from typing import NamedTuple

import numpy as np

from prodisc.detector.baseline import MEMORY_SEGMENTS, View
from prodisc.features import MotionFigures


class MotionCues(NamedTuple):
    """Each is about 0 for everyday motion and 1 for a clear case. `Kind` has a weight for each."""

    jolt: float = -1  # things change speed or direction abruptly
    extent: float = -2  # much of the picture moves
    surge: float = 0  # more jolt than is usual in this view
    scatter: float = 0  # a surge of several things at once
    drop: float = 0  # something goes down fast


# The share of a cue that is left a segment later: a crash is over at once, a panic is not.
_KEPT = MotionCues(jolt=0.6, extent=0, surge=0.5, scatter=0.92, drop=0.85)
_STILL = np.array(MotionCues())
_HIGHEST = MotionCues(jolt=1.5, extent=1, surge=1.5, scatter=1.2, drop=2)

_JOLT_NOISE, _WALKING_JOLT = 0.02, 0.06
_AREA_NOISE, _PERSON_AREA = 0.003, 0.03
_FALLING_SPEED = 0.2
_CROWD_MOVERS = 3
_CAMERA_MOVES = 0.06
_STEADY_SPREAD = 0.2
_PACE_DOUBT_SEGMENTS = 2
_PACE_STEP = 0.5


class MotionCueTracker:
    def __init__(self) -> None:
        self._cues = _STILL
        self._last_scatter = 0.0

    def interrupt(self) -> None:
        """Only the drop outlasts a gap in the pictures: whoever fell may still be down."""
        self._cues = np.array(MotionCues(drop=MotionCues(*self._cues).drop))

    def step(self, figures: MotionFigures, view: View, someone_is_down: bool) -> MotionCues:
        """The drop is remembered for as long as whoever fell stays down."""
        kept = _KEPT._replace(drop=1) if someone_is_down else _KEPT
        faded = _STILL + (self._cues - _STILL) * kept
        now = _cues_now(figures, view)
        # A scatter must last two segments: any swerve or jump in the video makes one.
        scatter, self._last_scatter = min(now.scatter, self._last_scatter), now.scatter
        self._cues = np.clip(now._replace(scatter=scatter), faded, _HIGHEST)
        return MotionCues(*self._cues)


def _cues_now(figures: MotionFigures, view: View) -> MotionCues:
    if not figures.area:
        return MotionCues()
    pace = math.log(figures.jolt + _JOLT_NOISE)
    cues = MotionCues(
        jolt=pace - math.log(_WALKING_JOLT),
        extent=math.log((figures.area + _AREA_NOISE) / _PERSON_AREA),
    )
    if figures.shake > _CAMERA_MOVES:
        return cues
    surge = _surge(pace, view)
    return cues._replace(
        surge=surge,
        scatter=surge * min(1, figures.movers / _CROWD_MOVERS),
        drop=figures.drop / _FALLING_SPEED,
    )


def _surge(pace: float, view: View) -> float:
    """The rise over the view's usual pace, which counts for less where the pace often varies."""
    rise = pace - view.pace
    trust = view.seen_moving / (view.seen_moving + _PACE_DOUBT_SEGMENTS)
    surge = rise * trust / max(1, view.pace_spread / _STEADY_SPREAD)
    view.seen_moving = min(view.seen_moving + 1, MEMORY_SEGMENTS)
    if view.seen_moving == 1:
        view.pace = pace
    else:
        # Steps are bounded, so that a panic does not become the usual pace while it lasts.
        step = min(rise, _PACE_STEP + view.pace_spread)
        view.pace += step / view.seen_moving
        view.pace_spread += (abs(step) - view.pace_spread) / view.seen_moving
    return surge
