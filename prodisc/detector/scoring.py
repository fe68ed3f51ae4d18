"""Rows to scores and alerts. Training, evaluation and the service all come through here."""

import copy
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from prodisc.detector import learnt as stored
from prodisc.detector.baseline import Views
from prodisc.detector.calibration import Calibration, Evidence
from prodisc.detector.hysteresis import RELEASE_LOGITS, Hysteresis, Takeover, logit, sigmoid
from prodisc.detector.model import Model
from prodisc.detector.prompts import Prompts
from prodisc.detector.suppressions import Suppressions
from prodisc.detector.vocabulary import Vocabulary
from prodisc.errors import InputError
from prodisc.features import Features, Floats
from prodisc.settings import CameraSettings
from prodisc.threads import one_thread

# Why an alert ended.
CALM, NEW_EVENT, BECAME_NORMAL = "calm", "new event", "became normal"

_UNEXPLAINED_SEGMENTS = 240
_PARKED_PATIENCE_SEGMENTS = 1200
_EXCUSE_MARGIN = 0.5


@dataclass(frozen=True)
class Score:
    """The judgement of one segment. With both `ended` and `opened`, a new event took over."""

    score: float
    alert: bool  # an alert is open after this segment
    opened: bool
    ended: str | None  # why the alert that was open has ended
    description: str  # the best-matching abnormal phrase; empty for a model without prompts


