"""Features to scores and alerts. Training, evaluation and the service all come through here."""

import copy
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from prodisc.detector.baseline import Baseline, Basis, load_baseline, save_baseline
from prodisc.detector.calibration import Calibrated, Calibration
from prodisc.detector.hysteresis import Hysteresis, Takeover, logit, sigmoid
from prodisc.detector.model import Model
from prodisc.detector.prompts import Vocabulary
from prodisc.detector.suppressions import Suppressions
from prodisc.errors import InputError
from prodisc.features import Features, Floats
from prodisc.settings import CameraSettings
from prodisc.threads import one_thread

# Why an alert ended.
CALM, NEW_EVENT, BECAME_NORMAL = "calm", "new event", "became normal"


@dataclass(frozen=True)
class SegmentScore:
    """One segment's score. With both `ended` and `opened`, a new event took over."""

    score: float
    alert: bool  # an alert is open after this segment
    opened: bool
    ended: str | None  # why the alert that was open has ended
    description: str  # the best-matching abnormal phrase; empty for a model without prompts


class _Window:
    """Calibration and the head's sliding window: features in, logits out."""

    def __init__(self, model: Model, calibration: Calibration | None) -> None:
        self.calibration = calibration
        self._head, self._threshold = model.head, logit(model.threshold)
        self._inputs: deque[Floats] = deque(maxlen=model.head.shape.window)

    def step(self, vector: Floats) -> tuple[float, Calibrated]:
        """The segment's logit, and its event logits with the head's correction."""
        segment = self.calibration.step(vector) if self.calibration else None
        self._inputs.append(segment.inputs if segment else vector)
        with torch.inference_mode():
            inputs = torch.from_numpy(np.stack(self._inputs, dtype=np.float32))
            value = float(self._head(inputs[None])[0][0, -1])
        if not (segment and self.calibration):
            return value, Calibrated(vector, np.array([value], np.float32), [""], matches=True)
        # The head never saw the watch phrases. They reach any model's threshold at the same point.
        known, watched = np.split(segment.by_event, [self.calibration.vocabulary.built_in])
        watched = watched + self._threshold
        by_event = np.append(known + (value - segment.inputs[self._head.shape.width]), watched)
        corrected = Calibrated(segment.inputs, by_event, segment.descriptions, segment.matches)
        return float(watched.max(initial=value)), corrected

    def interrupt(self) -> None:
        self._inputs.clear()
        if self.calibration:
            self.calibration.interrupt()


