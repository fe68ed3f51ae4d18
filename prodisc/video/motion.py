"""Cheap motion figures for a segment, and where in the picture the activity is.

Every camera is measured on the same small grid and in pictures per second, so the figures
depend on neither its size nor its frame rate.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from prodisc.features import PATCH_GRID, Box, Floats, MotionFigures, Pixels, VideoParams


@dataclass(frozen=True)
class Motion:
    figures: MotionFigures
    roi: NDArray[np.bool_] | None  # the patches where something last moved
    box: Box | None  # around them
    heat: Floats | None = None  # how much each of those patches has lately moved


class MotionMeter:
    """One per camera. The region of interest stays where motion stopped, as on a fall."""

    def __init__(self, params: VideoParams) -> None:
        self._params, steps = params, np.arange(params.grid)
        self._pixels = np.dstack(np.meshgrid(steps, steps)).astype(np.float32)
        self._flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        self._flow.setFinestScale(0)
        self._flow.setPatchStride(params.flow_stride)
        self._flow.setGradientDescentIterations(params.flow_iterations)
        self._heat = np.zeros((PATCH_GRID, PATCH_GRID), np.float32)

    def measure(self, greys: Sequence[Pixels], times: Sequence[float]) -> Motion:
        """From three square grey frames, oldest first. A frame may stand in twice."""
        changed = _changed(greys[1], greys[2], self._params)
        figures = MotionFigures()
        if changed.mean() >= self._params.min_area and times[2] > times[1]:
            figures = self._figures(greys, times, changed)
            warmth = cv2.resize(
                changed.astype(np.float32), self._heat.shape, interpolation=cv2.INTER_AREA
            )
            self._heat[:] = self._heat * self._params.heat_kept + warmth
        if not self._heat.any():
            return Motion(figures, None, None)
        roi = self._heat > self._params.roi_share * self._heat.max()
        x, y, width, height = (n / PATCH_GRID for n in cv2.boundingRect(roi.astype(np.uint8)))
        left, top, right, bottom = (round(edge, 3) for edge in (x, y, x + width, y + height))
        return Motion(figures, roi, (left, top, right, bottom), self._heat * roi)

    def _figures(
        self, greys: Sequence[Pixels], times: Sequence[float], changed: NDArray[np.bool_]
    ) -> MotionFigures:
        params, grid = self._params, self._params.grid
        backwards = self._backward_flow(greys[2], greys[1])
        velocity = backwards / (-grid * (times[2] - times[1]))
        sample = velocity[::4, ::4].reshape(-1, 2)
        pan = np.median(sample, axis=0)
        moving = changed & (np.hypot(*(velocity - pan).transpose(2, 0, 1)) > params.min_speed)
        if moving.mean() < params.min_area:
            return MotionFigures()
        velocity = velocity[moving]
        jolt = 0.0
        if times[1] > times[0]:
            before = self._backward_flow(greys[1], greys[0]) / (-grid * (times[1] - times[0]))
            followed = cv2.remap(before, self._pixels + backwards, None, cv2.INTER_LINEAR)
            jolt = float(np.median(np.hypot(*(velocity - followed[moving]).T)))
        return MotionFigures(
            area=float(moving.mean()),
            movers=_count_movers(moving, self._params),
            jolt=jolt,
            drop=float(np.percentile(velocity[:, 1] - pan[1], params.drop_percentile)),
            shake=float(np.median(np.hypot(*sample.T))),
        )

    def _backward_flow(self, later: Pixels, earlier: Pixels) -> Floats:
        flow: Floats = self._flow.calc(later, earlier, None)  # type: ignore[call-overload]
        return flow


def _changed(earlier: Pixels, later: Pixels, params: VideoParams) -> NDArray[np.bool_]:
    contrast = cv2.meanStdDev(later)[1].item()
    noise = float(np.clip(contrast * params.change_share, *params.change_bounds))
    return np.asarray(cv2.absdiff(earlier, later) > noise)


def _count_movers(moving: NDArray[np.bool_], params: VideoParams) -> int:
    kernel = np.ones((params.mover_gap,) * 2, np.uint8)
    joined = cv2.morphologyEx(moving.astype(np.uint8), cv2.MORPH_CLOSE, kernel)
    sizes = cv2.connectedComponentsWithStats(joined)[2][1:, cv2.CC_STAT_AREA]
    return int((sizes > params.min_mover_pixels).sum())
