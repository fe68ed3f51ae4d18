"""How well the starter model does on cameras that it has never seen.

    python -m benchmarks.day_one [FOOTAGE] [--part PART]...

FOOTAGE holds the development folders. By default it is $PRODISC_DATA.
"""

import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from platformdirs import user_cache_path

from benchmarks.footage import after_lead_in, as_substream
from prodisc.commands import common
from prodisc.datasets.labels import Video
from prodisc.datasets.loading import stream_examples
from prodisc.detector.model import Model
from prodisc.detector.scoring import stream_scores
from prodisc.features import CAMERA_FEATURES
from prodisc.threads import one_thread
from prodisc.training.crossval import assign_folds
from tools.footage import CLIP, DAILY_ACTIVITY, HEAD_FOLDERS, SCENE, Recording, read_footage
from tools.starter import find_moments, fit_starter, unfitted_model

FOLDS = 5
COLUMNS = (
    *("false scenes", "crimes", "calm stretches", "falls", "daily activities"),
    *("crashes", "fires", "panics", "named", "delay", "looks a minute"),
)
_NAMED_KINDS = ("fall", "crash", "fire")

Models = Mapping[str, Model]  # for each group, one that was fitted without it


class Part(StrEnum):
    SHIPPED = "shipped"
    ABLATION = "ablation"
    FALLBACK = "fallback"
    LEAD_IN = "lead-in"
    SUBSTREAM = "substream"


@dataclass
class Outcome:
    recording: Recording
    false: str = ""  # the first event to alert while it was calm
    caught: str = ""
    delay: float | None = None
    looks: int = 0


def watch(model: Model, recording: Recording, second_look: bool = True) -> Outcome:
    """Scores a video as a camera would, until its event is caught."""
    outcome, features = Outcome(recording), recording.example.views[0]
    during, calm = recording.during, recording.calm

    def look(index: int) -> np.ndarray | None:
        outcome.looks += 1
        return features.second_looks(index) if second_look else None

    for index, score in enumerate(stream_scores(model, replace(features, second_looks=look))):
        if not (event := next(iter(score.opened), None)):
            continue
        if calm[index]:
            outcome.false = outcome.false or event
        elif during[index]:
            outcome.caught, time = event, features.spans[index, 1]
            if spans := recording.video.events:
                outcome.delay = min((time - start for start, _ in spans), key=abs)
            break
    return outcome


def held_out_models(
    recordings: Sequence[Recording], start: Model, without: Sequence[str] = ()
) -> Models:
    moments = [find_moments(each, start) for each in recordings if each.kind != CLIP]
    fold_of = {}
    for kind in dict.fromkeys(each.kind for each in recordings):  # Each fold gets some of each.
        videos = [e.video for e in recordings if e.kind == kind and e.video.group not in fold_of]
        folds = assign_folds(videos, FOLDS, seed=0)
        fold_of |= {video.group: fold for video, fold in zip(videos, folds, strict=True)}
    models = []
    for fold in range(FOLDS):
        rest = [each for each in recordings if fold_of[each.video.group] != fold]
        kept = [each for each in moments if each.recording in rest]
        head_footage = [each for each in rest if each.folder in HEAD_FOLDERS]
        models.append(fit_starter(start, kept, head_footage, without))
    return {group: models[fold] for group, fold in fold_of.items()}


