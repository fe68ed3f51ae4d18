"""Features to scores and alerts. Training, evaluation and the service all come through here."""

import copy
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from pathlib import Path

import numpy as np
import torch

from prodisc.detector.baseline import Baseline, Basis, load_baseline, save_baseline
from prodisc.detector.calibration import Calibrated, Calibration
from prodisc.detector.head import causal_mean
from prodisc.detector.hysteresis import BECAME_NORMAL, logit
from prodisc.detector.model import Model
from prodisc.detector.phrases import PhraseScorer
from prodisc.detector.prompts import Vocabulary
from prodisc.detector.rules import AlertKey, RuleAlerts, SegmentScore
from prodisc.detector.second_look import Confirmation, SecondLookSchedule
from prodisc.detector.suppressions import Suppressions
from prodisc.errors import InputError
from prodisc.features import PATCH_GRID, Features, Floats, Patches, SecondLooks
from prodisc.settings import CameraSettings
from prodisc.threads import one_thread
from prodisc.video.segments import Segment

ANOMALY = "anomaly"  # the one event of a model that has no prompts
_SWITCHED_OFF = -50.0  # the logit of an event that the camera does not look for
_EVERYWHERE = np.ones((PATCH_GRID, PATCH_GRID), bool)


class _Stages:
    """Calibration, the head's sliding window and the second look: features in, logits out."""

    segment: Calibrated
    logits: Floats  # of the latest segment; the first stage's, until it is finished

    def __init__(self, model: Model, calibration: Calibration | None) -> None:
        self.calibration = calibration
        self._model, self._threshold = model, logit(model.threshold)
        events = model.prompts.descriptions.events if model.prompts else ()
        self.built_in = [event.key for event in events] or [ANOMALY]
        self._head_shares = np.array([event.head_share for event in events])
        self._offsets = np.array([event.offset for event in events])
        self._forget_recent()

    @property
    def names(self) -> list[str]:
        watched = (
            self.calibration.vocabulary.events[len(self.built_in) :] if self.calibration else ()
        )
        return [*self.built_in, *(event.name for event in watched)]

    def begin(self, vector: Floats) -> None:
        if self.calibration:
            self.segment = self.calibration.step(vector)
        else:
            nothing = np.zeros(1, np.float32)
            self.segment = Calibrated(vector, nothing, [""], True, nothing > 0, nothing)
        known, watched = np.split(self.segment.by_event, [len(self.built_in)])
        self._window.append((self.segment.inputs, known))
        # The head never saw the watch phrases. They reach any model's threshold at the same point.
        self.logits = np.append(self._corrected(), watched + self._threshold).astype(np.float32)

    def needs_look(self, threshold: float) -> bool:
        first = self.logits[: len(self.built_in)]
        self._is_due = bool(self._schedule and self._schedule.is_due(first, logit(threshold)))
        return self._is_due

    def finish(self, look: Floats | None) -> tuple[Confirmation, list[str]]:
        """Also gives each event's closest phrase."""
        if not (self._schedule and self.calibration):
            return Confirmation.NOT_NEEDED, self.segment.descriptions
        first, vocabulary = self.logits[: len(self.built_in)], self.calibration.vocabulary
        if self._is_due:
            match = None
            if look is not None and np.isfinite(look).all():
                match = vocabulary.match_second_look(look)
            self._schedule.record(first, match)
        first[:], confirmation, closest = self._schedule.combine(first)
        return confirmation, [*(closest or ()), *self.segment.descriptions[len(closest or ()) :]]

    def interrupt(self) -> None:
        self._forget_recent()
        if self.calibration:
            self.calibration.interrupt()

    def _forget_recent(self) -> None:
        model, params = self._model, self._model.params.second_look
        self._window: deque[tuple[Floats, Floats]] = deque(maxlen=model.head.shape.window)
        self._schedule, self._is_due = None, False
        if params and model.prompts:
            self._schedule = SecondLookSchedule(params, model.prompts, self._threshold)

    def _corrected(self) -> Floats:
        """The built-in events' logits over the window, with the head's correction."""
        head = self._model.head
        inputs, events = (
            np.stack(each, dtype=np.float32) for each in zip(*self._window, strict=True)
        )
        with torch.inference_mode():
            value = float(head(torch.from_numpy(inputs)[None])[0][0, -1])
            if not self.calibration or self._model.params.calibration.pooled:
                return np.asarray(events[-1] - events[-1].max() + value)
            series = torch.from_numpy(np.column_stack([inputs[:, head.shape.width], events]).T)
            prior, *means = causal_mean(series, head.shape.window, head.shape.fade)[:, -1].tolist()
        return np.asarray(means + self._offsets + self._head_shares * (value - prior))