class _Window:
    """Calibration and the head's sliding window: rows in, logits out."""

    def __init__(self, model: Model, calibration: Calibration | None) -> None:
        self.calibration = calibration
        self._head, self._level = model.head, logit(model.level)
        self._inputs: deque[Floats] = deque(maxlen=model.head.shape.window)

    def step(self, row: Floats) -> tuple[float, Evidence]:
        """The segment's logit, and its evidence with the head's correction in every kind."""
        evidence = self.calibration.step(row) if self.calibration else None
        self._inputs.append(evidence.inputs if evidence else row)
        with torch.inference_mode():
            inputs = torch.from_numpy(np.stack(self._inputs, dtype=np.float32))
            value = float(self._head(inputs[None])[0][0, -1])
        if not (evidence and self.calibration):
            return value, Evidence(row, np.array([value], np.float32), [""], matches=True)
        # The head never saw the watch phrases. They reach any model's level at the same point.
        known, watched = np.split(evidence.by_kind, [self.calibration.vocabulary.built_in])
        watched = watched + self._level
        by_kind = np.append(known + (value - evidence.inputs[self._head.shape.width]), watched)
        corrected = Evidence(evidence.inputs, by_kind, evidence.descriptions, evidence.matches)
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
        learnt: bytes | None = None,
        weights: Path | None = None,
    ) -> None:
        """`learnt` comes from `learnt()`, and is ignored if another model made it."""
        self._model, self._weights = model, weights
        self._settings = settings = settings or CameraSettings()
        self._window = _Window(model, _calibration(model.prompts, settings, weights))
        self._excuses = Suppressions(model.head.shape.width)
        self._crossing = Hysteresis(settings.threshold or model.level)
        self._takeover = Takeover()
        self._unexplained: list[tuple[Floats, float]] = []
        fits = not learnt or stored.restore(learnt, self._basis, self._views, self._excuses)
        if not fits and (calibration := self._window.calibration):
            calibration.use(calibration.vocabulary)  # They may have had other watch phrases.

    @property
    def threshold(self) -> float:
        return self._crossing.level

    def apply(self, settings: CameraSettings) -> None:
        """Change the settings. Other masks or `normal` phrases start its normal afresh."""
        fresh = _calibration(self._model.prompts, settings, self._weights)
        if _normal_basis(settings) != _normal_basis(self._settings):
            self._window = _Window(self._model, fresh)
        if settings.watch != self._settings.watch and fresh and self._window.calibration:
            self._window.calibration.use(fresh.vocabulary)
            self._takeover.forget_kinds_after(fresh.vocabulary.built_in, len(settings.watch))
        self._settings = settings
        self._crossing.level = settings.threshold or self._model.level

    def step(self, time: float, row: Floats) -> Score:
        """Judge the segment that ends at `time`, in seconds on a clock that never runs back."""
        if not np.isfinite(row).all():
            raise InputError(f"the features at {time:.1f} s are not all finite numbers")
        value, evidence = self._window.step(row)
        if math.isnan(value):
            raise InputError(f"the score at {time:.1f} s is not a number")
        discount = self._excuses.discount(self._embedding(evidence))
        score, kind = sigmoid(value - discount), int(evidence.by_kind.argmax())
        was_open = self._crossing.is_open
        ended = CALM if not self._crossing.step(time, score) and was_open else None
        if was_open and not ended:
            newcomer = self._takeover.step(time, evidence.by_kind - discount, self.threshold)
            if newcomer is not None:
                ended, kind = NEW_EVENT, newcomer
            elif self._became_normal(value, evidence):
                ended, self._crossing.is_open = BECAME_NORMAL, False
        if ended:
            self._forget_alert()
        is_open = self._crossing.is_open
        opened = is_open and (not was_open or ended is not None)
        return Score(score, is_open, opened, ended, evidence.descriptions[kind])

    def interrupt(self) -> None:
        """Close any alert and forget the last few seconds, as when the camera went away."""
        self._crossing.is_open = False
        self._forget_alert()
        self._window.interrupt()

    def dismiss(self, rows: Floats, alert: str = "") -> None:
        """These rows, (segments, width), raised a false alarm: learn that they are normal."""
        calibration = copy.deepcopy(self._window.calibration)
        if calibration:
            calibration.forget_recent()
        replay = _Window(self._model, calibration)
        judged = [replay.step(row) for row in rows]
        self._excuse([(self._embedding(each), value) for value, each in judged], math.inf, alert)

    def retract(self, alert: str) -> None:
        """That alert was no false alarm after all: forget what it taught."""
        self._excuses.withdraw(alert)

    def learnt(self) -> bytes:
        """What this camera has learnt, as plain versioned data."""
        return stored.pack(self._basis, self._views, self._excuses)

    @property
    def _basis(self) -> stored.Basis:
        watch = self._settings.model_dump_json(include={"watch"})
        return stored.Basis(self._model.fingerprint, _normal_basis(self._settings), watch)

    @property
    def _views(self) -> Views:
        return self._window.calibration.views if self._window.calibration else Views()

    def _embedding(self, evidence: Evidence) -> Floats:
        return evidence.inputs[: self._model.head.shape.width]

    def _became_normal(self, value: float, evidence: Evidence) -> bool:
        """Excuse a change, for as long as it stays, once nothing abnormal has long described it."""
        if evidence.matches:
            self._unexplained.clear()
            return False
        self._unexplained.append((self._embedding(evidence), value))
        if len(self._unexplained) < _UNEXPLAINED_SEGMENTS:
            return False
        self._excuse(self._unexplained[_UNEXPLAINED_SEGMENTS // 2 :], _PARKED_PATIENCE_SEGMENTS)
        return True

    def _excuse(
        self, judged: Sequence[tuple[Floats, float]], patience: float, alert: str = ""
    ) -> None:
        if judged:
            embeddings, values = map(np.array, zip(*judged, strict=True))
            calm = logit(self.threshold) - RELEASE_LOGITS - _EXCUSE_MARGIN
            self._excuses.add(embeddings, values - calm, patience, alert)

    def _forget_alert(self) -> None:
        self._takeover = Takeover()
        self._unexplained.clear()


def _normal_basis(settings: CameraSettings) -> str:
    """The settings that a camera's normal depends on."""
    return settings.model_dump_json(include={"normal", "ignore"})


def _calibration(
    prompts: Prompts | None, settings: CameraSettings, weights: Path | None = None
) -> Calibration | None:
    if prompts:
        return Calibration(Vocabulary(prompts, settings, weights))
    if settings.watch or settings.normal:
        raise InputError("this model has no prompts, so it cannot use watch or normal phrases")
    return None


def head_inputs(prompts: Prompts | None, rows: Features) -> Floats:
    """What the head sees of one video that starts afresh: (segments, width + cues)."""
    calibration = _calibration(prompts, CameraSettings())
    if calibration is None:
        return rows.values
    return np.stack([calibration.step(row).inputs for row in rows.values])


def score_features(
    model: Model,
    rows: Features,
    settings: CameraSettings | None = None,
    weights: Path | None = None,
) -> Sequence[Score]:
    """The readings of one video that starts afresh."""
    scorer = Scorer(model, settings, weights=weights)
    with one_thread():
        return list(map(scorer.step, rows.spans[:, 1], rows.values))
