"""How well the starter model does on cameras that it has never seen.

    python -m benchmarks.day_one [FOOTAGE] [--part PART]...

FOOTAGE holds the development folders. By default it is $PRODISC_DATA.
"""

import copy
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from enum import StrEnum
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated
from unittest import mock

import numpy as np
import typer
from platformdirs import user_cache_path

from benchmarks.footage import after_lead_in, as_substream
from prodisc.commands import common
from prodisc.datasets.encoding import CACHE_VARIABLE
from prodisc.datasets.examples import Example
from prodisc.datasets.labels import Video
from prodisc.datasets.loading import stream_examples
from prodisc.detector.head import Head
from prodisc.encoder import extractor as features
from prodisc.evaluation.metrics import Samples, clips, count_alerts, seconds_inside
from prodisc.evaluation.scored import ScoredVideo
from prodisc.evaluation.threshold import choose_for_share
from prodisc.features import CAMERA_FEATURES, MOTION, ROI, SCENE, Floats
from prodisc.terminal import share
from tools import starter
from tools.starter import FALSE_SHARE, THRESHOLD_FOLDERS, Footage, Starters, read_footage

AUC_FOLDERS = ("street", "falls_lab", "falls_home", "crowd", "fights")
FOLDERS = (*AUC_FOLDERS, "quiet", "crimes")
COLUMNS = ("mean", "within", "caught", "false", "delay", "quiet", "fight clips", "others", "crimes")

Thresholds = Mapping[str, float]


class Part(StrEnum):
    SHIPPED = "shipped"
    SEEDS = "seeds"
    ABLATION = "ablation"
    LEAD_IN = "lead-in"
    SUBSTREAM = "substream"
    EXACT = "exact"


def thresholds_from_others(starters: Starters, footage: Footage) -> Thresholds:
    """For each folder, the threshold that the other folders choose."""
    scored = {name: list(map(starters.score, footage[name])) for name in THRESHOLD_FOLDERS}
    return {
        name: choose_for_share(
            [each for other in scored if other != name for each in scored[other]], FALSE_SHARE
        )
        for name in footage
    }


def segment_auc(results: Sequence[ScoredVideo], lead_ins: Mapping[Path, float]) -> float:
    """Each segment is labelled by its middle. Those in `lead_ins`, in seconds, are left out."""
    truth, scores = [], []
    for result in results:
        middles = result.spans.mean(axis=1)
        inside = seconds_inside(middles[:, None] + [0, 1e-6], result.video.events or ()) > 0
        kept = middles >= lead_ins.get(result.video.path, 0)
        truth += list(inside[kept])
        scores += list(result.scores[kept])
    return Samples(np.array(truth), np.array(scores), np.ones(len(truth))).auc


def table_row(
    name: str,
    starters: Starters,
    footage: Footage,
    thresholds: Thresholds | None = None,
    lead_ins: Mapping[Path, float] | None = None,
) -> str:
    thresholds, lead_ins = thresholds or thresholds_from_others(starters, footage), lead_ins or {}
    results = {
        folder: [starters.score(example, thresholds[folder]) for example in examples]
        for folder, examples in footage.items()
    }
    aucs = [
        clips(results[folder]).auc if folder == "fights" else segment_auc(results[folder], lead_ins)
        for folder in AUC_FOLDERS
    ]
    within = [segment_auc([each], lead_ins) for each in results["street"] if each.video.events]
    alerts = count_alerts([each for folder in THRESHOLD_FOLDERS for each in results[folder]])
    fights = count_alerts(results["fights"])
    crimes = count_alerts(results.get("crimes", []))
    cells = [
        *(f"{auc:.1f}" for auc in (*aucs, np.mean(aucs), np.mean(within))),
        share(alerts.caught, alerts.videos_with_events),
        share(alerts.false, alerts.videos_with_normal),
        f"{alerts.delay:.1f} s" if alerts.caught else "",
        str(count_alerts(results["quiet"]).false_alerts),
        f"{fights.flagged / fights.videos_without_times:.0%}",
        f"{fights.false / fights.videos_with_normal:.0%}",
        f"{crimes.flagged} of {crimes.videos_without_times}" if "crimes" in results else "",
    ]
    return f"| {' | '.join([name, *cells])} |"


