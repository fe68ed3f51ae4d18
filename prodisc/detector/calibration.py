"""Weighs a row against its camera's own normal, which gives the head its inputs."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from prodisc.detector.baseline import MEMORY_SEGMENTS, View, Views, light_jumped
from prodisc.detector.motion_cues import MotionCues, MotionCueTracker
from prodisc.detector.vocabulary import Vocabulary
from prodisc.features import FOCUS, LOOK, MOTION, Floats, MotionFigures

# A view that always looks alarming is pulled most of the way down to this logit. A bland one
# is not pulled up, or anyone who walked into an empty room would stand out.
TYPICAL_LOGIT = -1.5
PULL = 0.8
_HALF_TRUST_SEGMENTS = 12
_LARGEST_STEP = 1.5

# A description matches when it rivals the normal ones and is well over the view's usual.
_MATCH_LOGIT, _MATCH_RISE = -0.5, 1.5
_ALARMING = -1.0
# Brief matches are learnt, slowly: on this camera they may be what every bus looks like.
_BRIEF_SEGMENTS = 20

_EVIDENCE_KEPT = 0.3
_CALM = -4.0
_SETTLING_SEGMENTS = 3
_CUE_SCALE = 0.25


@dataclass(frozen=True)
class Evidence:
    inputs: Floats  # for the head: the embedding, the prior logit, then the other cues
    by_kind: Floats  # a logit for each of the vocabulary's kinds
    descriptions: list[str]  # the closest phrase of each
    matches: bool  # some abnormal description matches


def count_cues(kinds: int) -> int:
    return 1 + 2 * kinds + len(MotionCues._fields)


class Calibration:
    """One per camera. It never looks at the head, so training sees what serving will."""

    _evidence: Floats
    _matched_for: Floats  # segments

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.views = Views()
        self.forget_recent()
        self.use(vocabulary)

    def use(self, vocabulary: Vocabulary) -> None:
        """Change the watch phrases, whose normal is learnt anew. All else carries on."""
        self.vocabulary = vocabulary
        kinds = vocabulary.kinds
        self._biases = np.array([kind.bias for kind in kinds])
        self._lasting = np.array([kind.lasting for kind in kinds])
        self._falls = np.array([kind.drop > 0 for kind in kinds])
        self._weights = np.array([[getattr(k, cue) for cue in MotionCues._fields] for k in kinds])

        def refit(values: Floats, fill: float = 0) -> Floats:
            new = np.full(len(kinds) - vocabulary.built_in, fill, np.float32)
            return np.append(values[: vocabulary.built_in], new)

        self._evidence = refit(self._evidence, -np.inf)
        self._matched_for = refit(self._matched_for)
        for view in self.views.known:
            view.usual, view.seen = refit(view.usual), refit(view.seen)

    def forget_recent(self) -> None:
        """Drop the last few seconds, and keep what is normal."""
        self._agitation = MotionCueTracker()
        self._look: Floats | None = None
        self._since_light_jump = 2 * _SETTLING_SEGMENTS
        self._evidence = np.full(len(self.vocabulary.kinds), -np.inf, np.float32)
        self._matched_for = np.zeros_like(self._evidence)

    def interrupt(self) -> None:
        """The same, for a gap in this camera's pictures."""
        agitation = self._agitation
        self.forget_recent()
        agitation.interrupt()
        self._agitation = agitation

    def step(self, row: Floats) -> Evidence:
        logits, descriptions = self.vocabulary.match(row)
        view = self.views.find(row[LOOK], len(logits))
        # An event that is under way when a view is first seen must not become its normal.
        view.usual = np.where(view.seen > 0, view.usual, np.minimum(logits, _MATCH_LOGIT))
        rise = logits - view.usual
        matches = (logits > _MATCH_LOGIT) & (rise > _MATCH_RISE)

        settling = self._light_is_settling(row[LOOK])
        figures = MotionFigures() if settling else MotionFigures(*row[MOTION].tolist())
        motion = self._agitation.step(figures, view, bool(matches[self._falls].any()))
        evidence = logits - _correction(view) + self._biases + self._weights @ motion
        if settling:
            evidence = np.minimum(evidence, np.maximum(self._evidence, _CALM))
        faded = evidence + _EVIDENCE_KEPT * (self._evidence - evidence)
        self._evidence = np.maximum(evidence, faded)

        # A shop that looks like a robbery while nothing moves is only a shop.
        possible = self._lasting | (row[MOTION].any() or settling)
        self._learn(view, rise, matches & possible & (self._evidence > _ALARMING))
        by_kind = self._evidence.astype(np.float32)
        inputs = self._head_inputs(row, by_kind, logits, motion)
        return Evidence(inputs, by_kind, descriptions, bool(matches.any()))

    def _light_is_settling(self, look: Floats) -> bool:
        """True just after the light jumps, but for half the time at most: a fire flickers too."""
        self._since_light_jump += 1
        rested = self._since_light_jump >= 2 * _SETTLING_SEGMENTS
        if rested and self._look is not None and light_jumped(self._look, look):
            self._since_light_jump = 0
        self._look = look
        return self._since_light_jump < _SETTLING_SEGMENTS

    def _learn(self, view: View, rise: Floats, happening: NDArray[np.bool_]) -> None:
        self._matched_for = np.where(happening, self._matched_for + 1, self._matched_for // 2)
        view.seen = np.minimum(view.seen + 1, MEMORY_SEGMENTS)
        rates = np.where(happening, 1 / MEMORY_SEGMENTS, 1 / view.seen)
        rates[self._matched_for > _BRIEF_SEGMENTS] = 0
        view.usual = (view.usual + rates * np.minimum(rise, _LARGEST_STEP)).astype(np.float32)

    def _head_inputs(
        self, row: Floats, evidence: Floats, logits: Floats, motion: MotionCues
    ) -> Floats:
        built_in = slice(self.vocabulary.built_in)
        prior = np.logaddexp.reduce(evidence[built_in])
        cues = (prior, *_CUE_SCALE * evidence[built_in], *_CUE_SCALE * logits[built_in], *motion)
        # The focus tells of what happens, and the scene mostly of where: a head would learn places.
        return np.concatenate([row[FOCUS], cues], dtype=np.float32)


def _correction(view: View) -> Floats:
    trust = view.seen / (view.seen + _HALF_TRUST_SEGMENTS)
    return np.asarray(PULL * trust * np.maximum(view.usual - TYPICAL_LOGIT, 0), np.float32)
