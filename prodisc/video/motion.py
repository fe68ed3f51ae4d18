"""Cheap motion figures for a segment, and where in the picture the activity is.

Every camera is measured on the same small grid and in pictures per second, so the figures
depend on neither its size nor its frame rate.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from prodisc.features import PATCH_GRID, Box, Floats, MotionFigures, Pixels

GRID = 112
# Less than this share of the picture is noise, or a burnt-in clock.
MIN_AREA = 0.002
# Finer settings take half as long again, and catch no more.
_FLOW_STRIDE, _FLOW_ITERATIONS = 5, 8
_MIN_SPEED = 0.015
_MIN_MOVER_PIXELS = 10
_DROP_PERCENTILE = 85
# A pixel has changed when it differs by this share of the picture's contrast, within bounds.
_CHANGE_SHARE, _CHANGE_BOUNDS = 0.2, (4, 10)
_HEAT_KEPT = 0.6
_FOCUS_SHARE = 0.15
_PIXELS = np.dstack(np.meshgrid(np.arange(GRID), np.arange(GRID))).astype(np.float32)
_JOINING = np.ones((5, 5), np.uint8)


@dataclass(frozen=True)
class Motion:
    figures: MotionFigures
    focus: NDArray[np.bool_] | None  # the patches where something last moved
    box: Box | None  # around them


class MotionMeter:
    """One per camera. The focus stays where motion stopped, so it rests on someone who fell."""

    def __init__(self) -> None:
        self._flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        self._flow.setFinestScale(0)
        self._flow.setPatchStride(_FLOW_STRIDE)
        self._flow.setGradientDescentIterations(_FLOW_ITERATIONS)
        self._heat = np.zeros((PATCH_GRID, PATCH_GRID), np.float32)

    def measure(self, greys: Sequence[Pixels], times: Sequence[float]) -> Motion:
        """From three GRID x GRID grey frames, oldest first. A frame may stand in twice."""
        changed = _changed(greys[1], greys[2])
        figures = MotionFigures()
        if changed.mean() >= MIN_AREA and times[2] > times[1]:
            figures = self._figures(greys, times, changed)
            warmth = cv2.resize(
                changed.astype(np.float32), self._heat.shape, interpolation=cv2.INTER_AREA
            )
            self._heat[:] = self._heat * _HEAT_KEPT + warmth
        if not self._heat.any():
            return Motion(figures, None, None)
        focus = self._heat > _FOCUS_SHARE * self._heat.max()
        x, y, width, height = (n / PATCH_GRID for n in cv2.boundingRect(focus.astype(np.uint8)))
        left, top, right, bottom = (round(edge, 3) for edge in (x, y, x + width, y + height))
        return Motion(figures, focus, (left, top, right, bottom))

    def _figures(
        self, greys: Sequence[Pixels], times: Sequence[float], changed: NDArray[np.bool_]
    ) -> MotionFigures:
        backwards = self._backward_flow(greys[2], greys[1])
        velocity = backwards / (-GRID * (times[2] - times[1]))
        sample = velocity[::4, ::4].reshape(-1, 2)
        pan = np.median(sample, axis=0)
        moving = changed & (np.hypot(*(velocity - pan).transpose(2, 0, 1)) > _MIN_SPEED)
        if moving.mean() < MIN_AREA:
            return MotionFigures()
        velocity = velocity[moving]
        jolt = 0.0
        if times[1] > times[0]:
            before = self._backward_flow(greys[1], greys[0]) / (-GRID * (times[1] - times[0]))
            followed = cv2.remap(before, _PIXELS + backwards, None, cv2.INTER_LINEAR)
            jolt = float(np.median(np.hypot(*(velocity - followed[moving]).T)))
        return MotionFigures(
            area=float(moving.mean()),
            movers=_count_movers(moving),
            jolt=jolt,
            drop=float(np.percentile(velocity[:, 1] - pan[1], _DROP_PERCENTILE)),
            shake=float(np.median(np.hypot(*sample.T))),
        )

    def _backward_flow(self, later: Pixels, earlier: Pixels) -> Floats:
        flow: Floats = self._flow.calc(later, earlier, None)  # type: ignore[call-overload]
        return flow


def _changed(earlier: Pixels, later: Pixels) -> NDArray[np.bool_]:
    contrast = cv2.meanStdDev(later)[1].item()
    noise = float(np.clip(contrast * _CHANGE_SHARE, *_CHANGE_BOUNDS))
    return np.asarray(cv2.absdiff(earlier, later) > noise)


def _count_movers(moving: NDArray[np.bool_]) -> int:
    joined = cv2.morphologyEx(moving.astype(np.uint8), cv2.MORPH_CLOSE, _JOINING)
    sizes = cv2.connectedComponentsWithStats(joined)[2][1:, cv2.CC_STAT_AREA]
    return int((sizes > _MIN_MOVER_PIXELS).sum())
