"""What an operator's verdicts gain: at once on the camera, and after retraining.

    python -m benchmarks.verdicts [FOOTAGE]

Two cameras show falls_lab and falls_home. Half of the groups pass first and are reviewed, by their
labels. The other half then pass, and are counted. By default FOOTAGE is $PRODISC_DATA.
"""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from benchmarks.site_training import read_examples
from prodisc.commands import common
from prodisc.datasets.examples import Example
from prodisc.detector.hysteresis import logit, sigmoid
from prodisc.detector.model import Model
from prodisc.detector.scoring import Scorer
from prodisc.evaluation import metrics
from prodisc.evaluation.scored import ScoredVideo
from prodisc.features import Floats, stored_looks
from prodisc.settings import CameraSettings
from prodisc.threads import one_thread
from prodisc.training.crossval import assign_folds
from prodisc.training.retrain import retrain
from prodisc.verdicts import Archive, FeedbackLabel, Note, Stretch

CAMERAS = ("falls_lab", "falls_home")
SECONDS_APART = 600
STEPS = np.arange(-2, 4, 0.05)  # logits by which the threshold is moved, for comparison
UNTAUGHT = "No verdicts"

Footage = Mapping[str, Sequence[Example]]


@dataclass(frozen=True)
class ReplayedCamera:
    """Shows one video after another, and keeps its baseline from each to the next."""

    name: str
    scorer: Scorer

    def show(self, example: Example) -> tuple[ScoredVideo, dict[int, Floats]]:
        """Also gives the second looks that it took."""
        self.scorer.interrupt()
        features, scores, looks = example.views[0], [], {}
        for index, vector in enumerate(features.values):
            if self.scorer.begin(features.spans[index, 1], vector):
                look = features.second_looks and features.second_looks(index)
                assert look is not None, "this benchmark needs the second look's weights"
                looks[index] = look
            scores.append(self.scorer.finish(looks.get(index)))
        return ScoredVideo.of(example, scores), looks


def verdicts_on(result: ScoredVideo) -> Iterator[tuple[FeedbackLabel, int, int]]:
    """A verdict, and its first segment and end. An alert whose clip shows a fall is real."""
    falling = metrics.seconds_inside(result.spans, metrics.abnormal_stretches(result)) > 0
    edges = np.flatnonzero(np.diff(result.alerts, prepend=False, append=False))
    for first, end in edges.reshape(-1, 2):
        yield "real" if falling[first:end].any() else "false", first, end
    if result.video.abnormal and not (falling & result.alerts).any():
        yield "missed", 0, len(falling)
    if not result.video.abnormal and not len(edges):
        yield "calm", 0, len(falling)


def review(
    model: Model, settings: CameraSettings, reviewed: Footage
) -> tuple[list[ReplayedCamera], list[Stretch]]:
    """Cameras that have seen this footage, and what the monitor would have stored of it."""
    cameras, stretches = [ReplayedCamera(name, Scorer(model, settings)) for name in CAMERAS], []
    for camera in cameras:
        for turn, example in enumerate(reviewed[camera.name]):
            times, features = example.spans[:, 1] + turn * SECONDS_APART, example.views[0].values
            result, looks = camera.show(example)
            for verdict, first, end in verdicts_on(result):
                note = Note(
                    camera=camera.name,
                    verdict=verdict,
                    start=times[first],
                    rows=model.spec.fingerprint,
                    settings=settings,
                    description=next(iter(result.segments[first].opened.values()), ""),
                )
                taken = {index: look for index, look in looks.items() if index < end}
                stretches.append(Stretch(note, times[:end], features[:end], taken))
    return cameras, stretches


def retrained(model: Model, stretches: Sequence[Stretch], seed: int) -> Model:
    with tempfile.TemporaryDirectory() as folder:
        archive = Archive(Path(folder))
        model.save(archive.running_model)
        for number, stretch in enumerate(stretches):
            if stretch.note.verdict == "calm":
                archive.keep_calm(stretch)
            else:
                archive.keep_verdict(str(number), stretch)
        return retrain(archive, seed=seed)[0]


def halves(footage: Footage, seed: int) -> tuple[Footage, Footage]:
    reviewed: dict[str, list[Example]] = defaultdict(list)
    counted: dict[str, list[Example]] = defaultdict(list)
    for name, examples in footage.items():
        half_of = assign_folds([example.video for example in examples], 2, seed)
        for index in np.random.default_rng(seed).permutation(len(examples)):
            (reviewed, counted)[(half_of[index] + seed) % 2][name].append(examples[index])
    return reviewed, counted


def trials(
    model: Model, settings: CameraSettings, reviewed: Footage, seed: int
) -> Iterator[tuple[str, list[ReplayedCamera]]]:
    """Cameras that have all seen the reviewed half, and were taught in different ways."""
    cameras, stretches = review(model, settings, reviewed)
    yield UNTAUGHT, cameras
    false = [each for each in stretches if each.note.verdict == "false"]

    def dismissed(model: Model) -> list[ReplayedCamera]:
        cameras = review(model, settings, reviewed)[0]
        for camera in cameras:
            for each in (each for each in false if each.note.camera == camera.name):
                camera.scorer.dismiss(each.features, "", stored_looks(each.looks))
        return cameras

    same_pictures = replace(model, params=model.params.model_copy(update={"carry_over": None}))
    yield "Suppressions without carry-over", dismissed(same_pictures)
    yield "Suppressions", dismissed(model)
    site = retrained(model, stretches, seed)
    yield "Retrained", review(site, settings, reviewed)[0]
    yield "Retrained, with suppressions", dismissed(site)


def main(
    root: Annotated[Path, typer.Argument(metavar="FOOTAGE", envvar="PRODISC_DATA")],
    threshold: Annotated[float, typer.Option(help="The cameras' own.")] = 0.3,
    splits: Annotated[int, typer.Option(min=1)] = 10,
    first_seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Print false alerts and falls caught in the groups without verdicts, over all splits."""
    footage = {name: read_examples(root / name) for name in CAMERAS}
    model, settings = Model.load(), CameraSettings(threshold=threshold)
    results: dict[str, list[ScoredVideo]] = defaultdict(list)
    with one_thread():
        for seed in range(first_seed, first_seed + splits):
            reviewed, counted = halves(footage, seed)
            for trial, cameras in trials(model, settings, reviewed, seed):
                results[trial] += (by.show(each)[0] for by in cameras for each in counted[by.name])
    moved = [
        metrics.count_alerts([each.at_threshold(at) for each in results[UNTAUGHT]])
        for at in map(sigmoid, logit(threshold) + STEPS)
    ]
    print("| | Falls caught | False alerts | False alerts at the best threshold for that catch |")
    print("| --- | --- | --- | --- |")
    for trial, scored in results.items():
        counts = metrics.count_alerts(scored)
        best = min((x.false_alerts for x in moved if x.caught >= counts.caught), default="none")
        caught = f"{counts.caught} of {counts.videos_with_events}"
        print(f"| {trial} | {caught} | {counts.false_alerts} | {best} |")


if __name__ == "__main__":
    common.run(main)
