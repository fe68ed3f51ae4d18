"""Our versions of the paper's tables II (efficiency) and III (ablation).

    python -m benchmarks.paper_tables [DATA]

DATA has a training and a test split. By default it is $PRODISC_DATA/ucf_i3d.
"""

import os
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from prodisc.commands import common
from prodisc.datasets.loading import has_splits, read_data, stream_examples
from prodisc.detector.head import Head
from prodisc.detector.model import Model
from prodisc.errors import InputError
from prodisc.evaluation.metrics import measure
from prodisc.features import CLIP_FEATURES
from prodisc.training.bags import PreparedVideo, prepare, segment_logits, typical_length
from prodisc.training.fit import fit
from prodisc.training.recipe import Recipe, paper_recipe, scratch_recipe
from prodisc.training.trainer import spec_for

TIMED_SEGMENTS = (32, 256)
TIMED_RUNS = 200
LEARNED_LAYER_WIDTH = 128


def print_efficiency(scratch: Path) -> None:
    """Table II, at CLIP's width. Size and time do not depend on the weights' values."""
    models = {
        "paper preset": Model(
            Head(paper_recipe(CLIP_FEATURES, 1).shape), CLIP_FEATURES, threshold=0.5
        ),
        "starter and site models": Model.load(),
    }
    times = " | ".join(f"ms per video of {segments} segments" for segments in TIMED_SEGMENTS)
    print(f"| head | parameters | file, MB | {times} |\n|{' --- |' * (3 + len(TIMED_SEGMENTS))}")
    for name, model in models.items():
        model.save(path := scratch / "model.safetensors")
        parameters = sum(weights.numel() for weights in model.head.parameters())
        times = " | ".join(f"{milliseconds(model.head, count):.2f}" for count in TIMED_SEGMENTS)
        print(f"| {name} | {parameters:,} | {path.stat().st_size / 1e6:.2f} | {times} |")


def milliseconds(head: Head, segments: int) -> float:
    size = (segments, head.shape.width + head.shape.cues)
    score = partial(segment_logits, head, np.random.default_rng(0).random(size, np.float32))
    return 1000 * float(np.median(timeit.repeat(score, number=1, repeat=TIMED_RUNS)))


def ablations(paper: Recipe) -> dict[str, Recipe]:
    """Without PIL, PIDE has nothing to move, so its row and a second baseline get a layer."""
    bare = paper.shape.model_copy(update={"prototypes": 0})
    layered = bare.model_copy(update={"projection": LEARNED_LAYER_WIDTH})
    return {
        "baseline: classifier and MIL": replace(paper, shape=bare, pide_weight=0),
        "+ PIL": replace(paper, pide_weight=0),
        "+ a learned layer": replace(paper, shape=layered, pide_weight=0),
        "+ a learned layer and PIDE": replace(paper, shape=layered),
        "+ PIL and PIDE: the paper preset": paper,
    }


def print_ablation(data: Path, seeds: int, scratch: Path) -> None:
    """Table III. The test split is scored once per run, after the last step."""
    if not has_splits(data):
        raise InputError(f"{data}: has no training and test split")
    videos = read_data(data, "train")
    spec = spec_for(videos, paper=True)
    train = prepare(stream_examples(videos, spec, crops=True), scratch)
    test = prepare(stream_examples(read_data(data, "test"), spec), scratch)
    length = typical_length(train)
    recipes = ablations(paper_recipe(spec, length))
    recipes["the default recipe"] = scratch_recipe(spec, length, len(train))
    print("\n| head | frame AUC | abnormal videos only |\n| --- | --- | --- |")
    for name, recipe in recipes.items():
        aucs = np.array([frame_aucs(train, test, recipe, seed) for seed in range(seeds)], float)
        cells = " | ".join(f"{each.mean():.2f} ± {each.std(ddof=1):.2f}" for each in aucs.T)
        print(f"| {name} | {cells} |", flush=True)


def frame_aucs(
    train: Sequence[PreparedVideo], test: Sequence[PreparedVideo], recipe: Recipe, seed: int
) -> tuple[float | None, float | None]:
    head = fit([item.bag for item in train], recipe, seed)
    metrics = measure([item.scored_by(head) for item in test])
    return metrics.auc, metrics.auc_abnormal


def unpacked_ucf_i3d(folder: Path) -> Path:
    if not os.environ.get("PRODISC_DATA"):
        raise InputError("name DATA, or set PRODISC_DATA to the folder that holds ucf_i3d")
    script = Path(os.environ["PRODISC_DATA"], "ucf_i3d", "unpack.py")
    subprocess.run([sys.executable, script, folder], check=True)
    return folder


def main(
    data: Annotated[Path | None, typer.Argument()] = None,
    seeds: Annotated[int, typer.Option(min=2)] = 5,
) -> None:
    """Print tables II and III, with the mean and standard deviation over the seeds."""
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        print_efficiency(scratch)
        print_ablation(data or unpacked_ucf_i3d(scratch), seeds, scratch)


if __name__ == "__main__":
    common.run(main)
