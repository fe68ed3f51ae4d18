"""Follows the things that differ from a camera's empty scene, whether they move or stand still."""

from collections.abc import Hashable
from dataclasses import dataclass, field

import cv2
import numpy as np
from cv2.typing import MatLike
from numpy.typing import NDArray
from pydantic import PositiveFloat, PositiveInt

from prodisc.features import PICTURE_SIZE, Floats, Pixels
from prodisc.params import Params
from prodisc.settings import Fraction

Mask = NDArray[np.bool_]
_SHAKE, _COMPARED_SIDE = 2, 40  # pixels
_NEIGHBOURS = np.ones((3, 3), np.uint8)


class TrackerParams(Params):
    """Lengths and areas are in pixels of a segment's picture."""

    change_share: Fraction  # a pixel differs when it is off by this share of the contrast,
    change_bounds: tuple[float, float]  # within these bounds
    black: PositiveFloat  # added before brightnesses are divided, so that noise counts little
    background_rate: Fraction
    gap: PositiveInt  # pixels this close belong to one thing
    min_area: PositiveInt
    max_tracks: PositiveInt
    moving_share: Fraction  # of a thing's pixels, which change between segments if it moves
    reach: Fraction  # of its size, that a thing may have left its last box by
    growth: PositiveFloat  # a box that differs in area by more than this factor is another thing
    arrival_segments: PositiveInt  # what moved for fewer and then stopped was a change of light
    likeness: float  # a place that correlates this well with its empty self holds nothing new
    ghost_outline: PositiveFloat  # a still outline this much fainter than it was is of what left
    scenery_segments: PositiveInt  # what covers a pixel for this long has become background
    resting_segments: PositiveInt  # while nothing moves, the tracks are checked this seldom


@dataclass(frozen=True)
class Look:
    """What one crop of a thing showed."""

    time: float
    embedding: Floats
    colours: dict[str, float]
    leads: dict[str, float] = field(default_factory=dict)  # by phrase, once they are worked out


@dataclass(eq=False)
class Track:
    box: NDArray[np.int32]  # left, top, right, bottom
    mask: Mask  # within the box
    area: int
    is_moving: bool = False
    is_new_thing: bool = False  # and not just the scenery, shaken or in another light
    moved_for: int = 0  # segments
    looks: list[Look] = field(default_factory=list)  # the latest
    looked_at: int = 0  # times
    dismissed: frozenset[Hashable] = frozenset()  # the alerts that it raised falsely

    @property
    def window(self) -> tuple[slice, slice]:
        return np.s_[self.box[1] : self.box[3], self.box[0] : self.box[2]]


