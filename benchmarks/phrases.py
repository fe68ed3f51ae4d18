"""How well phrases find what they name, and what they cost.

    python -m benchmarks.phrases [FOOTAGE] [--split tuning] [--cost]

FOOTAGE holds the development folders. By default it is $PRODISC_DATA.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
import yaml

from prodisc.commands import common
from prodisc.datasets.labels import Video
from prodisc.datasets.second_looks import shared_encoder
from prodisc.detector.model import Model
from prodisc.detector.rules import SegmentScore
from prodisc.detector.scoring import Scorer
from prodisc.encoder.extractor import FeatureExtractor
from prodisc.evaluation.scored import score_videos
from prodisc.settings import CameraSettings, Rule
from prodisc.threads import one_thread
from prodisc.video.reading import read_frames
from prodisc.video.segments import Segmenter

LABELS = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text())
PHRASES = {phrase: thing for part in LABELS["phrases"].values() for phrase, thing in part.items()}
SLACK_SECONDS = 1  # The contact sheets show a frame every second or two.
END_SECONDS = 6
COST_RULES = 10

Span = tuple[float, float]


def appearances(labels: Mapping[str, str], thing: str, seconds: float) -> list[Span] | None:
    """None where the labels do not say."""
    is_unsaid = any(thing in kinds and group in labels for group, kinds in LABELS["kinds"].items())
    text = labels.get(thing, "unsure" if is_unsaid else "none")
    if text == "unsure":
        return None
    spans = {"none": "", "all": f"0-{seconds}"}.get(text, text).split()
    return [(float(start), float(end)) for start, end in (span.split("-") for span in spans)]


def count(ends: Sequence[float], is_open: Sequence[bool], truth: Sequence[Span]) -> Counter[str]:
    """An alert finds each appearance that it overlaps, and is right if it opens in one."""
    times, alerting = np.array(ends), np.array(is_open)
    during = [(times >= a - SLACK_SECONDS) & (times <= b + SLACK_SECONDS) for a, b in truth]
    present = np.any([np.zeros_like(alerting), *during], axis=0)
    opened = np.diff(alerting.astype(int), prepend=0) > 0
    counts = Counter(alerts=opened.sum(), right=(opened & present).sum(), appearances=len(truth))
    counts.update(present=present.sum(), absent=(~present).sum())
    for (_, end), inside in zip(truth, during, strict=True):
        is_found = bool(alerting[inside].any())
        counts["found"] += is_found
        after = (times > end) & (times <= end + END_SECONDS)
        # An end can be judged only if the thing then stays away, and the video goes on.
        is_followed = any(end < start <= end + END_SECONDS for start, _ in truth)
        if is_found and not is_followed and times[-1] >= end + END_SECONDS:
            counts.update(ends=1, ended=int(not alerting[after].all()))
    return counts


def tally(
    labels: Mapping[str, str], ends: Sequence[float], scores: Sequence[SegmentScore]
) -> Iterator[tuple[str, Counter[str]]]:
    for phrase, thing in PHRASES.items():
        if (truth := appearances(labels, thing, ends[-1])) is not None:
            yield phrase, count(ends, [phrase in each.open for each in scores], truth)


def print_table(counts: Mapping[str, Counter[str]]) -> None:
    def row(name: str, phrases: Sequence[str]) -> None:
        total: Counter[str] = sum((counts[phrase] for phrase in phrases), Counter())
        pairs = (("found", "appearances"), ("right", "alerts"), ("ended", "ends"))
        cells = [f"{total[part]} of {total[whole]}" for part, whole in pairs]
        minutes = [f"{total[each] / 120:.0f}" for each in ("present", "absent")]
        print("|", " | ".join([name, *cells, *minutes]), "|")

    print("| phrase | found | alerts right | ended in 6 s | minutes with | minutes without |")
    for part, phrases in LABELS["phrases"].items():
        for phrase in phrases:
            row(f"`{phrase}`", [phrase])
        row(f"**{part}**", list(phrases))
    row("**all**", list(PHRASES))


def print_cost(model: Model, paths: Sequence[Path]) -> None:
    """All of a camera's work with no cache. The two scorers take turns, so that load evens out."""
    phrases = [*PHRASES][::-1][:COST_RULES]
    ruled = CameraSettings(rules=tuple(Rule(name=each, detect=(each,)) for each in phrases))
    extractor, second = FeatureExtractor(model.spec, "cpu"), shared_encoder("cpu", None)
    shared, own, seconds = 0.0, [0.0, 0.0], 0.0
    for path in paths:
        scorers = [Scorer(model, each, device="cpu") for each in (CameraSettings(), ruled)]
        cache, started, before = extractor.encoder.new_memory(), time.process_time(), sum(own)
        for segment in Segmenter().cut_all(read_frames(path)):
            vector, look = extractor.extract([(cache, segment)])[0], None
            for index, scorer in enumerate(scorers):
                own[index] -= time.process_time()
                is_due = scorer.begin(segment.end, vector, segment)
                own[index] += time.process_time()
                if is_due and look is None and second:
                    look = second.encode(segment.second_look())
                own[index] -= time.process_time()
                scorer.finish(look if is_due else None)
                own[index] += time.process_time()
            seconds += segment.end - segment.start
        shared += time.process_time() - started - (sum(own) - before)
    plain, with_rules = ((shared + each) / seconds for each in own)
    print(f"Cores a camera: {plain:.4f} with no rule, {with_rules:.4f} with {COST_RULES} rules")
    print(f"That is {with_rules / plain - 1:.1%} more, over {seconds / 60:.0f} minutes.")


def main(
    footage: Annotated[Path, typer.Argument(envvar="PRODISC_DATA")],
    split: Annotated[str, typer.Option(help="'held out' or 'tuning'.")] = "held out",
    cost: Annotated[bool, typer.Option("--cost", help="Measure processor time instead.")] = False,
    model: common.ModelOption = None,
) -> None:
    loaded, paths = Model.load(model), [footage / f"{name}.mp4" for name in LABELS[split]]
    if cost:
        with one_thread():
            return print_cost(loaded, paths)
    settings = CameraSettings(events=(), watch=tuple(PHRASES))
    videos = [Video(path, abnormal=False) for path in paths]
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    scored = score_videos(loaded, videos, settings, "auto", None)
    for labels, (_, result) in zip(LABELS[split].values(), scored, strict=True):
        for phrase, counted in tally(labels, result.spans[:, 1].tolist(), result.segments):
            counts[phrase].update(counted)
    return print_table(counts)


if __name__ == "__main__":
    common.run(main)
