"""Descriptions of events and of normal scenes, their embeddings, and how features match them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import Field, PositiveFloat

from prodisc.encoder import embed_texts
from prodisc.features import CLIP_WIDTH, ROI, SCENE, Floats
from prodisc.params import Params
from prodisc.settings import CameraSettings

# Loading the text tower takes seconds, and many cameras share their phrases.
_embedded: dict[tuple[tuple[str, ...], Path | None], dict[str, Floats]] = {}


class PromptParams(Params):
    templates: tuple[str, ...] = Field(min_length=1)  # each with {} where a phrase goes
    logit_scale: PositiveFloat
    normal_discount: float  # the operator knows the site, so their words count for more than ours
    normal_lead: tuple[float, float]  # it grows from none to whole as their phrase gains this lead
    discount_floor: float  # it stops here, so that what motion alone shows still counts
    fillers: tuple[str, ...]
    synonyms: dict[str, str]


class Event(Params):
    """An event: how it looks, and the logits that each motion cue adds to it."""

    name: str
    phrases: tuple[str, ...] = Field(min_length=1)
    lasting: bool = Field(default=False, description="It goes on when nothing moves.")
    bias: float = 0
    jolt: float = 0
    extent: float = 0
    surge: float = 0
    scatter: float = 0
    drop: float = 0


class Descriptions(Params):
    events: tuple[Event, ...] = Field(min_length=1, alias="kinds")
    normal: tuple[str, ...] = Field(min_length=1)

    @property
    def phrases(self) -> tuple[str, ...]:
        return (*(phrase for event in self.events for phrase in event.phrases), *self.normal)


@dataclass(frozen=True)
class Prompts:
    descriptions: Descriptions
    embeddings: Floats  # (phrases, 512), in the order of descriptions.phrases


def embed_phrases(
    phrases: Sequence[str], templates: tuple[str, ...], weights: Path | None = None
) -> Floats:
    """Each phrase's unit embedding: the mean over the templates."""
    known = _embedded.setdefault((templates, weights), {})
    new = [phrase for phrase in dict.fromkeys(phrases) if phrase not in known]
    if new:
        texts = [template.replace("{}", phrase) for phrase in new for template in templates]
        means = embed_texts(texts, weights).reshape(len(new), -1, CLIP_WIDTH).mean(axis=1)
        for phrase, mean in zip(new, means, strict=True):
            known[phrase] = mean / np.linalg.norm(mean)
    return np.array([known[phrase] for phrase in phrases], np.float32).reshape(-1, CLIP_WIDTH)


class Vocabulary:
    """The model's events, then one more for each `watch` phrase."""

    def __init__(
        self,
        prompts: Prompts,
        params: PromptParams,
        settings: CameraSettings,
        weights: Path | None = None,
    ) -> None:
        self._params, known = params, prompts.descriptions
        watched = [Event(name=phrase, phrases=(phrase,), lasting=True) for phrase in settings.watch]
        self.events = (*known.events, *watched)
        self.built_in = len(known.events)
        own = (*settings.watch, *settings.normal)
        self._phrases = (*known.phrases, *own)
        own_embeddings = embed_phrases(own, params.templates, weights)
        self._embeddings = np.vstack([prompts.embeddings, own_embeddings])
        # (events, phrases): which phrases speak against each event, for it, and which name it.
        self._against = np.tile(self._among(known.normal), (len(self.events), 1)).astype(float)
        self._for = np.array([self._among(event.phrases) for event in self.events])
        self._described_by = self._for.copy()
        for index, phrase in enumerate(settings.watch, self.built_in):
            # To someone watching for "a person", "a person standing" is a case of it, not normal.
            cases = self._among(
                tuple(each for each in known.normal if self._words(phrase) <= self._words(each))
            )
            if cases.sum() < self._against[index].sum():
                self._for[index] |= cases
                self._against[index, cases] = 0
        self._own_normal = slice(len(self._phrases) - len(settings.normal), None)
        self._against[:, self._own_normal] = 1

    def match(self, vector: Floats) -> tuple[Floats, list[str]]:
        """Each event's logit against normal, and its closest phrase."""
        params, pictures = self._params, np.column_stack([vector[SCENE], vector[ROI]])
        logits = params.logit_scale * self._embeddings @ pictures
        odds = np.exp(logits - logits.max(), dtype=float)
        by_event = np.log((self._for @ odds) / (self._against @ odds)).mean(axis=1)
        likeness = logits.mean(axis=1)
        closest = np.where(self._described_by, likeness, -np.inf).argmax(axis=1)
        if (ordinary := likeness[self._own_normal]).size:
            lead = ordinary.max() - likeness[closest]
            discounted = by_event - np.interp(lead, params.normal_lead, (0, params.normal_discount))
            by_event = np.maximum(discounted, np.minimum(by_event, params.discount_floor))
        return by_event.astype(np.float32), [self._phrases[index] for index in closest]

    def _among(self, phrases: tuple[str, ...]) -> np.typing.NDArray[np.bool_]:
        return np.isin(self._phrases, phrases)

    def _words(self, phrase: str) -> set[str]:
        """Its words in the singular, without fillers, and with one name for each thing."""
        words = set(re.findall(r"\w+", phrase.lower())) - set(self._params.fillers)
        singulars = {word.removesuffix("s") for word in words}
        # Never empty, or every normal phrase would be a case of it.
        return {self._params.synonyms.get(word, word) for word in singulars} or {phrase}
