"""The starter model: a head trained on a little footage, and on descriptions of all the rest."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import yaml

from prodisc.detector.calibration import count_cues
from prodisc.detector.head import HeadShape
from prodisc.detector.model import Model
from prodisc.detector.prompts import Descriptions, Prompts, embed_phrases
from prodisc.detector.scoring import head_inputs
from prodisc.features import CAMERA_FEATURES, CLIP_WIDTH, FOCUS, SCENE, Features, Floats
from prodisc.training.bags import Bag
from prodisc.training.examples import Example
from prodisc.training.fit import fit
from prodisc.training.recipe import Recipe

PHRASES_PATH = Path(__file__).with_name("starter_phrases.yaml")
# An even mean over the window would be late for a fall.
WINDOW, FADE = 4, 0.25
UNCHOSEN_LEVEL = 0.5

IMAGINED_PER_CLASS = 208
_IMAGINED_SEGMENTS = 24
# How far towards a phrase a real event moves a picture's embedding.
_SHIFTS = (0.15, 0.3)


def starter_prompts() -> Prompts:
    descriptions = Descriptions.model_validate(yaml.safe_load(PHRASES_PATH.read_bytes()))
    # A model file holds them in half precision.
    return Prompts(descriptions, embed_phrases(descriptions.phrases).astype("f2").astype("f4"))


def build_starter(examples: Sequence[Example], seed: int = 0) -> Model:
    """Trained on these videos with MIL and PIDE. Its level is still to be chosen."""
    prompts = starter_prompts()
    bags = [Bag([head_inputs(prompts, each.views[0])], each.video.abnormal) for each in examples]
    calm = [each.views[0].values for each in examples if not each.video.abnormal]
    bags += imagined_bags(calm, prompts, np.random.default_rng(seed), IMAGINED_PER_CLASS)
    recipe = _recipe(count_cues(len(prompts.descriptions.kinds)))
    record = {
        "preset": "starter",
        "seed": seed,
        "recipe": recipe.record(),
        "trained_on": sorted(example.digest for example in examples),
    }
    return Model(fit(bags, recipe, seed), CAMERA_FEATURES, UNCHOSEN_LEVEL, prompts, record)


def _recipe(cues: int) -> Recipe:
    return Recipe(
        HeadShape(width=CLIP_WIDTH, cues=cues, window=WINDOW, fade=FADE),
        steps=100,
        videos_per_class=32,
        learning_rate=0.0003,
        weight_decay=0,
        label_aware=True,
        dropout=0.3,
        prior_dropout=0.15,
        averaged_share=0.5,
    )


def imagined_bags(
    calm: Sequence[Floats], prompts: Prompts, random: np.random.Generator, per_class: int
) -> Iterator[Bag]:
    """Calm footage that turns towards a description, for the events that we have no footage of.

    Half turn towards a normal description, so that the turn itself gives nothing away.
    """
    abnormal, normal = np.split(prompts.embeddings, [-len(prompts.descriptions.normal)])
    for is_abnormal, phrases in ((True, abnormal), (False, normal)):
        for phrase in np.resize(random.permutation(phrases), (per_class, CLIP_WIDTH)):
            video = calm[int(random.integers(len(calm)))]
            start = random.integers(max(1, len(video) - _IMAGINED_SEGMENTS))
            values = video[start : start + _IMAGINED_SEGMENTS].copy()
            shift = random.uniform(*_SHIFTS) * (phrase - normal.mean(axis=0))
            for part in (SCENE, FOCUS):
                turned = values[len(values) // 2 :, part]
                turned += shift
                turned /= np.linalg.norm(turned, axis=1, keepdims=True)
            yield Bag([head_inputs(prompts, Features.evenly(values))], is_abnormal)
