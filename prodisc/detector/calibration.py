"""Weighs features against their camera's baseline, which gives the head its inputs."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt, PositiveFloat

from prodisc.detector.baseline import Baseline, BaselineParams, ViewBaseline
from prodisc.detector.motion_cues import MotionCueParams, MotionCues, MotionCueTracker
from prodisc.detector.prompts import Vocabulary
from prodisc.features import LOOK, MOTION, ROI, Floats, MotionFigures
from prodisc.params import Params
from prodisc.settings import Fraction


class CalibrationParams(Params):
    # A view that always looks alarming is pulled most of the way down to the typical logit. A bland
    # one is not pulled up, or anyone who walked into an empty room would stand out.
    typical_logit: float
    pull: Fraction
    half_trust_segments: PositiveFloat  # for watch phrases
    event_half_trust_segments: PositiveFloat
    pulls_lasting: bool  # if not, a fall or a fire never counts for less because it has lasted
    phrase_weight: float  # of a built-in event's phrases, beside its motion cues
    pooled: bool  # the highest event is given the evidence of them all
    largest_step: float
    match_logit: float  # a description matches when it rivals the normal ones
    match_rise: float  # and is this far over the baseline
    alarming: float
    brief_segments: int  # briefer matches slowly join the baseline: every bus may look like that
    logits_kept: float = Field(ge=0, lt=1)  # the share of a fall in the logits that is held back
    calm: float
    settling_segments: NonNegativeInt
    cue_scale: float


@dataclass(frozen=True)
class Calibrated:
    inputs: Floats  # for the head: the embedding, the prior logit, then the other cues
    by_event: Floats  # a logit for each of the vocabulary's events
    descriptions: list[str]  # the closest phrase of each
    matches: bool  # some abnormal description matches
    again: NDArray[np.bool_]  # the events whose motion has just happened afresh
    terms: Floats  # (events, 1 + cues): what the phrase weight and the motion weights multiply


def count_cues(events: int) -> int:
    return 1 + 2 * events + len(MotionCues._fields)


class Calibration:
    """One per camera. It never looks at the head, so training sees what serving will."""

    _calibrated: Floats
    _matched_for: Floats  # segments

    def __init__(
        self,
        vocabulary: Vocabulary,
        params: CalibrationParams,
        baseline: BaselineParams,
        motion_cues: MotionCueParams,
    ) -> None:
        self.vocabulary, self.baseline = vocabulary, Baseline(baseline)
        self._params, self._cue_params = params, motion_cues
        self._memory_segments = baseline.memory_segments
        self.forget_recent()
        self.use(vocabulary)

    def use(self, vocabulary: Vocabulary, keep_phrases: bool = True) -> None:
        """Change the phrases, and start a baseline for the new ones. All else carries on."""
        before = self.vocabulary.events[: None if keep_phrases else vocabulary.built_in]
        places = [before.index(event) if event in before else -1 for event in vocabulary.events]
        self.vocabulary = vocabulary
        events = vocabulary.events
        self._biases = np.array([event.bias for event in events])
        self._lasting = np.array([event.lasting for event in events])
        self._falls = np.array([event.drop > 0 for event in events])
        self._weights = np.array([[getattr(k, cue) for cue in MotionCues._fields] for k in events])

        params, is_built_in = self._params, np.arange(len(events)) < vocabulary.built_in
        self._phrase_weights = np.where(is_built_in, params.phrase_weight, 1)
        self._pulls = params.pull * (params.pulls_lasting | ~(is_built_in & self._lasting))
        self._half_trust = np.where(
            is_built_in, params.event_half_trust_segments, params.half_trust_segments
        )

        def refit(values: Floats, fill: float = 0) -> Floats:
            return np.append(values, np.float32(fill))[places]

        self._calibrated = refit(self._calibrated, -np.inf)
        self._matched_for = refit(self._matched_for)
        for view in self.baseline.views:
            view.logits, view.seen = refit(view.logits), refit(view.seen)

    def forget_recent(self) -> None:
        """Drop the last few seconds, and keep the baseline."""
        self._motion_cues = MotionCueTracker(self._cue_params, self._memory_segments)
        self._look: Floats | None = None
        self._since_light_jump = 2 * self._params.settling_segments
        self._calibrated = np.full(len(self.vocabulary.events), -np.inf, np.float32)
        self._matched_for = np.zeros_like(self._calibrated)

    def interrupt(self) -> None:
        """The same, for a gap in this camera's pictures."""
        motion_cues = self._motion_cues
        self.forget_recent()
        motion_cues.interrupt()
        self._motion_cues = motion_cues

    def step(self, vector: Floats) -> Calibrated:
        params = self._params
        logits, descriptions, crowd = self.vocabulary.match(vector)
        view = self.baseline.find(vector[LOOK], len(logits))
        # An event that is under way when a view is first seen must not become its baseline.
        view.logits = np.where(view.seen > 0, view.logits, np.minimum(logits, params.match_logit))
        rise = logits - view.logits
        matches = (logits > params.match_logit) & (rise > params.match_rise)

        settling = self._light_is_settling(vector[LOOK])
        figures = MotionFigures() if settling else MotionFigures(*vector[MOTION].tolist())
        motion = self._motion_cues.step(figures, view, bool(matches[self._falls].any()), crowd)
        corrected = logits - self._correction(view)
        calibrated = self._phrase_weights * corrected + self._biases + self._weights @ motion
        if settling:
            calibrated = np.minimum(calibrated, np.maximum(self._calibrated, params.calm))
        fall = np.maximum(self._calibrated - calibrated, 0)
        self._calibrated = calibrated + params.logits_kept * fall

        # A shop that looks like a robbery while nothing moves is only a shop.
        possible = self._lasting | (vector[MOTION].any() or settling)
        self._update_baseline(view, rise, matches & possible & (self._calibrated > params.alarming))
        by_event = self._calibrated.astype(np.float32)
        inputs = self._head_inputs(vector, by_event, logits, motion)
        again = self._falls & self._motion_cues.is_dropping
        terms = np.column_stack([corrected, np.tile(motion, (len(logits), 1))])
        return Calibrated(inputs, by_event, descriptions, bool(matches.any()), again, terms)

    def _light_is_settling(self, look: Floats) -> bool:
        """True just after the light jumps, but for half the time at most: a fire flickers too."""
        self._since_light_jump += 1
        rested = self._since_light_jump >= 2 * self._params.settling_segments
        if rested and self._look is not None and self.baseline.light_jumped(self._look, look):
            self._since_light_jump = 0
        self._look = look
        return self._since_light_jump < self._params.settling_segments

    def _update_baseline(
        self, view: ViewBaseline, rise: Floats, happening: NDArray[np.bool_]
    ) -> None:
        self._matched_for = np.where(happening, self._matched_for + 1, self._matched_for // 2)
        view.seen = np.minimum(view.seen + 1, self._memory_segments)
        rates = np.where(happening, 1 / self._memory_segments, 1 / view.seen)
        rates[self._matched_for > self._params.brief_segments] = 0
        step = rates * np.minimum(rise, self._params.largest_step)
        view.logits = (view.logits + step).astype(np.float32)

    def _head_inputs(
        self, vector: Floats, calibrated: Floats, logits: Floats, motion: MotionCues
    ) -> Floats:
        built_in = slice(self.vocabulary.built_in)
        prior = np.logaddexp.reduce(calibrated[built_in])
        scale = self._params.cue_scale
        cues = (prior, *scale * calibrated[built_in], *scale * logits[built_in], *motion)
        # The ROI tells of what happens, and the scene mostly of where: a head would learn places.
        return np.concatenate([vector[ROI], cues], dtype=np.float32)

    def _correction(self, view: ViewBaseline) -> Floats:
        trust = view.seen / (view.seen + self._half_trust)
        excess = np.maximum(view.logits - self._params.typical_logit, 0)
        return np.asarray(self._pulls * trust * excess, np.float32)