class Tracker:
    """One per camera. Its first picture is taken to be the empty scene, until that proves wrong."""

    def __init__(self, params: TrackerParams, first: Pixels) -> None:
        self._params = params
        self._previous = cv2.blur(first, (3, 3))
        self._background = self._previous.astype(np.float32)
        self._rested = 0
        self._covered_for = np.zeros((PICTURE_SIZE, PICTURE_SIZE), np.int32)
        self.tracks: list[Track] = []

    def step(self, picture: Pixels) -> None:
        params, smooth = self._params, cv2.blur(picture, (3, 3))
        contrast = float(smooth[::8, ::8].std())
        noise = float(np.clip(params.change_share * contrast, *params.change_bounds))
        moved = _differs(smooth, self._previous, noise)
        self._rested += 1
        is_still = np.count_nonzero(moved) < params.moving_share * params.min_area
        is_resting = is_still and not any(track.is_moving for track in self.tracks)
        if not is_resting or self._rested >= params.resting_segments:
            self._follow(smooth.astype(np.float32), moved, noise)
            self._previous, self._rested = smooth, 0

    def _follow(self, now: Floats, moved: Mask, noise: float) -> None:
        params, expected = self._params, self._in_light_of(now, self._background)
        differs = _differs(now, expected, noise)
        self._covered_for += self._rested
        self._covered_for *= differs
        differs &= self._covered_for < params.scenery_segments
        joined = cv2.morphologyEx(
            differs.view(np.uint8), cv2.MORPH_CLOSE, np.ones((params.gap,) * 2, np.uint8)
        )
        _, labels, stats, _ = cv2.connectedComponentsWithStats(joined, ltype=cv2.CV_16U)
        areas = stats[1:, cv2.CC_STAT_AREA]
        largest = 1 + np.argsort(-areas, kind="stable")[: (areas >= params.min_area).sum()]
        self._background = cv2.addWeighted(
            expected, 1 - params.background_rate, now, params.background_rate, 0
        ).astype(np.float32, copy=False)
        tracks, kept = [], largest[: params.max_tracks].tolist()
        boxes = np.hstack([stats[kept, :2], stats[kept, :2] + stats[kept, 2:4]])
        for label, box, before in zip(kept, boxes, self._predecessors(boxes), strict=True):
            left, top, right, bottom = box.tolist()
            mask = labels[top:bottom, left:right] == label
            track = Track(box, mask, int(areas[label - 1]))
            moving = np.count_nonzero(moved[track.window] & mask)
            track.is_moving = bool(moving / track.area > params.moving_share)
            track.moved_for = track.is_moving + (before.moved_for if before else 0)
            has_arrived = track.moved_for >= params.arrival_segments
            is_there = track.is_moving or (has_arrived and not self._is_ghost(track, now, expected))
            source = expected if is_there else now
            cv2.copyTo(source[track.window], mask.view(np.uint8), self._background[track.window])
            if is_there:
                track.is_new_thing = _likeness(track, now, expected) < params.likeness
                tracks.append(track)
            if before and track.is_new_thing:
                track.looks, track.looked_at = before.looks, before.looked_at
                track.dismissed = before.dismissed
        self.tracks = tracks

    def _in_light_of(self, picture: Floats, background: Floats) -> Floats:
        """Cameras change their exposure as something bright or dark comes into view."""
        black = self._params.black
        ratios = (picture[::12, ::12] + black) / (background[::12, ::12] + black)
        gains = np.sort(ratios.reshape(-1, 3), axis=0)[ratios.size // 6]  # np.median is slower
        matrix = np.column_stack([np.diag(gains), black * (gains - 1)])
        return np.asarray(cv2.transform(background, matrix), np.float32)

    def _predecessors(self, boxes: NDArray[np.int32]) -> list[Track | None]:
        """For each, the track whose box overlaps the most, once both have grown by their reach."""
        if not self.tracks:
            return [None] * len(boxes)
        both = np.array([*boxes, *(each.box for each in self.tracks)], float)
        reach = self._params.reach * (both[:, 2:] - both[:, :2]).max(axis=1, keepdims=True)
        low, high = both[:, :2] - reach, both[:, 2:] + reach
        new, old = np.s_[: len(boxes), None], np.s_[len(boxes) :]
        sides = np.minimum(high[new], high[old]) - np.maximum(low[new], low[old])
        shared, areas = sides.clip(0).prod(axis=2), (high - low).prod(axis=1)
        overlaps = shared / (areas[new] + areas[old] - shared)
        growth = np.maximum(areas[new] / areas[old], areas[old] / areas[new])
        overlaps[growth > self._params.growth] = 0
        return [self.tracks[row.argmax()] if row.any() else None for row in overlaps]

    def _is_ghost(self, track: Track, picture: Floats, background: Floats) -> bool:
        """Whether this is the gap left by something that was taken for background."""
        mask = track.mask.view(np.uint8)
        outline = track.mask & (cv2.erode(mask, _NEIGHBOURS, borderValue=(0,)) == 0)
        now, before = (
            cv2.morphologyEx(each[track.window], cv2.MORPH_GRADIENT, _NEIGHBOURS)[outline].mean()
            for each in (picture, background)
        )
        return bool(now < self._params.ghost_outline * before)


def _likeness(track: Track, picture: Floats, background: Floats) -> float:
    """How a thing's box correlates with the same place when empty, give or take a shake."""
    step = 1 + max(track.mask.shape) // _COMPARED_SIDE
    low = track.box[:2] - np.minimum(_SHAKE * step, track.box[:2] // step * step)
    high = track.box[2:] + _SHAKE * step
    parts = background[low[1] : high[1], low[0] : high[0]], picture[track.window]
    empty, now = (cv2.cvtColor(each[::step, ::step], cv2.COLOR_RGB2GRAY) for each in parts)
    return float(cv2.matchTemplate(empty, now, cv2.TM_CCOEFF_NORMED).max())


def _differs(picture: MatLike, other: MatLike, noise: float) -> Mask:
    return np.asarray(cv2.inRange(cv2.absdiff(picture, other), (0, 0, 0), (noise,) * 3) == 0)
