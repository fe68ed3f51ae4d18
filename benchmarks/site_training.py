"""What training on a site's own clips gains over the starter model.

    python -m benchmarks.site_training [FOOTAGE]

FOOTAGE holds the development folders. By default it is $PRODISC_DATA.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from prodisc.commands import common
from prodisc.detector.head import Head
from prodisc.detector.model import Model
from prodisc.evaluation.metrics import clips, frames
from prodisc.evaluation.scored import ScoredVideo
from prodisc.features import CAMERA_FEATURES
from prodisc.training.bags import PreparedVideo, prepare
from prodisc.training.crossval import assign_folds
from prodisc.training.trainer import Trainer
from tools.starter import TRAINING_FOLDERS, Footage, build_starter, read_footage

SITES = {"fights": clips, "falls_lab": frames}
ELSEWHERE = ("street", "crowd")
FOLDS = 5
CLIPS_PER_CLASS = 5


@dataclass(frozen=True)
class Fold:
    start: Model  # has seen no test video
    train: list[PreparedVideo]
    test: list[PreparedVideo]

    def trained_on(self, prepared: Sequence[PreparedVideo], seed: int) -> Head:
        return Trainer(CAMERA_FEATURES, self.start, seed=seed).head(prepared)

    def ten_clips(self, seed: int) -> list[PreparedVideo]:
        order = np.random.default_rng(seed).permutation(len(self.train))
        shuffled = [self.train[index] for index in order]
        normal = [item for item in shuffled if not item.video.abnormal]
        abnormal = [item for item in shuffled if item.video.abnormal]
        return normal[:CLIPS_PER_CLASS] + abnormal[:CLIPS_PER_CLASS]


def folds_of(footage: Footage, site: str, seed: int) -> Iterator[Fold]:
    start = Model.load()
    prepared = prepare(footage[site], start)
    fold_of = assign_folds([item.video for item in prepared], FOLDS, seed)
    for fold in range(FOLDS):
        train = [each for each, other in zip(prepared, fold_of, strict=True) if other != fold]
        test = [each for each, other in zip(prepared, fold_of, strict=True) if other == fold]
        if site in TRAINING_FOLDERS:
            held_out = {item.video for item in test}
            examples = (example for name in TRAINING_FOLDERS for example in footage[name])
            start = build_starter([each for each in examples if each.video not in held_out])
        yield Fold(start, train, test)


def scored(head: Head, prepared: Sequence[PreparedVideo]) -> list[ScoredVideo]:
    return [item.scored_by(head) for item in prepared]


def table_row(footage: Footage, site: str, draws: int, seed: int) -> str:
    folds = list(folds_of(footage, site, seed))

    def held_out_auc(heads: Sequence[Head]) -> float:
        """Over the videos of all folds together."""
        results = [scored(head, fold.test) for head, fold in zip(heads, folds, strict=True)]
        return SITES[site]([result for fold in results for result in fold]).auc or np.nan

    starters = [fold.start.head for fold in folds]
    trained = [fold.trained_on(fold.train, seed) for fold in folds]
    before = held_out_auc(starters)
    ten = np.array(
        [
            held_out_auc([fold.trained_on(fold.ten_clips(draw), draw) for fold in folds])
            for draw in range(draws)
        ]
    )
    cells = [site, f"{before:.1f}", f"{ten.mean():.1f} ± {ten.std(ddof=1):.1f}"]
    cells += [f"{(ten < before).sum()} of {draws}", f"{held_out_auc(trained):.1f}"]
    for name in ELSEWHERE:
        prepared = prepare(footage[name], folds[0].start)
        aucs = [[frames(scored(h, prepared)).auc for h in heads] for heads in (starters, trained)]
        cells.append("{:.1f} to {:.1f}".format(*np.array(aucs, float).mean(axis=1)))
    return f"| {' | '.join(cells)} |"


def main(
    root: Annotated[Path, typer.Argument(metavar="FOOTAGE", envvar="PRODISC_DATA")],
    draws: Annotated[int, typer.Option(min=2, help="Draws of ten clips in each fold.")] = 10,
    seed: Annotated[int, typer.Option(min=0, help="Deals the groups into folds.")] = 0,
) -> None:
    """Print AUC in five folds by group, and what becomes of it on footage of other kinds."""
    footage = read_footage(root, (*SITES, *TRAINING_FOLDERS, *ELSEWHERE))
    columns = ("site", "starter", "ten clips", "draws under the starter", "all clips", *ELSEWHERE)
    print(f"| {' | '.join(columns)} |\n|{' --- |' * len(columns)}")
    for site in SITES:
        print(table_row(footage, site, draws, seed), flush=True)


if __name__ == "__main__":
    common.run(main)
