"""What an operator may say about one camera, in a camera file or as command flags."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean
from typing import Annotated, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    model_validator,
)

MAX_PHRASES = 64
MAX_RULES = 64
MAX_PHRASE_LENGTH = 200
MAX_POLYGONS = 64
MAX_CORNERS = 256
MAX_MASKED_SHARE = 0.98
_SCAN_LINES = [(line + 0.5) / 50 for line in range(50)]

BuiltInEvent = Literal[
    "fight", "robbery", "break-in", "vandalism", "crash", "fall", "fire", "panic"
]
BUILT_IN_EVENTS: tuple[BuiltInEvent, ...] = get_args(BuiltInEvent)

Threshold = Annotated[float, Field(gt=0, lt=1)]
Phrase = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_PHRASE_LENGTH)
]
Fraction = Annotated[float, Field(ge=0, le=1)]
Polygon = Annotated[
    tuple[tuple[Fraction, Fraction], ...], Field(min_length=3, max_length=MAX_CORNERS)
]


def _leave_something(polygons: tuple[Polygon, ...]) -> tuple[Polygon, ...]:
    if _covers_all(polygons):
        raise ValueError("covers the whole picture, so nothing would be watched")
    return polygons


def _covers_all(polygons: tuple[Polygon, ...]) -> bool:
    return fmean(_masked_width(polygons, y) for y in _SCAN_LINES) > MAX_MASKED_SHARE


def _masked_width(polygons: tuple[Polygon, ...], y: float) -> float:
    """How much of the line at this height lies inside any polygon."""
    spans: list[tuple[float, float]] = []
    for corners in polygons:
        crossings = sorted(
            x1 + (y - y1) * (x2 - x1) / (y2 - y1)
            for (x1, y1), (x2, y2) in pairwise((*corners, corners[0]))
            if (y1 > y) != (y2 > y)
        )
        spans += zip(crossings[::2], crossings[1::2], strict=True)
    width = reached = 0.0
    for left, right in sorted(spans):
        width += max(0, right - max(left, reached))
        reached = max(reached, right)
    return width


def _quarter_turn(degrees: int) -> int:
    if degrees % 90 or abs(degrees) > 360:
        raise ValueError("must be 0, 90, 180 or 270 degrees clockwise")
    return degrees % 360


def _listed(value: object) -> object:
    return (value,) if isinstance(value, str) else value


def unturned(polygons: Sequence[Polygon], turns: int) -> tuple[Polygon, ...]:
    """Where they lie in a frame that stands upright after these anticlockwise quarter turns."""
    for _ in range(turns % 4):
        polygons = [tuple((1 - y, x) for x, y in polygon) for polygon in polygons]
    return tuple(polygons)


class Rule(BaseModel):
    """What to alert on, and where. Its schedule and its receivers are the monitor's concern."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: Phrase
    detect: Annotated[tuple[Phrase, ...], BeforeValidator(_listed)] = Field(
        min_length=1, max_length=MAX_PHRASES, description="Built-in events or phrases."
    )
    zone: Polygon | None = Field(default=None, description="By default, the whole picture.")
    threshold: Threshold | None = Field(default=None, description="By default, the camera's.")


class CameraSettings(BaseModel):
    """How one camera, or a recording from it, is scored."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    threshold: Threshold | None = Field(
        default=None, description="The score that opens an alert. By default, the model's own."
    )
    events: tuple[BuiltInEvent, ...] = Field(
        default=BUILT_IN_EVENTS, description="The built-in events to look for. By default, all."
    )
    rules: tuple[Rule, ...] = Field(
        default=(), max_length=MAX_RULES, description="The rules that are in force now."
    )
    watch: tuple[Phrase, ...] = Field(
        default=(), max_length=MAX_PHRASES, description="More things that should raise an alert."
    )
    normal: tuple[Phrase, ...] = Field(
        default=(), max_length=MAX_PHRASES, description="Things that are ordinary on this camera."
    )
    ignore: Annotated[tuple[Polygon, ...], AfterValidator(_leave_something)] = Field(
        default=(),
        max_length=MAX_POLYGONS,
        description="Polygons to leave out, as [x, y] corners in fractions of the picture.",
    )
    privacy: Annotated[tuple[Polygon, ...], AfterValidator(_leave_something)] = Field(
        default=(),
        max_length=MAX_POLYGONS,
        description="Polygons to black out, for the detector and in every picture and clip.",
    )
    rotate: Annotated[int, AfterValidator(_quarter_turn)] = Field(
        default=0, description="Turn the picture clockwise by 90, 180 or 270 degrees."
    )

    @model_validator(mode="after")
    def _rules_fit(self) -> Self:
        if len({rule.name for rule in self.rules}) < len(self.rules):
            raise ValueError("has two rules with the same name")
        if len(self.phrases) > MAX_PHRASES:
            raise ValueError(f"has more than the limit of {MAX_PHRASES} phrases to watch for")
        return self

    @model_validator(mode="after")
    def _masks_fit(self) -> Self:
        if self.ignore and self.privacy and _covers_all(self.ignore + self.privacy):
            raise ValueError("`ignore` and `privacy` together cover the whole picture")
        return self

    @property
    def phrases(self) -> tuple[str, ...]:
        """All that `watch` and the rules name, other than built-in events."""
        named = (*self.watch, *(each for rule in self.rules for each in rule.detect))
        return tuple(each for each in dict.fromkeys(named) if each not in BUILT_IN_EVENTS)
