"""Rebuilds the starter model that ships, with its level.

python -m tools.starter_release FOOTAGE
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from prodisc.commands import common
from prodisc.detector.hysteresis import sigmoid
from prodisc.detector.model import STARTER_PATH, Model
from prodisc.evaluation.metrics import count_alerts
from prodisc.evaluation.scored import Scored, judge
from prodisc.features import CAMERA_FEATURES
from prodisc.training.crossval import assign_folds
from prodisc.training.examples import Example, stream_examples
from prodisc.training.labels import read_data
from tools.starter import build_starter

# Only these have terms that let them train weights that we distribute.
TRAINING_FOLDERS = ("fights", "falls_home", "quiet")
# These have normal stretches long enough to tell a level by.
LEVEL_FOLDERS = ("street", "falls_lab", "falls_home", "crowd", "quiet")
FOLDS = 4
FALSE_SHARE = 0.04
_LEVELS = [round(sigmoid(logit), 3) for logit in np.arange(5, -5, -0.05)]

Footage = Mapping[str, Sequence[Example]]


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
        self._blind_to: dict[str, Model] = {}
        for held_out in range(FOLDS):
            rest = [each for each, fold in zip(examples, folds, strict=True) if fold != held_out]
            model = build_starter(rest, seed)
            for example, fold in zip(examples, folds, strict=True):
                if fold == held_out:
                    self._blind_to[example.video.group] = model

    def judge(self, example: Example, level: float | None = None) -> Scored:
        """By a model that never saw this video's group."""
        model = self._blind_to.get(example.video.group, self.whole)
        return judge(replace(model, level=level or model.level), example)


def choose_level(results: Sequence[Scored]) -> float:
    """The lowest level down to which at most 4% of these videos have a false alert."""
    chosen = _LEVELS[0]
    for level in _LEVELS:
        alerts = count_alerts([result.at_level(level) for result in results])
        if alerts.false > FALSE_SHARE * alerts.videos_with_normal:
            break
        chosen = level
    return chosen


def release(
    footage: Annotated[Path, typer.Argument(help="The folder that holds the footage folders.")],
    out: Annotated[Path, typer.Option(help="The model file to write.")] = STARTER_PATH,
) -> None:
    """Train the starter model, and choose its level on videos that did not train it."""
    examples = read_footage(footage, (*TRAINING_FOLDERS, *LEVEL_FOLDERS))
    starters = Starters(examples)
    level = choose_level([starters.judge(e) for name in LEVEL_FOLDERS for e in examples[name]])
    replace(starters.whole, level=level).save(out)
    typer.echo(f"Wrote {out}, with the level {level}")


if __name__ == "__main__":
    common.run(release)
