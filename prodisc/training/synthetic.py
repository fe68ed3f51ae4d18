"""Synthetic examples of events, made from calm footage and a model's descriptions."""

from collections.abc import Iterator, Sequence

import numpy as np

from prodisc.detector.model import Model
from prodisc.detector.scoring import head_inputs
from prodisc.features import CLIP_WIDTH, ROI, SCENE, Features, Floats
from prodisc.training.bags import Bag, PreparedVideo

_SYNTHETIC_SEGMENTS = 24
# How far towards a phrase a real event moves a picture's embedding.
_SHIFTS = (0.15, 0.3)


def synthesise(
    videos: Sequence[PreparedVideo], model: Model, per_class: int, seed: int
) -> list[Bag]:
    """Every event in these scenes. Without them, a head forgets the events that it lacks."""
    scenery = [item.scenery for item in videos if item.scenery is not None]
    return list(synthetic_bags(scenery, model, np.random.default_rng(seed), per_class))


def synthetic_bags(
    calm: Sequence[Floats], model: Model, random: np.random.Generator, per_class: int
) -> Iterator[Bag]:
    """Calm footage that turns towards a description, for the events that we have no footage of.

    Half turn towards a normal description, so that the turn itself gives nothing away.
    """
    prompts = model.prompts
    assert prompts, "a model without prompts has no descriptions to turn towards"
    abnormal, normal = np.split(prompts.embeddings, [-len(prompts.descriptions.normal)])
    for is_abnormal, phrases in ((True, abnormal), (False, normal)):
        for phrase in np.resize(random.permutation(phrases), (per_class, CLIP_WIDTH)):
            video = calm[int(random.integers(len(calm)))]
            start = random.integers(max(1, len(video) - _SYNTHETIC_SEGMENTS))
            values = video[start : start + _SYNTHETIC_SEGMENTS].copy()
            shift = random.uniform(*_SHIFTS) * (phrase - normal.mean(axis=0))
            for part in (SCENE, ROI):
                turned = values[len(values) // 2 :, part]
                turned += shift
                turned /= np.linalg.norm(turned, axis=1, keepdims=True)
            yield Bag([head_inputs(model, Features.evenly(values))], is_abnormal)
