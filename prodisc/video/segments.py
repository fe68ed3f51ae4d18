"""Cuts a camera's frames into segments by time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from prodisc.features import (
    CAMERA_FEATURES,
    LOOK_GRID,
    PICTURE_SIZE,
    SEGMENT_SECONDS,
    Floats,
    MotionFigures,
    Patches,
    Pixels,
)
from prodisc.settings import Polygon
from prodisc.video.crops import PanoramaWindow, second_look_pictures
from prodisc.video.motion import Motion, MotionMeter
from prodisc.video.privacy import blacked_out
from prodisc.video.reading import quarter_turns

# A model records these, and one that was trained with others is refused.
_PARAMS = CAMERA_FEATURES.video
_TIME_ROUNDING = 1e-4
_GAP_FRAMES = 3

TimedFrame = tuple[float, av.VideoFrame]


@dataclass(frozen=True)
class Segment:
    start: float
    end: float
    picture: Pixels  # (224, 224, 3) RGB: the whole of the last frame, squashed
    motion: Motion
    look: Floats
    full_picture: Callable[[], Pixels]  # the last frame at its own size, which it keeps alive
    window: tuple[Pixels, Patches | None] | None = None  # of a panorama: what CLIP sees instead

    def second_look(self) -> Pixels:
        return second_look_pictures(self.full_picture(), self.motion.heat)


class Segmenter:
    """One per camera or file. Push frames in time order; a gap in time is an outage."""

    def __init__(self, ignore: Sequence[Polygon] = (), privacy: Sequence[Polygon] = ()) -> None:
        self._pictures = _Scaler(PICTURE_SIZE, "rgb24", "BICUBIC", ignore)
        self._greys = _Scaler(_PARAMS.grid, "gray", "AREA", ignore)
        self._ignore, self._privacy = ignore, privacy
        self._panorama = PanoramaWindow()
        self._meter = MotionMeter(_PARAMS)
        self._recent: deque[TimedFrame] = deque()
        self._index = 0

    def push(self, time: float, frame: av.VideoFrame) -> list[Segment]:
        """The segments that this frame completes. `time` is in seconds from the first frame."""
        index = int((time + _TIME_ROUNDING) / SEGMENT_SECONDS)
        done = []
        if self._recent and index > self._index:
            done.append(self._cut())
            skipped = range(self._index + 1, index)
            if len(skipped) <= _PARAMS.max_held_segments:
                done += [_moved_to(done[0], empty) for empty in skipped]
        self._index = index
        if self._is_after_gap(time):
            self._recent.clear()
        self._recent.append((time, frame))
        while len(self._recent) > 3 and time - self._recent[1][0] >= 2 * _PARAMS.motion_gap_seconds:
            self._recent.popleft()
        return done

    def cut_all(self, frames: Iterable[TimedFrame]) -> Iterator[Segment]:
        """The segments of a whole recording, with the unfinished last one."""
        for time, frame in frames:
            yield from self.push(time, frame)
        if self._recent:
            yield self._cut()

    def _cut(self) -> Segment:
        last = self._recent[-1]
        middle = self._one_gap_before(last)
        three = (self._one_gap_before(middle), middle, last)
        frames = [blacked_out(frame, self._privacy) for _, frame in three]
        greys = [self._greys.scale(frame) for frame in frames]
        motion = self._meter.measure(greys, [time for time, _ in three])
        picture = self._pictures.scale(frames[-1])
        start = self._index * SEGMENT_SECONDS
        full = partial(_full_picture, frames[-1], self._ignore)
        size = (last[1].width, last[1].height)[:: -1 if quarter_turns(last[1]) % 2 else 1]
        window = (
            self._panorama.cut(full(), motion.heat) if self._panorama.is_needed(*size) else None
        )
        end = start + SEGMENT_SECONDS
        return Segment(start, end, picture, motion, _look(picture), full, window)

    def _is_after_gap(self, time: float) -> bool:
        """Things jump across lost frames, and that is not motion. A slow camera loses none."""
        if len(self._recent) < 2:
            return False
        (before, _), (last, _) = self._recent[-2], self._recent[-1]
        return time - last > max(SEGMENT_SECONDS, _GAP_FRAMES * (last - before))

    def _one_gap_before(self, later: TimedFrame) -> TimedFrame:
        wanted = later[0] - _PARAMS.motion_gap_seconds + _TIME_ROUNDING  # Ties always go one way.
        earlier = (each for each in self._recent if each[0] < later[0])
        return min(earlier, key=lambda each: abs(each[0] - wanted), default=later)


class _Scaler:
    """Squashes frames to an upright square, with the ignored parts painted out."""

    def __init__(self, size: int, pixels: str, method: str, ignore: Sequence[Polygon]) -> None:
        self._reformat = partial(
            VideoReformatter().reformat,
            width=size,
            height=size,
            format=pixels,
            interpolation=method,
            threads=1,
        )
        self._ignored = under_masks(ignore, size, _PARAMS.mask_margin).nonzero()

    def scale(self, frame: av.VideoFrame) -> Pixels:
        upright = np.rot90(self._reformat(frame).to_ndarray(), quarter_turns(frame))
        picture: Pixels = upright.astype(np.uint8, order="C")
        picture[self._ignored] = _PARAMS.mask_grey
        return picture


def under_masks(ignore: Sequence[Polygon], size: int, margin: int) -> NDArray[np.bool_]:
    """The cells of a square grid that lie in a polygon, or within `margin` cells of one."""
    mask = np.zeros((size, size), np.uint8)
    for polygon in ignore:
        cv2.fillPoly(mask, [np.rint(np.array(polygon) * size).astype(np.int32)], 1)
    return cv2.dilate(mask, np.ones((2 * margin + 1,) * 2, np.uint8)).astype(bool)


def _full_picture(frame: av.VideoFrame, ignore: Sequence[Polygon]) -> Pixels:
    # The frame's own reformatter may be in use on another thread.
    pixels = VideoReformatter().reformat(frame, format="rgb24", threads=1).to_ndarray()
    picture = np.rot90(pixels, quarter_turns(frame)).astype(np.uint8, order="C")
    for polygon in ignore:
        corners = np.rint(np.array(polygon) * picture.shape[1::-1]).astype(np.int32)
        cv2.fillPoly(picture, [corners], (_PARAMS.mask_grey,) * 3)
    return picture


def _look(picture: Pixels) -> Floats:
    """Log brightness on a coarse grid, then how far the picture is from grey."""
    cells = cv2.resize(picture[::4, ::4], (LOOK_GRID,) * 2, interpolation=cv2.INTER_AREA)
    colour = np.ptp(cells, axis=2).mean() / _PARAMS.look_colour_scale
    brightness = np.log(cells.mean(axis=2) + _PARAMS.look_black)
    return np.append(brightness, np.log1p(colour)).astype(np.float32)


def _moved_to(segment: Segment, index: int) -> Segment:
    """A picture that is held stands still."""
    start, still = index * SEGMENT_SECONDS, replace(segment.motion, figures=MotionFigures())
    return replace(segment, start=start, end=start + SEGMENT_SECONDS, motion=still)
