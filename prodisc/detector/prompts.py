"""Descriptions of abnormal and normal scenes, and their CLIP text embeddings."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from prodisc.encoder import embed_texts
from prodisc.features import CLIP_WIDTH, Floats

TEMPLATES = ("security camera footage of {}", "a cctv still showing {}", "a photo of {}")

# Loading the text tower takes seconds, and many cameras share their phrases.
_embedded: dict[tuple[str, Path | None], Floats] = {}


class Kind(BaseModel):
    """A kind of event: how it looks, and the logits that each motion cue adds to it."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    phrases: tuple[str, ...] = Field(min_length=1)
    lasting: bool = Field(default=False, description="It goes on when nothing moves.")
    bias: float = 0
    jolt: float = 0
    extent: float = 0
    surge: float = 0
    scatter: float = 0
    drop: float = 0


class Descriptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    kinds: tuple[Kind, ...] = Field(min_length=1)
    normal: tuple[str, ...] = Field(min_length=1)

    @property
    def phrases(self) -> tuple[str, ...]:
        return (*(phrase for kind in self.kinds for phrase in kind.phrases), *self.normal)


@dataclass(frozen=True)
class Prompts:
    descriptions: Descriptions
    embeddings: Floats  # (phrases, 512), in the order of descriptions.phrases


def embed_phrases(phrases: Sequence[str], weights: Path | None = None) -> Floats:
    """Each phrase's unit embedding: the mean over the templates."""
    new = [phrase for phrase in dict.fromkeys(phrases) if (phrase, weights) not in _embedded]
    if new:
        texts = [template.format(phrase) for phrase in new for template in TEMPLATES]
        means = embed_texts(texts, weights).reshape(len(new), -1, CLIP_WIDTH).mean(axis=1)
        for phrase, mean in zip(new, means, strict=True):
            _embedded[phrase, weights] = mean / np.linalg.norm(mean)
    embeddings = [_embedded[phrase, weights] for phrase in phrases]
    return np.array(embeddings, np.float32).reshape(-1, CLIP_WIDTH)
