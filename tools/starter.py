"""Rebuilds the starter model: a head trained on a little footage, and on synthetic examples.

python -m tools.starter FOOTAGE
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
import yaml

from prodisc.commands import common
from prodisc.datasets.examples import Example
from prodisc.datasets.loading import read_data, stream_examples
from prodisc.detector.calibration import count_cues
from prodisc.detector.head import Head, HeadShape
from prodisc.detector.model import NEW_MODEL_PARAMS, STARTER_PATH, Model
from prodisc.detector.prompts import Descriptions, Prompts, embed_phrases
from prodisc.detector.scoring import head_inputs
from prodisc.evaluation.scored import ScoredVideo, score_example
from prodisc.evaluation.threshold import choose_for_share
from prodisc.features import CAMERA_FEATURES, CLIP_WIDTH
from prodisc.training.bags import Bag
from prodisc.training.crossval import assign_folds
from prodisc.training.fit import fit
from prodisc.training.recipe import Recipe
from prodisc.training.synthetic import synthetic_bags

PHRASES_PATH = Path(__file__).with_name("starter_phrases.yaml")
# An even mean over the window would be late for a fall.
WINDOW, FADE = 4, 0.25
UNCHOSEN_THRESHOLD = 0.5

SYNTHETIC_PER_CLASS = 208

# Only these have terms that let them train weights that we distribute.
TRAINING_FOLDERS = ("fights", "falls_home", "quiet")
# These have normal stretches long enough to tell a threshold by.
THRESHOLD_FOLDERS = ("street", "falls_lab", "falls_home", "crowd", "quiet")
FOLDS = 4
FALSE_SHARE = 0.04

Footage = Mapping[str, Sequence[Example]]


def starter_prompts() -> Prompts:
    descriptions = Descriptions.model_validate(yaml.safe_load(PHRASES_PATH.read_bytes()))
    # A model file holds them in half precision.
    embeddings = embed_phrases(descriptions.phrases, NEW_MODEL_PARAMS.prompts.templates)
    return Prompts(descriptions, embeddings.astype("f2").astype("f4"))


def build_starter(examples: Sequence[Example], seed: int = 0) -> Model:
    """Trained on these videos with MIL and PIDE. Its threshold is still to be chosen."""
    prompts = starter_prompts()
    recipe = _recipe(count_cues(len(prompts.descriptions.events)))
    model = Model(
        Head(recipe.shape), CAMERA_FEATURES, UNCHOSEN_THRESHOLD, prompts, {}, NEW_MODEL_PARAMS
    )
    bags = [Bag([head_inputs(model, each.views[0])], each.video.abnormal) for each in examples]
    calm = [each.views[0].values for each in examples if not each.video.abnormal]
    bags += synthetic_bags(calm, model, np.random.default_rng(seed), SYNTHETIC_PER_CLASS)
    record = {
        "preset": "starter",
        "seed": seed,
        "recipe": recipe.record(),
        "trained_on": sorted(example.digest for example in examples),
    }
    return replace(model, head=fit(bags, recipe, seed), training=record)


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


def read_footage(root: Path, folders: Sequence[str]) -> dict[str, list[Example]]:
    names = dict.fromkeys(folders)
    return {name: list(stream_examples(read_data(root / name), CAMERA_FEATURES)) for name in names}


class Starters:
    """The starter model, and for each video that trained it, one built without that group."""

    def __init__(self, footage: Footage, seed: int = 0) -> None:
        examples = [example for name in TRAINING_FOLDERS for example in footage[name]]
        folds = [
            fold
            for name in TRAINING_FOLDERS
            for fold in assign_folds([example.video for example in footage[name]], FOLDS, seed)
        ]
        self.whole = build_starter(examples, seed)
        self._held_out: dict[str, Model] = {}
        for held_out in range(FOLDS):
            rest = [each for each, fold in zip(examples, folds, strict=True) if fold != held_out]
            model = build_starter(rest, seed)
            for example, fold in zip(examples, folds, strict=True):
                if fold == held_out:
                    self._held_out[example.video.group] = model

    def score(self, example: Example, threshold: float | None = None) -> ScoredVideo:
        """By a model that never saw this video's group."""
        model = self._held_out.get(example.video.group, self.whole)
        return score_example(replace(model, threshold=threshold or model.threshold), example)


def release(
    footage: Annotated[Path, typer.Argument(help="The folder that holds the footage folders.")],
    out: Annotated[Path, typer.Option(help="The model file to write.")] = STARTER_PATH,
) -> None:
    """Train the starter model, and choose its threshold on videos that did not train it."""
    examples = read_footage(footage, (*TRAINING_FOLDERS, *THRESHOLD_FOLDERS))
    starters = Starters(examples)
    held_out = [starters.score(each) for name in THRESHOLD_FOLDERS for each in examples[name]]
    threshold = choose_for_share(held_out, FALSE_SHARE)
    replace(starters.whole, threshold=threshold).save(out)
    typer.echo(f"Wrote {out}, with the threshold {threshold}")


if __name__ == "__main__":
    common.run(release)
