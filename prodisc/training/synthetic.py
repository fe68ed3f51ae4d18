"""Synthetic examples of events, made from calm footage and a model's descriptions."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from prodisc.detector.model import Model
from prodisc.detector.prompts import Prompts
from prodisc.detector.scoring import head_inputs
from prodisc.features import CLIP_WIDTH, ROI, SCENE, Features, Floats
from prodisc.training.bags import Bag

SCENERY_SEGMENTS = 48  # how much of a calm video is enough to make them from
_SYNTHETIC_SEGMENTS = 24
# How far towards a phrase a real event moves a picture's embedding.
_SHIFTS = (0.15, 0.3)


def synthetic_bags(
    calm: Sequence[Floats], model: Model, random: np.random.Generator, per_class: int
) -> Iterator[Bag]:
    """Of every event."""
    assert model.prompts, "a model without prompts has no descriptions to turn towards"
    events = range(len(model.prompts.descriptions.events))
    for features, abnormal in synthetic_features(calm, model.prompts, random, per_class, events):
        yield Bag([head_inputs(model, features)], abnormal)


def synthetic_features(
    calm: Sequence[Floats],
    prompts: Prompts,
    random: np.random.Generator,
    per_class: int,
    events: Collection[int],
) -> Iterator[tuple[Features, bool]]:
    """Calm footage that turns towards a description of one of these events, and whether it did.

    Half turn towards a normal description, so that the turn itself gives nothing away.
    """
    abnormal, normal = np.split(prompts.embeddings, [-len(prompts.descriptions.normal)])
    wanted = [
        index in events
        for index, event in enumerate(prompts.descriptions.events)
        for _ in event.phrases
    ]
    for is_abnormal, phrases in ((True, abnormal[wanted]), (False, normal)):
        for phrase in np.resize(random.permutation(phrases), (per_class, CLIP_WIDTH)):
            video = calm[int(random.integers(len(calm)))]
            start = random.integers(max(1, len(video) - _SYNTHETIC_SEGMENTS))
            values = video[start : start + _SYNTHETIC_SEGMENTS].copy()
            shift = random.uniform(*_SHIFTS) * (phrase - normal.mean(axis=0))
            for part in (SCENE, ROI):
                turned = values[len(values) // 2 :, part]
                turned += shift
                turned /= np.linalg.norm(turned, axis=1, keepdims=True)
            yield Features.evenly(values), is_abnormal
