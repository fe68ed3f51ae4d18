"""Features: what is cached, extracted and stored with an alert, before any calibration."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from prodisc.params import FORMAT_1, Params
from prodisc.settings import Fraction

Floats = NDArray[np.float32]
Pixels = NDArray[np.uint8]
Patches = NDArray[np.bool_]  # a square grid over the picture
Box = tuple[float, float, float, float]  # left, top, right, bottom, in fractions of the picture

SEGMENT_SECONDS = 0.5
PICTURE_SIZE = 224
PATCH_GRID = 14
CLIP_WIDTH = 512
LOOK_GRID = 6
SECOND_LOOK_SHAPE = (2, 768)  # the embeddings of the whole picture and of the crop


class MotionFigures(NamedTuple):
    """Speeds are in pictures per second. A still segment has zeros."""

    area: float = 0  # the share of the picture that moves
    movers: float = 0  # separate moving things
    jolt: float = 0  # how much their velocity changed within the segment
    drop: float = 0  # the downward speed of their fastest-falling parts
    shake: float = 0  # the speed of the picture as a whole


# The parts of a feature vector of the "camera" kind.
SCENE = slice(0, CLIP_WIDTH)
ROI = slice(SCENE.stop, SCENE.stop + CLIP_WIDTH)
MOTION = slice(ROI.stop, ROI.stop + len(MotionFigures._fields))
LOOK = slice(MOTION.stop, MOTION.stop + LOOK_GRID**2 + 1)  # coarse brightness, then colourfulness


class VideoParams(Params):
    """How frames become segments, motion figures and a look."""

    motion_gap_seconds: PositiveFloat  # motion is measured over two of these at every frame rate
    max_held_segments: NonNegativeInt  # a slow camera's picture stands this long; more is an outage
    mask_grey: int
    mask_margin: int  # scaling smears what is under a mask a little past its edge
    grid: PositiveInt  # the side of the grey picture that motion is measured on
    min_area: Fraction  # less than this share of the picture is noise, or a burnt-in clock
    flow_stride: PositiveInt  # finer flow takes half as long again, and catches no more
    flow_iterations: PositiveInt
    min_speed: float
    min_mover_pixels: int
    mover_gap: PositiveInt  # moving pixels this close belong to one mover
    drop_percentile: float
    change_share: Fraction  # a pixel has changed when it differs by this share of the contrast,
    change_bounds: tuple[float, float]  # within these bounds
    heat_kept: Fraction  # the share of past motion that is left a segment later
    roi_share: Fraction  # of the hottest patch's heat, to be in the region of interest
    look_black: PositiveFloat  # added before the logarithm, so that noise in the dark is small
    look_colour_scale: PositiveFloat


class EncoderParams(Params):
    """Which patches are encoded again, and how the region of interest is summed up."""

    cells_per_patch: int = Field(gt=0, le=16)  # along a side; noise cancels in a cell's mean
    change_threshold: float  # as a share of the patch's contrast, so that a faint figure counts
    least_contrast: PositiveFloat
    light_share: Fraction  # of the energy of an even change, which is put down to the light
    refresh: NonNegativeInt  # each changed patch brings a stale one along, up to this many
    context_drift: float  # even an unchanged patch goes stale as its surroundings change
    settle_changes: int  # after this many changes, the whole picture is encoded again
    settle_segments: int  # once the scene has rested this long
    resting_patches: int  # a burnt-in clock does not keep a scene from resting
    roi_blocks: NonNegativeInt  # the last blocks, in which the ROI token sees only its patches


class FeatureSpec(Params):
    """All that a feature vector depends on. It travels with a model, so training and serving agree.

    `camera` features hold the scene's embedding, the embedding of what is active in it, motion
    figures and the picture's look. `clip` features hold the exact scene embedding alone, as in the
    paper. `foreign` features come from another extractor, such as I3D, and cannot be made here.
    """

    kind: Literal["camera", "clip", "foreign"]
    width: int = Field(gt=0)
    backbone: str = "ViT-B-16-quickgelu/openai"
    resize: str = f"squash to {PICTURE_SIZE}"
    segment_seconds: float = SEGMENT_SECONDS
    motion_version: int = 1
    # Features stored without these are format 1.
    video: VideoParams = Field(default=VideoParams(**FORMAT_1["video"]), repr=False)
    encoder: EncoderParams = Field(default=EncoderParams(**FORMAT_1["encoder"]), repr=False)

    @property
    def implied(self) -> set[str]:
        """The groups that have format 1's values. Its files and fingerprints leave them out."""
        return {name for name in ("video", "encoder") if self.model_dump()[name] == FORMAT_1[name]}

    @property
    def is_supported(self) -> bool:
        """Cameras are cut into segments in one way, whatever the model. The encoder adapts."""
        ours = (CAMERA_FEATURES, CLIP_FEATURES)
        adapted = [each.model_copy(update={"encoder": self.encoder}) for each in ours]
        return self.kind == "foreign" or self in adapted

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.model_dump_json(exclude=self.implied).encode()).hexdigest()[:16]


CAMERA_FEATURES = FeatureSpec(kind="camera", width=LOOK.stop)
CLIP_FEATURES = FeatureSpec(kind="clip", width=CLIP_WIDTH)


# A segment's second look, by the segment's index. None where none can be had.
SecondLooks = Callable[[int], Floats | None]


def stored_looks(looks: Mapping[int, Floats]) -> SecondLooks:
    """Without the pictures, the nearest look that was taken stands in for a missing one."""
    return lambda index: looks[min(looks, key=lambda at: abs(at - index))] if looks else None


@dataclass(frozen=True)
class Features:
    """One video's features in time order."""

    values: Floats  # (segments, width)
    spans: NDArray[np.float64]  # (segments, 2): start and end in seconds
    second_looks: SecondLooks | None = None
    # Reads the video's segments again, for phrases and zones.
    segments: Callable[[], Iterator[Any]] | None = None

    @classmethod
    def evenly(cls, values: Floats, seconds: float | None = None) -> "Features":
        """Features without times: consecutive segments, or equal parts of `seconds`."""
        edges = np.linspace(0, seconds or len(values) * SEGMENT_SECONDS, len(values) + 1)
        return cls(values, np.column_stack([edges[:-1], edges[1:]]))