class Scorer:
    """One camera's calibration, sliding window and alert."""

    def __init__(
        self,
        model: Model,
        settings: CameraSettings | None = None,
        baseline: bytes | None = None,
        weights: Path | None = None,
    ) -> None:
        """`baseline` comes from `saved_baseline()`, and is ignored if another model made it."""
        self._model, self._weights = model, weights
        self._settings = settings = settings or CameraSettings()
        self._window = _Window(model, new_calibration(model, settings, weights))
        self._suppressions = Suppressions(model.head.shape.width, model.params.suppressions)
        threshold = settings.threshold or model.threshold
        self._hysteresis = Hysteresis(threshold, model.params.hysteresis)
        self._forget_alert()
        fits = not baseline or load_baseline(baseline, *self._saved_parts)
        if not fits and (calibration := self._window.calibration):
            calibration.use(calibration.vocabulary)  # They may have had other watch phrases.

    @property
    def threshold(self) -> float:
        return self._hysteresis.threshold

    def apply(self, settings: CameraSettings) -> None:
        """Change the settings. Other masks or `normal` phrases start its baseline afresh."""
        fresh = new_calibration(self._model, settings, self._weights)
        if _baseline_settings(settings) != _baseline_settings(self._settings):
            self._window = _Window(self._model, fresh)
        if settings.watch != self._settings.watch and fresh and self._window.calibration:
            self._window.calibration.use(fresh.vocabulary)
            self._takeover.forget_events_after(fresh.vocabulary.built_in, len(settings.watch))
        self._settings = settings
        self._hysteresis.threshold = settings.threshold or self._model.threshold

    def step(self, time: float, vector: Floats) -> SegmentScore:
        """Score the segment that ends at `time`, in seconds on a clock that never runs back."""
        if not np.isfinite(vector).all():
            raise InputError(f"the features at {time:.1f} s are not all finite numbers")
        value, segment = self._window.step(vector)
        if math.isnan(value):
            raise InputError(f"the score at {time:.1f} s is not a number")
        discount = self._suppressions.discount(self._embedding(segment))
        score, event = sigmoid(value - discount), int(segment.by_event.argmax())
        was_open = self._hysteresis.is_open
        ended = CALM if not self._hysteresis.step(time, score) and was_open else None
        if was_open and not ended:
            newcomer = self._takeover.step(time, segment.by_event - discount, self.threshold)
            if newcomer is not None:
                ended, event = NEW_EVENT, newcomer
            elif self._became_normal(value, segment):
                ended, self._hysteresis.is_open = BECAME_NORMAL, False
        if ended:
            self._forget_alert()
        is_open = self._hysteresis.is_open
        opened = is_open and (not was_open or ended is not None)
        return SegmentScore(score, is_open, opened, ended, segment.descriptions[event])

    def interrupt(self) -> None:
        """Close any alert and forget the last few seconds, as when the camera went away."""
        self._hysteresis.is_open = False
        self._forget_alert()
        self._window.interrupt()

    def dismiss(self, features: Floats, alert: str = "") -> None:
        """These features, (segments, width), raised a false alarm: learn that they are normal."""
        calibration = copy.deepcopy(self._window.calibration)
        if calibration:
            calibration.forget_recent()
        replay = _Window(self._model, calibration)
        scored = [replay.step(vector) for vector in features]
        self._suppress([(self._embedding(each), value) for value, each in scored], math.inf, alert)

    def retract(self, alert: str) -> None:
        """That alert was no false alarm after all: forget what it taught."""
        self._suppressions.withdraw(alert)

    def saved_baseline(self) -> bytes:
        """This camera's baseline and suppressions, as plain versioned data."""
        return save_baseline(*self._saved_parts)

    @property
    def _saved_parts(self) -> tuple[Basis, Baseline, Suppressions]:
        watch = self._settings.model_dump_json(include={"watch"})
        basis = Basis(self._model.fingerprint, _baseline_settings(self._settings), watch)
        calibration = self._window.calibration
        baseline = calibration.baseline if calibration else Baseline(self._model.params.baseline)
        return basis, baseline, self._suppressions

    def _embedding(self, segment: Calibrated) -> Floats:
        return segment.inputs[: self._model.head.shape.width]

    def _became_normal(self, value: float, segment: Calibrated) -> bool:
        """Suppress a change, while it stays, once nothing abnormal has long described it."""
        if segment.matches:
            self._unexplained.clear()
            return False
        self._unexplained.append((self._embedding(segment), value))
        params = self._model.params.suppressions
        if len(self._unexplained) < params.unexplained_segments:
            return False
        self._suppress(self._unexplained[len(self._unexplained) // 2 :], params.patience_segments)
        return True

    def _suppress(
        self, scored: Sequence[tuple[Floats, float]], patience: float, alert: str = ""
    ) -> None:
        if scored:
            embeddings, values = map(np.array, zip(*scored, strict=True))
            release = logit(self.threshold) - self._model.params.hysteresis.release_logits
            calm = release - self._model.params.suppressions.margin
            self._suppressions.add(embeddings, values - calm, patience, alert)

    def _forget_alert(self) -> None:
        self._takeover = Takeover(self._model.params.hysteresis)
        self._unexplained: list[tuple[Floats, float]] = []


def _baseline_settings(settings: CameraSettings) -> str:
    """The settings that a camera's baseline depends on."""
    return settings.model_dump_json(include={"normal", "ignore"})


def new_calibration(
    model: Model, settings: CameraSettings, weights: Path | None = None
) -> Calibration | None:
    if model.prompts:
        params = model.params
        vocabulary = Vocabulary(model.prompts, params.prompts, settings, weights)
        return Calibration(vocabulary, params.calibration, params.baseline, params.motion_cues)
    if settings.watch or settings.normal:
        raise InputError("this model has no prompts, so it cannot use watch or normal phrases")
    return None


def head_inputs(model: Model | None, features: Features) -> Floats:
    """What the head sees of one video that starts afresh: (segments, width + cues)."""
    calibration = new_calibration(model, CameraSettings()) if model else None
    if calibration is None:
        return features.values
    return np.stack([calibration.step(vector).inputs for vector in features.values])


def score_features(
    model: Model,
    features: Features,
    settings: CameraSettings | None = None,
    weights: Path | None = None,
) -> Sequence[SegmentScore]:
    """The scores of one video that starts afresh."""
    scorer = Scorer(model, settings, weights=weights)
    with one_thread():
        return list(map(scorer.step, features.spans[:, 1], features.values))
