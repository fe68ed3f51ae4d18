"""Matches a row against a model's descriptions and the operator's own phrases."""

import re
from pathlib import Path

import numpy as np

from prodisc.detector.prompts import Kind, Prompts, embed_phrases
from prodisc.features import FOCUS, SCENE, Floats
from prodisc.settings import CameraSettings

_CLIP_LOGIT_SCALE = 100
# The operator knows the site, so their words count for more than ours.
_NORMAL_DISCOUNT = 3.0
# The discount grows from none to whole as their phrase gains on a kind's closest, in logits.
_NORMAL_LEAD = (-1.5, 0.0)
# It stops here, so that what motion alone shows, such as a panic, still counts.
_DISCOUNT_FLOOR = -3.0
_FILLERS = {"a", "an", "the", "any", "some"}
_PERSONS = "people someone somebody anyone anybody human man men woman women intruder trespasser"
_SYNONYMS = {"vehicle": "car"} | dict.fromkeys(_PERSONS.split(), "person")


class Vocabulary:
    """The model's kinds of event, then one more kind for each `watch` phrase."""

    def __init__(
        self, prompts: Prompts, settings: CameraSettings, weights: Path | None = None
    ) -> None:
        known = prompts.descriptions
        watched = [Kind(name=phrase, phrases=(phrase,), lasting=True) for phrase in settings.watch]
        self.kinds = (*known.kinds, *watched)
        self.built_in = len(known.kinds)
        own = (*settings.watch, *settings.normal)
        self._phrases = (*known.phrases, *own)
        self._embeddings = np.vstack([prompts.embeddings, embed_phrases(own, weights)])
        # (kinds, phrases): which phrases speak against each kind, which for it, and which name it.
        self._against = np.tile(self._among(known.normal), (len(self.kinds), 1)).astype(float)
        self._for = np.array([self._among(kind.phrases) for kind in self.kinds])
        self._described_by = self._for.copy()
        for index, phrase in enumerate(settings.watch, self.built_in):
            # To someone watching for "a person", "a person standing" is a case of it, not normal.
            cases = self._among(
                tuple(each for each in known.normal if _words(phrase) <= _words(each))
            )
            if cases.sum() < self._against[index].sum():
                self._for[index] |= cases
                self._against[index, cases] = 0
        self._own_normal = slice(len(self._phrases) - len(settings.normal), None)
        self._against[:, self._own_normal] = 1

    def match(self, row: Floats) -> tuple[Floats, list[str]]:
        """Each kind's logit against normal, and its closest phrase."""
        logits = _CLIP_LOGIT_SCALE * self._embeddings @ np.column_stack([row[SCENE], row[FOCUS]])
        odds = np.exp(logits - logits.max(), dtype=float)
        by_kind = np.log((self._for @ odds) / (self._against @ odds)).mean(axis=1)
        likeness = logits.mean(axis=1)
        closest = np.where(self._described_by, likeness, -np.inf).argmax(axis=1)
        if (ordinary := likeness[self._own_normal]).size:
            lead = ordinary.max() - likeness[closest]
            discounted = by_kind - np.interp(lead, _NORMAL_LEAD, (0, _NORMAL_DISCOUNT))
            by_kind = np.maximum(discounted, np.minimum(by_kind, _DISCOUNT_FLOOR))
        return by_kind.astype(np.float32), [self._phrases[index] for index in closest]

    def _among(self, phrases: tuple[str, ...]) -> np.typing.NDArray[np.bool_]:
        return np.isin(self._phrases, phrases)


def _words(phrase: str) -> set[str]:
    """Its words in the singular, without fillers, and with one name for each thing."""
    words = set(re.findall(r"\w+", phrase.lower())) - _FILLERS
    singulars = {word.removesuffix("s") for word in words}
    # Never empty, or every normal phrase would be a case of it.
    return {_SYNONYMS.get(word, word) for word in singulars} or {phrase}
