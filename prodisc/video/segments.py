"""Cuts a camera's frames into segments by time."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from prodisc.detector.baseline import look_of
from prodisc.features import PICTURE_SIZE, SEGMENT_SECONDS, Floats, Pixels
from prodisc.settings import Polygon
from prodisc.video.motion import GRID, Motion, MotionMeter

# Motion is measured over two of these gaps at every frame rate.
MOTION_GAP_SECONDS = 0.2
# A slow camera's picture stands until its next one, but an outage is not filled in.
MAX_HELD_SEGMENTS = 20
_MASK_GREY = 114
_TIME_ROUNDING = 1e-4

TimedFrame = tuple[float, av.VideoFrame]


@dataclass(frozen=True)
class Segment:
    start: float
    end: float
    picture: Pixels  # (224, 224, 3) RGB: the whole of the last frame, squashed
    motion: Motion
    look: Floats


class Segmenter:
    """One per camera or file. Push frames in time order; a gap in time is an outage."""

    def __init__(self, ignore: Sequence[Polygon] = ()) -> None:
        self._pictures = _Scaler(PICTURE_SIZE, "rgb24", "BICUBIC", ignore)
        self._greys = _Scaler(GRID, "gray", "AREA", ignore)
        self._meter = MotionMeter()
        self._recent: deque[TimedFrame] = deque()
        self._index = 0

    def push(self, time: float, frame: av.VideoFrame) -> list[Segment]:
        """The segments that this frame completes. `time` is in seconds from the first frame."""
        index = int((time + _TIME_ROUNDING) / SEGMENT_SECONDS)
        done = []
        if self._recent and index > self._index:
            done.append(self._cut())
            skipped = range(self._index + 1, index)
            if len(skipped) <= MAX_HELD_SEGMENTS:
                done += [_moved_to(done[0], empty) for empty in skipped]
        self._index = index
        self._recent.append((time, frame))
        while len(self._recent) > 3 and time - self._recent[1][0] >= 2 * MOTION_GAP_SECONDS:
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
        greys = [self._greys.scale(frame) for _, frame in three]
        motion = self._meter.measure(greys, [time for time, _ in three])
        picture = self._pictures.scale(last[1])
        start = self._index * SEGMENT_SECONDS
        return Segment(start, start + SEGMENT_SECONDS, picture, motion, look_of(picture))

    def _one_gap_before(self, later: TimedFrame) -> TimedFrame:
        wanted = later[0] - MOTION_GAP_SECONDS + _TIME_ROUNDING  # Ties go one way, live or not.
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
        # Scaling smears what is under the mask a little past its edge.
        self._ignored = under_masks(ignore, size, margin=1).nonzero()

    def scale(self, frame: av.VideoFrame) -> Pixels:
        quarter_turns = round(frame.rotation / 90)
        upright = np.rot90(self._reformat(frame).to_ndarray(), quarter_turns)
        picture: Pixels = upright.astype(np.uint8, order="C")
        picture[self._ignored] = _MASK_GREY
        return picture


def under_masks(ignore: Sequence[Polygon], size: int, margin: int) -> NDArray[np.bool_]:
    """The cells of a square grid that lie in a polygon, or within `margin` cells of one."""
    mask = np.zeros((size, size), np.uint8)
    for polygon in ignore:
        cv2.fillPoly(mask, [np.rint(np.array(polygon) * size).astype(np.int32)], 1)
    return cv2.dilate(mask, np.ones((2 * margin + 1,) * 2, np.uint8)).astype(bool)


def _moved_to(segment: Segment, index: int) -> Segment:
    return replace(segment, start=index * SEGMENT_SECONDS, end=(index + 1) * SEGMENT_SECONDS)
