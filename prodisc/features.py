"""Feature rows: what is cached, extracted and stored with an alert, before any calibration."""

import hashlib
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

Floats = NDArray[np.float32]
Pixels = NDArray[np.uint8]
Box = tuple[float, float, float, float]  # left, top, right, bottom, in fractions of the picture

SEGMENT_SECONDS = 0.5
PICTURE_SIZE = 224
PATCH_GRID = 14
CLIP_WIDTH = 512
LOOK_GRID = 6


class MotionFigures(NamedTuple):
    """Speeds are in pictures per second. A still segment has zeros."""

    area: float = 0  # the share of the picture that moves
    movers: float = 0  # separate moving things
    jolt: float = 0  # how much their velocity changed within the segment
    drop: float = 0  # the downward speed of their fastest-falling parts
    shake: float = 0  # the speed of the picture as a whole


# The parts of a row of the "camera" kind.
SCENE = slice(0, CLIP_WIDTH)
FOCUS = slice(SCENE.stop, SCENE.stop + CLIP_WIDTH)
MOTION = slice(FOCUS.stop, FOCUS.stop + len(MotionFigures._fields))
LOOK = slice(MOTION.stop, MOTION.stop + LOOK_GRID**2 + 1)  # coarse brightness, then colourfulness


class FeatureSpec(BaseModel):
    """All that a row depends on. It travels with a model, so training and serving agree.

    `camera` rows hold the scene's embedding, the embedding of what is active in it, motion
    figures and the picture's look. `clip` rows hold the exact scene embedding alone, as in the
    paper. `foreign` rows come from another extractor, such as I3D, and cannot be made here.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: Literal["camera", "clip", "foreign"]
    width: int = Field(gt=0)
    backbone: str = "ViT-B-16-quickgelu/openai"
    resize: str = f"squash to {PICTURE_SIZE}"
    segment_seconds: float = SEGMENT_SECONDS
    motion_version: int = 1

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:16]


CAMERA_FEATURES = FeatureSpec(kind="camera", width=LOOK.stop)
CLIP_FEATURES = FeatureSpec(kind="clip", width=CLIP_WIDTH)


@dataclass(frozen=True)
class Features:
    """One video's rows in time order."""

    values: Floats  # (segments, width)
    spans: NDArray[np.float64]  # (segments, 2): start and end in seconds

    @classmethod
    def evenly(cls, values: Floats, seconds: float | None = None) -> "Features":
        """Rows without times: consecutive segments, or equal parts of `seconds`."""
        edges = np.linspace(0, seconds or len(values) * SEGMENT_SECONDS, len(values) + 1)
        return cls(values, np.column_stack([edges[:-1], edges[1:]]))
