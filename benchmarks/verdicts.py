"""What an operator's verdicts gain: at once on the camera, and after retraining.

    python -m benchmarks.verdicts [FOOTAGE]

Two cameras show falls_lab and falls_home. Half of the groups pass first and are reviewed, by their
labels. The other half then pass, and are counted. By default FOOTAGE is $PRODISC_DATA.
"""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from prodisc.commands import common
from prodisc.datasets.examples import Example
from prodisc.detector.hysteresis import logit, sigmoid
from prodisc.detector.model import Model
from prodisc.detector.scoring import Scorer
from prodisc.evaluation import metrics
from prodisc.evaluation.scored import ScoredVideo
from prodisc.training.crossval import assign_folds
from prodisc.training.retrain import MAX_EASING, retrain
from prodisc.verdicts import Archive, Note, Stretch
from tools.starter import TRAINING_FOLDERS, Footage, build_starter, read_footage

CAMERAS = ("falls_lab", "falls_home")
FALSE_ALERTS = 10
SECONDS_APART = 600
THRESHOLDS = [sigmoid(logit) for logit in np.arange(5, -8, -0.1)]


@dataclass(frozen=True)
class ReplayedCamera:
    """Shows one video after another, and keeps its normal from each to the next."""

    name: str
    scorer: Scorer

    def show(self, example: Example) -> ScoredVideo:
        self.scorer.interrupt()
        rows = example.views[0]
        return ScoredVideo.of(example, list(map(self.scorer.step, rows.spans[:, 1], rows.values)))


def shown(model: Model, footage: Footage) -> tuple[list[ReplayedCamera], list[ScoredVideo]]:
    cameras = [ReplayedCamera(name, Scorer(model)) for name in CAMERAS]
    return cameras, [camera.show(each) for camera in cameras for each in footage[camera.name]]


def low_threshold(model: Model, reviewed: Footage) -> float:
    """The highest that gives ten false alerts in the groups that are reviewed."""
    results = shown(model, reviewed)[1]
    counts = (
        metrics.count_alerts([each.at_threshold(threshold) for each in results])
        for threshold in THRESHOLDS
    )
    return next(
        at for at, c in zip(THRESHOLDS, counts, strict=True) if c.false_alerts >= FALSE_ALERTS
    )


def verdicts_on(result: ScoredVideo) -> Iterator[tuple[str, int, int]]:
    """A verdict, and its first segment and end. An alert whose clip shows a fall is real."""
    falling = metrics.seconds_inside(result.spans, metrics.abnormal_stretches(result)) > 0
    edges = np.flatnonzero(np.diff(result.alerts, prepend=False, append=False))
    for first, end in edges.reshape(-1, 2):
        yield "real" if falling[first:end].any() else "false", first, end
    if result.video.abnormal and not (falling & result.alerts).any():
        yield "missed", 0, len(falling)
    if not result.video.abnormal and not len(edges):
        yield "calm", 0, len(falling)


def review(model: Model, reviewed: Footage) -> tuple[list[ReplayedCamera], list[Stretch]]:
    """Cameras that were told of each false alarm, and what the monitor would have stored."""
    cameras, stretches = [ReplayedCamera(name, Scorer(model)) for name in CAMERAS], []
    for camera in cameras:
        for turn, example in enumerate(reviewed[camera.name]):
            times, rows = example.spans[:, 1] + turn * SECONDS_APART, example.views[0].values
            for verdict, first, end in verdicts_on(camera.show(example)):
                spec = model.spec.fingerprint
                note = Note(camera=camera.name, verdict=verdict, start=times[first], rows=spec)
                stretches.append(Stretch(note, times[:end], rows[:end]))
                if verdict == "false":
                    camera.scorer.dismiss(rows[:end])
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
    reviewed, counted = defaultdict(list), defaultdict(list)
    for name in CAMERAS:
        examples = footage[name]
        half_of = assign_folds([example.video for example in examples], 2, seed)
        for index in np.random.default_rng(seed).permutation(len(examples)):
            (reviewed, counted)[(half_of[index] + seed) % 2][name].append(examples[index])
    return reviewed, counted


def trials(
    model: Model, reviewed: Footage, seed: int
) -> Iterator[tuple[str, list[ReplayedCamera]]]:
    """Cameras that have all seen the reviewed half, and were taught in different ways."""
    yield "no verdicts", shown(model, reviewed)[0]
    raised = replace(model, threshold=sigmoid(logit(model.threshold) + MAX_EASING))
    yield f"no verdicts, threshold raised by {MAX_EASING:g} logit", shown(raised, reviewed)[0]
    cameras, stretches = review(model, reviewed)
    yield '"false alarm", at once', cameras
    yield "retrained on all verdicts", shown(retrained(model, stretches, seed), reviewed)[0]
    normal = [each for each in stretches if each.note.verdict in ("false", "calm")]
    yield "retrained on false alarms alone", shown(retrained(model, normal, seed), reviewed)[0]


def main(
    root: Annotated[Path, typer.Argument(metavar="FOOTAGE", envvar="PRODISC_DATA")],
    splits: Annotated[int, typer.Option(min=1)] = 10,
) -> None:
    """Print false alerts and falls caught in the groups without verdicts, over all splits."""
    footage = read_footage(root, (*CAMERAS, *TRAINING_FOLDERS))

    @cache
    def starter_without(groups: frozenset[str]) -> Model:
        examples = (example for name in TRAINING_FOLDERS for example in footage[name])
        return build_starter([each for each in examples if each.video.group not in groups])

    totals: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
    for seed in range(splits):
        reviewed, counted = halves(footage, seed)
        model = starter_without(frozenset(each.video.group for each in counted["falls_home"]))
        model = replace(model, threshold=low_threshold(model, reviewed))
        for trial, cameras in trials(model, reviewed, seed):
            for camera in cameras:
                alerts = metrics.count_alerts(list(map(camera.show, counted[camera.name])))
                totals[trial][camera.name, "false"] += alerts.false_alerts
                totals[trial][camera.name, "caught"] += alerts.caught
                totals[trial][camera.name, "falls"] += alerts.videos_with_events
    print("| | false alerts (lab + home) | falls caught (lab + home) |\n| --- | --- | --- |")
    for trial, counts in totals.items():
        false, caught, falls = (
            [counts[c, n] for c in CAMERAS] for n in ("false", "caught", "falls")
        )
        print(f"| {trial} | {_total(false)} | {_total(caught)} of {sum(falls)} |")


def _total(parts: Sequence[int]) -> str:
    return f"{sum(parts)} ({' + '.join(map(str, parts))})"


if __name__ == "__main__":
    common.run(main)
