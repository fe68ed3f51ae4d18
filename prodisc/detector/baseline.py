"""The per-camera baseline: what is normal in each view, such as day, night or a patrol's stops.

It is saved with the camera's suppressions, as versioned safetensors bytes that the hub keeps.
"""

import hashlib
import logging
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import PositiveFloat, PositiveInt

from prodisc.checksums import is_intact, seal_tensors
from prodisc.detector.suppressions import Suppressions
from prodisc.features import Floats
from prodisc.params import Params
from prodisc.settings import Fraction

FORMAT_VERSION = 1
# Each stored key, and the attribute that it holds. The keys are released, and never change.
_VIEW_KEYS = {
    "views.look": "look",
    "views.usual": "logits",
    "views.seen": "seen",
    "views.use": "use",
    "views.pace": "pace",
    "views.pace_spread": "pace_spread",
    "views.seen_moving": "seen_moving",
}
_SUPPRESSION_KEYS = {
    "excuses.embeddings": "embeddings",
    "excuses.discounts": "discounts",
    "excuses.patience": "patience",
    "excuses.absence": "absence",
    "excuses.origins": "origins",
}

_log = logging.getLogger(__name__)


class BaselineParams(Params):
    max_views: PositiveInt
    memory_segments: PositiveInt  # the baseline is a mean over about this many of the latest
    other_light: PositiveFloat  # a look that differs by more is another view
    other_colour: PositiveFloat
    look_rate: Fraction
    use_kept: Fraction  # use fades over about a day, so the night view outlasts the day


@dataclass
class ViewBaseline:
    look: Floats
    logits: Floats  # each event's typical logit
    seen: Floats  # the segments behind each
    use: float = 0  # segments spent in this view, fading
    pace: float = 0  # the typical log jolt while something moves
    pace_spread: float = 0  # its mean absolute deviation
    seen_moving: float = 0


class Baseline:
    def __init__(self, params: BaselineParams) -> None:
        self._params = params
        self.views: list[ViewBaseline] = []

    def find(self, look: Floats, events: int) -> ViewBaseline:
        """The view with this look. A new one takes the place of the least used."""
        view, params = self._nearest(look), self._params
        if view is None:
            self.views = sorted(self.views, key=lambda each: -each.use)[: params.max_views - 1]
            view = ViewBaseline(look, np.zeros(events, np.float32), np.zeros(events, np.float32))
            self.views.append(view)
        for each in self.views:
            each.use *= params.use_kept
        view.use += 1
        view.look = view.look + np.float32(params.look_rate) * (look - view.look)
        return view

    def light_jumped(self, before: Floats, after: Floats) -> bool:
        """Whether the whole picture got brighter, darker, or gained or lost its colour."""
        light, colour = abs(np.median((after - before)[:-1])), abs(after[-1] - before[-1])
        return bool(light > self._params.other_light or colour > self._params.other_colour)

    def _nearest(self, look: Floats) -> ViewBaseline | None:
        if not self.views:
            return None
        gaps = np.abs([view.look - look for view in self.views])
        # The median lets something large pass through without changing the view.
        light = np.median(gaps[:, :-1], axis=1) / self._params.other_light
        distances = np.maximum(light, gaps[:, -1] / self._params.other_colour)
        return self.views[distances.argmin()] if distances.min() <= 1 else None


class Basis(NamedTuple):
    """Names for what a saved baseline depends on."""

    model: str  # all of it
    settings: str  # the views
    watch: str  # their logits for the watch phrases

    def hashed(self) -> dict[str, np.typing.NDArray[np.uint8]]:
        digests = (hashlib.sha256(text.encode()).digest() for text in self)
        arrays = (np.frombuffer(digest, np.uint8) for digest in digests)
        return dict(zip(("model", "settings", "watch"), arrays, strict=True))


def save_baseline(basis: Basis, baseline: Baseline, suppressions: Suppressions) -> bytes:
    arrays = {key: getattr(suppressions, name) for key, name in _SUPPRESSION_KEYS.items()}
    for key, name in _VIEW_KEYS.items():
        arrays[key] = np.array([getattr(view, name) for view in baseline.views])
    arrays |= basis.hashed() | {"version": np.array([FORMAT_VERSION])}
    return seal_tensors(safetensors.numpy.save(arrays))


def suppression_origins(data: bytes) -> list[int]:
    """Which alert each suppression in a whole saved baseline came from."""
    return [int(origin) for origin in safetensors.numpy.load(data)["excuses.origins"]]


def load_baseline(
    data: bytes, basis: Basis, baseline: Baseline, suppressions: Suppressions
) -> bool:
    """Fill both with what still applies, and say whether all does. Damage stops no camera."""
    try:
        arrays = safetensors.numpy.load(data)
        if not (is_intact(data) and all(_is_sound(*each) for each in arrays.items())):
            raise ValueError
        if arrays["version"][0] != FORMAT_VERSION:
            return False
        same = {key: (arrays[key] == digest).all() for key, digest in basis.hashed().items()}
        saved = {name: arrays[key] for key, name in _SUPPRESSION_KEYS.items()}
        columns = [arrays[key] for key in _VIEW_KEYS]
    except (safetensors.SafetensorError, KeyError, ValueError):
        _log.warning("a camera's saved baseline is damaged, so it starts afresh")
        return False
    if same["model"]:
        vars(suppressions).update(saved)
        if same["settings"]:
            baseline.views = [ViewBaseline(*values) for values in zip(*columns, strict=True)]
    return all(same.values())


def _is_sound(key: str, array: Floats) -> bool:
    """A false alarm's suppression has endless patience. Every other number is finite."""
    return bool((array > 0 if key == "excuses.patience" else np.isfinite(array)).all())
