"""Motion figures to motion cues: how unusual the last few seconds' motion is for this view."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from prodisc.detector.baseline import ViewBaseline
from prodisc.features import MotionFigures
from prodisc.params import Params


class MotionCues(NamedTuple):
    """Each is about 0 for everyday motion and 1 for a clear case. `Event` has a weight for each."""

    jolt: float  # things change speed or direction abruptly
    extent: float  # much of the picture moves
    surge: float  # more jolt than is usual in this view
    scatter: float  # a surge of several things at once
    drop: float  # something goes down fast


class MotionCueParams(Params):
    still: MotionCues  # when nothing moves
    kept: MotionCues  # the share left a segment later: a crash is over at once, a panic is not
    highest: MotionCues
    jolt_noise: PositiveFloat
    walking_jolt: PositiveFloat
    area_noise: PositiveFloat
    person_area: PositiveFloat
    falling_speed: PositiveFloat
    crowd_movers: PositiveFloat
    camera_moves: float  # more shake than this is the camera's own motion
    steady_spread: PositiveFloat
    pace_doubt_segments: PositiveFloat
    pace_step: float  # bounded, so that a panic does not become the baseline while it lasts
    scatter_segments: PositiveInt  # it must last: any swerve or jump in the video makes one
    clear_drop: float  # a drop this fast is a fall of its own
    # A pace that was first seen during a panic is learnt again: when, within this many segments,
    relearn_within: NonNegativeInt
    relearn_after: PositiveInt  # this many in a row
    relearn_gap: float  # are this far under it


class MotionCueTracker:
    def __init__(self, params: MotionCueParams, memory_segments: int) -> None:
        self._params, self._memory_segments = params, memory_segments
        self._cues = self._still = np.array(params.still)
        self._scatters = deque([0.0] * params.scatter_segments, params.scatter_segments)
        self.is_dropping = False
        self._calmer_for = 0

    def interrupt(self) -> None:
        """Only the drop outlasts a gap in the pictures: whoever fell may still be down."""
        self._cues = np.array(self._params.still._replace(drop=MotionCues(*self._cues).drop))

    def step(
        self, figures: MotionFigures, view: ViewBaseline, someone_is_down: bool, crowd: float | None
    ) -> MotionCues:
        """The drop is remembered for as long as whoever fell stays down."""
        kept = self._params.kept._replace(drop=1) if someone_is_down else self._params.kept
        faded = self._still + (self._cues - self._still) * kept
        now = self._cues_now(figures, view)
        if crowd is not None:  # Runners merge into one mover, and cars are several.
            now = now._replace(scatter=now.surge * crowd)
        self._scatters.append(now.scatter)
        self.is_dropping = now.drop >= self._params.clear_drop
        self._cues = np.clip(now._replace(scatter=min(self._scatters)), faded, self._params.highest)
        return MotionCues(*self._cues)

    def _cues_now(self, figures: MotionFigures, view: ViewBaseline) -> MotionCues:
        params = self._params
        if not figures.area:
            return params.still
        pace = math.log(figures.jolt + params.jolt_noise)
        cues = params.still._replace(
            jolt=pace - math.log(params.walking_jolt),
            extent=math.log((figures.area + params.area_noise) / params.person_area),
        )
        if figures.shake > params.camera_moves:
            return cues
        surge = self._surge(pace, view)
        scatter = surge * min(1, figures.movers / params.crowd_movers)
        return cues._replace(surge=surge, scatter=scatter, drop=figures.drop / params.falling_speed)

    def _surge(self, pace: float, view: ViewBaseline) -> float:
        """The rise over the baseline's pace, which counts for less where the pace often varies."""
        params, rise = self._params, pace - view.pace
        trust = view.seen_moving / (view.seen_moving + params.pace_doubt_segments)
        surge = rise * trust / max(1, view.pace_spread / params.steady_spread)
        view.seen_moving = min(view.seen_moving + 1, self._memory_segments)
        self._calmer_for = self._calmer_for + 1 if rise < -params.relearn_gap else 0
        if self._calmer_for >= params.relearn_after and view.seen_moving <= params.relearn_within:
            view.seen_moving, self._calmer_for = 1, 0
        if view.seen_moving == 1:
            view.pace, view.pace_spread = pace, 0
        else:
            step = min(rise, params.pace_step + view.pace_spread)
            view.pace += step / view.seen_moving
            view.pace_spread += (abs(step) - view.pace_spread) / view.seen_moving
        return surge