def ablations(footage: Footage) -> Iterator[str]:
    """Each row takes one part away, then trains and chooses its thresholds anew."""

    def without_roi(values: Floats) -> None:
        values[:, ROI] = values[:, SCENE]

    def without_motion(values: Floats) -> None:
        values[:, MOTION] = 0

    def row(
        name: str,
        patch: AbstractContextManager[object] | None = None,
        change: Callable[[Floats], None] | None = None,
    ) -> str:
        changed = copy.deepcopy(footage)
        if change:
            for example in chain(*changed.values()):
                change(example.views[0].values)
        with patch or nullcontext():
            return table_row(name, Starters(changed), changed)

    yield row("without motion", change=without_motion)
    yield row("without the region of interest", change=without_roi)
    no_pull = starter.NEW_MODEL_PARAMS.calibration.model_copy(update={"pull": 0})
    params = starter.NEW_MODEL_PARAMS.model_copy(update={"calibration": no_pull})
    yield row("without the baseline", mock.patch.object(starter, "NEW_MODEL_PARAMS", params))
    yield row("without synthetic examples", mock.patch.object(starter, "SYNTHETIC_PER_CLASS", 0))
    yield row(
        "without training", mock.patch.object(starter, "fit", lambda _, how, seed: Head(how.shape))
    )


def remade(footage: Footage, change: Callable[[Video], Video]) -> dict[str, list[Example]]:
    """The folders of the main figures, with each video changed."""
    return {
        name: list(stream_examples([change(each.video) for each in examples], CAMERA_FEATURES))
        for name, examples in footage.items()
        if name != "crimes"
    }


def table_rows(root: Path, parts: Sequence[Part], scratch: Path) -> Iterator[str]:
    footage = read_footage(root, FOLDERS)
    starters = Starters(footage)
    thresholds = thresholds_from_others(starters, footage)
    if Part.SHIPPED in parts:
        yield table_row("the starter model", starters, footage, thresholds)
    if Part.SEEDS in parts:
        for seed in (1, 2):
            yield table_row(f"rebuilt with seed {seed}", Starters(footage, seed), footage)
    if Part.ABLATION in parts:
        yield from ablations(footage)
    # From here on, the models and thresholds stay those of the original footage.
    if Part.LEAD_IN in parts:
        lead_ins = {}

        def lead_in(video: Video) -> Video:
            if video.path.parent.name == "fights":  # Only its normal clips start calmly.
                return video
            longer, seconds = after_lead_in(video, scratch)
            lead_ins[longer.path] = seconds
            return longer

        longer = remade(footage, lead_in)
        yield table_row("after a lead-in", starters, longer, thresholds)
        yield table_row("the same, AUC without it", starters, longer, thresholds, lead_ins)
    if Part.SUBSTREAM in parts:
        for rate in (15, 5):
            sent = remade(footage, partial(as_substream, rate=rate, scratch=scratch))
            yield table_row(f"360p at {rate} frames/s", starters, sent, thresholds)
    if Part.EXACT in parts:
        exact_encoder = features.Encoder(exact=True)
        with (
            mock.patch.object(features, "Encoder", return_value=exact_encoder),
            mock.patch.dict(os.environ, {CACHE_VARIABLE: str(scratch / "exact")}),
        ):
            exact = remade(footage, lambda video: video)
        yield table_row("every patch in fp32", starters, exact, thresholds)


def main(
    footage: Annotated[Path, typer.Argument(envvar="PRODISC_DATA")],
    part: Annotated[list[Part] | None, typer.Option(help="By default, all of them.")] = None,
    scratch: Annotated[Path | None, typer.Option(help="Keeps the re-encoded videos.")] = None,
) -> None:
    """Print accuracy with no site training, in folds by group, at other folders' thresholds."""
    columns = ("", *AUC_FOLDERS, *COLUMNS)
    print(f"| {' | '.join(columns)} |\n|{' --- |' * len(columns)}")
    for row in table_rows(footage, part or list(Part), scratch or user_cache_path("prodisc-bench")):
        print(row, flush=True)


if __name__ == "__main__":
    common.run(main)