class Scorer:
    """One camera's baseline, sliding window, second looks and alerts."""

    def __init__(
        self,
        model: Model,
        settings: CameraSettings | None = None,
        baseline: bytes | None = None,
        weights: Path | None = None,
        device: str = "auto",
    ) -> None:
        """`baseline` comes from `saved_baseline()`, and is ignored if another model made it."""
        self._model, self._weights = model, weights
        self._settings = settings = settings or CameraSettings()
        self._stages = _Stages(model, new_calibration(model, settings, weights))
        hysteresis, phrases = model.params.hysteresis, model.params.phrases
        self._suppressions = Suppressions(
            model.head.shape.width,
            model.params.suppressions,
            hysteresis.release_logits,
            # Without prompts, the embedding is the whole scene's, which says little of who acts.
            model.params.carry_over if model.prompts else None,
            len(self._stages.built_in),
        )
        self._phrases = PhraseScorer(phrases, device, weights) if phrases else None
        if self._phrases:
            self._phrases.apply(settings)
        self._located: dict[AlertKey, float] = {}
        hold = (phrases or hysteresis).hold_seconds
        self._alerts = RuleAlerts(hysteresis, self._stages.built_in, hold)
        self._alerts.apply(settings, self.threshold)
        self._roi: Patches | None = None
        self._unexplained: list[tuple[Floats, Floats]] = []
        self._time, self._discount = 0.0, np.zeros(0, np.float32)
        fits = not baseline or load_baseline(baseline, *self._saved_parts)
        if not fits and (calibration := self._stages.calibration):
            calibration.use(calibration.vocabulary, keep_phrases=False)  # It may have had others.

    @property
    def threshold(self) -> float:
        return self._settings.threshold or self._model.threshold

    def apply(self, settings: CameraSettings) -> None:
        """Change the settings. Other masks or `normal` phrases start its baseline afresh.

        Rules that stay keep their open alerts. Those of the others end with the next segment.
        """
        fresh = new_calibration(self._model, settings, self._weights)
        if self._phrases:
            self._phrases.apply(settings)
        if _baseline_settings(settings) != _baseline_settings(self._settings):
            if self._phrases:
                self._phrases.interrupt()
            self._stages = _Stages(self._model, fresh)
        if settings.phrases != self._settings.phrases and fresh and self._stages.calibration:
            self._stages.calibration.use(fresh.vocabulary)
        self._settings = settings
        self._alerts.apply(settings, self.threshold)

    def step(
        self, time: float, vector: Floats, look: Callable[[], Floats | None] = lambda: None
    ) -> SegmentScore:
        """Score the segment that ends at `time`, in seconds on a clock that never runs back."""
        return self.finish(look() if self.begin(time, vector) else None)

    def begin(self, time: float, vector: Floats, segment: Segment | None = None) -> bool:
        """The first half of `step`, for a caller that cannot wait. True if a second look is due.

        Call `finish` next, before `begin` or `apply`. Without the `segment`, each zone is the whole
        picture, and phrases are matched with the features, as they are by a format 1 model.
        """
        if not np.isfinite(vector).all():
            raise InputError(f"the features at {time:.1f} s are not all finite numbers")
        self._stages.begin(vector)
        if np.isnan(self._stages.logits).any():
            raise InputError(f"the score at {time:.1f} s is not a number")
        self._time, self._roi = time, segment.motion.roi if segment else _EVERYWHERE
        embedding = self._embedding(self._stages)
        self._discount = self._suppressions.discount(embedding, len(self._stages.logits))
        self._stages.logits -= self._discount
        self._stages.logits[np.isin(self._stages.names, self._alerts.switched_off)] = _SWITCHED_OFF
        leads = self._phrases.step(time, segment) if self._phrases and segment else {}
        self._located = {key: logit(self._model.threshold) + lead for key, lead in leads.items()}
        return self._stages.needs_look(self._alerts.lowest_threshold)

    def finish(self, look: Floats | None = None) -> SegmentScore:
        """`look` embeds the segment's second-look pictures. Without one that is due, the first
        score must clear a stricter threshold."""
        stages, names = self._stages, self._stages.names
        confirmation, descriptions = stages.finish(look)
        logits = dict(zip(names, stages.logits.tolist(), strict=True))
        closest = dict(zip(names, descriptions, strict=True))
        again = list(compress(names, stages.segment.again))
        self._alerts.step(self._time, logits, again, self._roi, self._located)
        if not self._alerts.has_opened:
            self._learn_what_became_normal()
        return SegmentScore(self._alerts.report(closest), confirmation)

    def close(self, event: str, rule: str | None = None) -> None:
        """End one alert, and leave the others."""
        self._alerts.close(AlertKey(rule, event))
        if self._phrases:
            self._phrases.dismiss(AlertKey(rule, event))

    def interrupt(self) -> None:
        """Close every alert and forget the last few seconds, as when the camera went away."""
        self._alerts.interrupt()
        self._unexplained.clear()
        self._stages.interrupt()
        if self._phrases:
            self._phrases.interrupt()

    def dismiss(self, features: Floats, alert: str = "", looks: SecondLooks | None = None) -> None:
        """These features, (segments, width), raised a false alarm: learn that they are normal."""
        if not len(features):
            return
        calibration = copy.deepcopy(self._stages.calibration)
        if calibration:
            calibration.forget_recent()
        inputs, logits = replay(self._model, calibration, features, looks, self.threshold)
        embeddings = inputs[:, : self._model.head.shape.width]
        self._suppress(list(zip(embeddings, logits, strict=True)), math.inf, alert)

    def retract(self, alert: str) -> None:
        """That alert was no false alarm after all: forget what it taught."""
        self._suppressions.withdraw(alert)

    def saved_baseline(self) -> bytes:
        """This camera's baseline and suppressions, as plain versioned data."""
        return save_baseline(*self._saved_parts)

    @property
    def _saved_parts(self) -> tuple[Basis, Baseline, Suppressions]:
        watch = CameraSettings(watch=self._settings.phrases).model_dump_json(include={"watch"})
        basis = Basis(self._model.fingerprint, _baseline_settings(self._settings), watch)
        calibration = self._stages.calibration
        baseline = calibration.baseline if calibration else Baseline(self._model.params.baseline)
        return basis, baseline, self._suppressions

    def _embedding(self, stages: _Stages) -> Floats:
        return stages.segment.inputs[: self._model.head.shape.width]

    def _learn_what_became_normal(self) -> None:
        """Suppress a change, while it stays, once nothing abnormal has long described it."""
        stages, params, model = self._stages, self._model.params.suppressions, self._model
        keys = [key for key in self._alerts.open if key not in self._located]
        open_now = [key.event for key in keys]
        events = model.prompts.descriptions.events if model.prompts else ()
        is_lasting = any(event.lasting and event.key in open_now for event in events)
        is_protected = is_lasting and not model.params.calibration.pulls_lasting
        if not open_now or stages.segment.matches or is_protected:
            self._unexplained.clear()
            return
        self._unexplained.append((self._embedding(stages), stages.logits + self._discount))
        if len(self._unexplained) < params.unexplained_segments:
            return
        self._suppress(self._unexplained[len(self._unexplained) // 2 :], params.patience_segments)
        for key in keys:
            self._alerts.close(key, BECAME_NORMAL)
        self._unexplained.clear()

    def _suppress(
        self, scored: Sequence[tuple[Floats, Floats]], patience: float, alert: str = ""
    ) -> None:
        """From each segment's embedding and logits. Phrases on crops are never suppressed."""
        if not scored:
            return
        if self._phrases or self._model.params.carry_over:
            values = np.array([logits[: len(self._stages.built_in)] for _, logits in scored])
        else:
            values = np.array([logits.max(keepdims=True) for _, logits in scored])
        embeddings = np.array([embedding for embedding, _ in scored])
        self._suppressions.add(embeddings, values - logit(self.threshold), patience, alert)


def _baseline_settings(settings: CameraSettings) -> str:
    """The settings that a camera's baseline depends on."""
    # Baselines from 0.1.0 do not name these.
    newer = [key for key in ("rotate", "privacy") if getattr(settings, key)]
    return settings.model_dump_json(include={"normal", "ignore", *newer})


def new_calibration(
    model: Model, settings: CameraSettings, weights: Path | None = None
) -> Calibration | None:
    if model.prompts:
        params = model.params
        vocabulary = Vocabulary(model.prompts, params.prompts, settings, weights)
        return Calibration(vocabulary, params.calibration, params.baseline, params.motion_cues)
    if settings.phrases or settings.watch or settings.normal:
        raise InputError("this model has no prompts, so it cannot use watch or normal phrases")
    return None


def head_inputs(model: Model | None, features: Features) -> Floats:
    """What the head sees of one video that starts afresh: (segments, width + cues)."""
    calibration = new_calibration(model, CameraSettings()) if model else None
    if calibration is None:
        return features.values
    return np.stack([calibration.step(vector).inputs for vector in features.values])


def replay(
    model: Model,
    calibration: Calibration | None,
    features: Floats,
    looks: SecondLooks | None,
    threshold: float,
) -> tuple[Floats, Floats]:
    """Each segment's head inputs and event logits, with no suppressions and no alerts."""
    stages, inputs, logits = _Stages(model, calibration), [], []
    for index, vector in enumerate(features):
        stages.begin(vector)
        stages.finish(looks(index) if stages.needs_look(threshold) and looks else None)
        inputs.append(stages.segment.inputs)
        logits.append(stages.logits)
    return np.stack(inputs), np.stack(logits)


def stream_scores(
    model: Model,
    features: Features,
    settings: CameraSettings | None = None,
    weights: Path | None = None,
    device: str = "auto",
) -> Iterator[SegmentScore]:
    """The scores of one video that starts afresh. A second look is taken only when reached."""
    scorer, looks = Scorer(model, settings, None, weights, device), features.second_looks
    settings = settings or CameraSettings()
    has_zones = any(rule.zone for rule in settings.rules)
    needs_pictures = has_zones or (settings.phrases and model.params.phrases)
    segments = features.segments() if needs_pictures and features.segments else iter(())
    for index, (time, vector) in enumerate(zip(features.spans[:, 1], features.values, strict=True)):
        is_due = scorer.begin(time, vector, next(segments, None))
        yield scorer.finish(looks(index) if is_due and looks else None)


def score_features(
    model: Model,
    features: Features,
    settings: CameraSettings | None = None,
    weights: Path | None = None,
    device: str = "auto",
) -> Sequence[SegmentScore]:
    with one_thread():
        return list(stream_scores(model, features, settings, weights, device))