def table_row(
    name: str, models: Models, recordings: Sequence[Recording], second_look: bool = True
) -> str:
    scored = (each for each in recordings if each.kind != CLIP)
    outcomes = [watch(models[each.video.group], each, second_look) for each in scored]
    scenes = [each for each in outcomes if each.recording.kind == SCENE]
    false = {each.recording.video.group: each.false for each in scenes if each.false}
    marked = [e for e in outcomes if e.recording.video.events and e.recording.calm.any()]
    named = [each for each in outcomes if each.caught and each.recording.kind in _NAMED_KINDS]
    minutes = sum(each.recording.example.spans[-1, 1] for each in scenes) / 60

    def alerting(kind: str) -> str:
        those = [each for each in outcomes if each.recording.kind == kind]
        return _count([each.caught if kind != DAILY_ACTIVITY else each.false for each in those])

    cells = [
        f"{len(false)} of {len({each.recording.video.group for each in scenes})}",
        alerting("crime"),
        _count([each.false for each in marked]),
        *map(alerting, ("fall", DAILY_ACTIVITY, "crash", "fire", "panic")),
        _count([each.caught in each.recording.events for each in named]),
        f"{statistics.median(e.delay for e in outcomes if e.delay is not None):.1f} s",
        f"{sum(each.looks for each in scenes) / minutes:.1f}",
    ]
    missed = [
        e.recording.video.path.stem for e in outcomes if e.recording.video.abnormal > bool(e.caught)
    ]
    ucf = [each for each in outcomes if each.recording.is_ucf_test]
    typer.echo(
        f"{name}: false scenes {false}; missed {missed}; in UCF-Crime's test split "
        f"{dict(Counter((e.recording.video.abnormal, bool(e.caught or e.false)) for e in ucf))} "
        "by (abnormal, alerted)",
        err=True,
    )
    return f"| {' | '.join([name, *cells])} |"


def _count(flags: Sequence[object]) -> str:
    return f"{sum(map(bool, flags))} of {len(flags)}"


def ablations(recordings: Sequence[Recording], start: Model) -> Iterator[str]:
    """Each row takes one part away, and fits all the rest anew."""
    for name, terms in (
        ("the head", ["head"]),
        ("motion", ["drop", "scatter", "stillness"]),
        ("the second look", ["second look"]),
    ):
        yield table_row(f"without {name}", held_out_models(recordings, start, terms), recordings)
    calibration = start.params.calibration.model_copy(update={"pull": 0})
    start = replace(start, params=start.params.model_copy(update={"calibration": calibration}))
    yield table_row("without the phrases' baseline", held_out_models(recordings, start), recordings)


def remade(recordings: Sequence[Recording], change: Callable[[Video], Video]) -> list[Recording]:
    recordings = [each for each in recordings if each.kind != CLIP]
    examples = stream_examples([change(each.video) for each in recordings], CAMERA_FEATURES)
    return [replace(each, example=next(examples)) for each in recordings]


def table_rows(root: Path, parts: Sequence[Part], scratch: Path) -> Iterator[str]:
    recordings, start = list(read_footage(root)), unfitted_model()
    if Part.ABLATION in parts:
        yield from ablations(recordings, start)
    # From here on, the models stay those that were fitted to the original footage.
    models = held_out_models(recordings, start)
    if Part.SHIPPED in parts:
        yield table_row("the starter model", models, recordings)
    if Part.FALLBACK in parts:
        yield table_row("when no second look can be had", models, recordings, second_look=False)
    if Part.LEAD_IN in parts:
        longer = remade(recordings, lambda video: after_lead_in(video, scratch)[0])
        yield table_row("after a lead-in", models, longer)
    if Part.SUBSTREAM in parts:
        for rate in (15, 5):
            sent = remade(recordings, partial(as_substream, rate=rate, scratch=scratch))
            yield table_row(f"360p at {rate} frames/s", models, sent)


def main(
    footage: Annotated[Path, typer.Argument(envvar="PRODISC_DATA")],
    part: Annotated[list[Part] | None, typer.Option(help="By default, all of them.")] = None,
    scratch: Annotated[Path | None, typer.Option(help="Keeps the re-encoded videos.")] = None,
) -> None:
    """Print accuracy with no site training, by models fitted without each video's group."""
    print(f"| | {' | '.join(COLUMNS)} |\n|{' --- |' * (1 + len(COLUMNS))}")
    with one_thread():
        scratch = scratch or user_cache_path("prodisc-bench")
        for row in table_rows(footage, part or list(Part), scratch):
            print(row, flush=True)


if __name__ == "__main__":
    common.run(main)
