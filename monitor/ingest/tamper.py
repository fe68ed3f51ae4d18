"""Notices a camera whose pictures arrive but show nothing: frozen, black or painted over."""

import math
import zlib
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import av
import cv2
import numpy as np
from numpy.typing import NDArray

from monitor.health import Status
from prodisc.settings import Polygon
from prodisc.video.segments import Segment, under_masks

# However still the scene, a live sensor's noise makes each keyframe differ from the last.
FROZEN_SECONDS = 20.0
_REPEATS_TO_FREEZE = 3
# Rate control varies even a frozen picture, but among a few versions that keep coming back.
_FRESH_TO_THAW = 10
_VERSIONS_KEPT = 32
_KEYFRAME_SPACING = 0.9  # seconds; in MJPEG every frame is one
# A clock changes its own blocks, and some that the encoder predicts from them. Noise changes all.
_BLOCK, _LINE_STEP = 16, 4
_SAME_SHARE = 0.5  # of the blocks with detail: blown highlights and black bars never change
_DETAIL_CONTRAST = 16
_MIN_DETAIL_SHARE = 0.15  # With less, a caption could be most of it.
_WEIGHTS = np.random.default_rng(0).integers(2**32, size=(_BLOCK // _LINE_STEP, _BLOCK), dtype="u4")
_CLOCK_PATCHES = 2  # Motion that keeps this near the edges may be a clock's.

# Cells this large average out the noise of a dark picture, and keep its outlines.
_CELLS = 28
_OUTLINE_CONTRAST = 1.5  # how far the starkest cell must stand out from its neighbours, of 255
_CAPTION_CELLS = 4  # Cameras write the time along the top or bottom, even on black.
_MIN_JUDGED_SHARE = 0.25


@dataclass(frozen=True, eq=False)
class _Fingerprint:
    """Checksums of a keyframe's brightness: of the whole, and of each block."""

    whole: int
    blocks: NDArray[np.uint32]
    has_detail: NDArray[np.bool_]

    @classmethod
    def of(cls, frame: av.VideoFrame) -> "_Fingerprint":
        plane = frame.planes[0]
        lines = np.frombuffer(plane, np.uint8).reshape(plane.height, -1)  # type: ignore[call-overload]
        lines = lines[::_LINE_STEP, : plane.width]
        high, wide = _WEIGHTS.shape
        rows, columns = len(lines) // high, plane.width // wide
        blocks = lines[: rows * high, : columns * wide].reshape(rows, high, columns, wide)
        has_detail = np.ptp(blocks, axis=(1, 3)) >= _DETAIL_CONTRAST
        return cls(zlib.crc32(lines.tobytes()), np.einsum("aybx,yx", blocks, _WEIGHTS), has_detail)

    def repeats(self, other: "_Fingerprint") -> bool:
        if self.whole == other.whole:
            return True
        if self.blocks.shape != other.blocks.shape or self.has_detail.mean() < _MIN_DETAIL_SHARE:
            return False
        return bool((self.blocks == other.blocks)[self.has_detail].mean() >= _SAME_SHARE)


class TamperDetector:
    """One per connection and mask."""

    def __init__(self, ignore: Sequence[Polygon] = ()) -> None:
        self._judged = ~under_masks(ignore, _CELLS, margin=2)
        self._judged[:_CAPTION_CELLS] = self._judged[-_CAPTION_CELLS:] = False
        self._judged[:, [0, -1]] = False  # With neighbours on one side, a slope looks like an edge.
        self._can_judge = self._judged.mean() >= _MIN_JUDGED_SHARE
        self._keyframe_at = -math.inf
        self._last: _Fingerprint | None = None
        self._versions: deque[_Fingerprint] = deque(maxlen=_VERSIONS_KEPT)
        self._repeats = self._fresh = 0
        self._first_repeat_at = math.inf

    def keyframe(self, time: float, frame: av.VideoFrame) -> None:
        if time - self._keyframe_at < _KEYFRAME_SPACING:
            return
        seen = _Fingerprint.of(frame)
        if self._last and seen.repeats(self._last):
            self._repeats, self._fresh = self._repeats + 1, 0
            self._first_repeat_at = min(self._first_repeat_at, self._keyframe_at)
        elif any(map(seen.repeats, self._versions)):  # No repeat: a looped video comes back too.
            self._fresh = 0
        else:
            self._versions.append(seen)
            self._fresh += 1
            if self._fresh >= _FRESH_TO_THAW:
                self._thaw()
        self._keyframe_at, self._last = time, seen

    def fault(self, segment: Segment) -> Status | None:
        """Why this segment shows nothing, if it does not."""
        if self._can_judge and self._is_blank(segment):
            self._thaw()
            return Status.COVERED
        inner, roi = slice(_CLOCK_PATCHES, -_CLOCK_PATCHES), segment.motion.roi
        if segment.motion.figures.area and roi is not None and roi[inner, inner].any():
            self._thaw()
        is_long = segment.end - self._first_repeat_at >= FROZEN_SECONDS
        return Status.FROZEN if is_long and self._repeats >= _REPEATS_TO_FREEZE else None

    def _is_blank(self, segment: Segment) -> bool:
        grey = cv2.cvtColor(segment.picture, cv2.COLOR_RGB2GRAY).astype(np.float32)
        cells = cv2.resize(grey, (_CELLS, _CELLS), interpolation=cv2.INTER_AREA)
        outlines = cv2.absdiff(cells, cv2.blur(cells, (3, 3)))
        return bool(outlines[self._judged].max() < _OUTLINE_CONTRAST)

    def _thaw(self) -> None:
        self._repeats, self._first_repeat_at = 0, math.inf
