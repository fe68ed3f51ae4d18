"""Descriptions of events and of normal scenes, their embeddings, and how features match them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat

from prodisc.encoder import embed_texts
from prodisc.encoder.backbone import VIT_B16, Backbone
from prodisc.features import CLIP_WIDTH, ROI, SCENE, Floats
from prodisc.params import Params
from prodisc.settings import CameraSettings

# Loading the text tower takes seconds, and many cameras share their phrases.
_embedded: dict[tuple[tuple[str, ...], Path | None, Backbone], dict[str, Floats]] = {}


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
    offset: float = 0  # added after the head, so that calibrating leaves its inputs alone
    gate: float = 0  # a first score this many logits under the threshold gets no second look
    needs_both: bool = False  # of a second look's two pictures, the less alarming one counts
    second_look_bias: float = 0  # added whenever a second look counts
    head_share: float = 1  # of the head's correction; 0 leaves the event as it was before training

    @property
    def key(self) -> str:
        """What alerts call it. Format 1 models have longer names for two."""
        return {"road accident": "crash", "fire or smoke": "fire"}.get(self.name, self.name)


class Descriptions(Params):
    events: tuple[Event, ...] = Field(min_length=1, alias="kinds")
    normal: tuple[str, ...] = Field(min_length=1)
    # The phrases, among those above, that show several people. Only they can scatter.
    crowd: tuple[str, ...] = ()

    @property
    def phrases(self) -> tuple[str, ...]:
        return (*(phrase for event in self.events for phrase in event.phrases), *self.normal)


@dataclass(frozen=True)
class Prompts:
    descriptions: Descriptions
    embeddings: Floats  # (phrases, 512), in the order of descriptions.phrases
    second_look: Floats | None = None  # (phrases, 768)


class Match(NamedTuple):
    logits: Floats  # each event's, against normal
    descriptions: list[str]  # each event's closest phrase
    crowd: float | None  # the chance that several people are in view, if the model can tell


def embed_phrases(
    phrases: Sequence[str],
    templates: tuple[str, ...],
    weights: Path | None = None,
    backbone: Backbone = VIT_B16,
) -> Floats:
    """Each phrase's unit embedding: the mean over the templates."""
    known = _embedded.setdefault((templates, weights, backbone), {})
    new = [phrase for phrase in dict.fromkeys(phrases) if phrase not in known]
    if new:
        texts = [template.replace("{}", phrase) for phrase in new for template in templates]
        means = embed_texts(texts, weights, backbone).reshape(len(new), len(templates), -1).mean(1)
        for phrase, mean in zip(new, means, strict=True):
            known[phrase] = mean / np.linalg.norm(mean)
    return np.array([known[phrase] for phrase in phrases], np.float32)


class Vocabulary:
    """The model's events, then one more for each of the camera's phrases."""

    def __init__(
        self,
        prompts: Prompts,
        params: PromptParams,
        settings: CameraSettings,
        weights: Path | None = None,
    ) -> None:
        self._params, known = params, prompts.descriptions
        names = {event.key for event in known.events}
        watch = [phrase for phrase in settings.phrases if phrase not in names]
        watched = [Event(name=phrase, phrases=(phrase,), lasting=True) for phrase in watch]
        self.events = (*known.events, *watched)
        self.built_in = len(known.events)
        own = (*watch, *settings.normal)
        self._phrases = (*known.phrases, *own)
        own_embeddings = embed_phrases(own, params.templates, weights).reshape(-1, CLIP_WIDTH)
        self._embeddings = np.vstack([prompts.embeddings, own_embeddings])
        # (events, phrases): which phrases speak against each event, for it, and which name it.
        self._against = np.tile(self._among(known.normal), (len(self.events), 1)).astype(float)
        self._for = np.array([self._among(event.phrases) for event in self.events])
        self._described_by = self._for.copy()
        for index, phrase in enumerate(watch, self.built_in):
            # To someone watching for "a person", "a person standing" is a case of it, not normal.
            cases = self._among(
                tuple(each for each in known.normal if self._words(phrase) <= self._words(each))
            )
            if cases.sum() < self._against[index].sum():
                self._for[index] |= cases
                self._against[index, cases] = 0
        self._own_normal = slice(len(self._phrases) - len(settings.normal), None)
        self._against[:, self._own_normal] = 1
        self._second_look, self._discounts = prompts.second_look, np.zeros(len(self.events))
        self._crowd = self._among(known.crowd)
        self._crowd_or_normal = self._among((*known.crowd, *known.normal))

    def match(self, vector: Floats) -> Match:
        params = self._params
        logits = (
            params.logit_scale * self._embeddings @ np.column_stack([vector[SCENE], vector[ROI]])
        )
        by_event, likeness = _log_odds(logits, self._for, self._against).mean(1), logits.mean(1)
        closest = np.where(self._described_by, likeness, -np.inf).argmax(axis=1)
        self._discounts = np.zeros(len(by_event))
        if (ordinary := likeness[self._own_normal]).size:
            lead = ordinary.max() - likeness[closest]
            self._discounts = np.interp(lead, params.normal_lead, (0, params.normal_discount))
            by_event = self._discounted(by_event)
        crowd = None
        if self._crowd.any():
            crowd = float(np.exp(_log_odds(logits, self._crowd, self._crowd_or_normal).mean()))
        return Match(by_event.astype(np.float32), [self._phrases[each] for each in closest], crowd)

    def match_second_look(self, embeddings: Floats) -> Match:
        """For the built-in events. `normal` phrases lower it as they did the latest `match`."""
        assert self._second_look is not None
        logits = self._params.logit_scale * self._second_look @ embeddings.T
        known = np.s_[: self.built_in, : len(logits)]
        by_picture = _log_odds(logits, self._for[known], self._against[known])
        needs_both = [event.needs_both for event in self.events[: self.built_in]]
        by_event = self._discounted(np.where(needs_both, by_picture.min(1), by_picture.mean(1)))
        closest = np.where(self._described_by[known], logits.mean(axis=1), -np.inf).argmax(axis=1)
        return Match(by_event, [self._phrases[each] for each in closest], None)

    def _discounted(self, logits: Floats) -> Floats:
        lowered = logits - self._discounts[: len(logits)]
        floor = np.minimum(logits, self._params.discount_floor)
        return np.asarray(np.maximum(lowered, floor), np.float32)

    def _among(self, phrases: tuple[str, ...]) -> NDArray[np.bool_]:
        return np.isin(self._phrases, phrases)

    def _words(self, phrase: str) -> set[str]:
        """Its words in the singular, without fillers, and with one name for each thing."""
        words = set(re.findall(r"\w+", phrase.lower())) - set(self._params.fillers)
        singulars = {word.removesuffix("s") for word in words}
        # Never empty, or every normal phrase would be a case of it.
        return {self._params.synonyms.get(word, word) for word in singulars} or {phrase}


def _log_odds(logits: Floats, among: NDArray[Any], against: NDArray[Any]) -> Floats:
    """From (phrases, pictures), and weights over the phrases. One for each picture."""
    odds = np.exp(logits - logits.max(), dtype=float)
    log_odds: Floats = np.log((among @ odds) / (against @ odds))
    return log_odds
