"""From labelled videos to a model with a threshold and an estimate."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from prodisc.datasets.examples import Example
from prodisc.datasets.labels import Video
from prodisc.datasets.loading import infer_spec, read_data
from prodisc.detector.head import Head
from prodisc.detector.model import Model
from prodisc.errors import InputError
from prodisc.evaluation.metrics import delay, false_events, measure
from prodisc.evaluation.scored import ScoredVideo, score_example
from prodisc.evaluation.threshold import suggest_threshold
from prodisc.features import CLIP_FEATURES, FeatureSpec
from prodisc.terminal import progress_bar
from prodisc.training.bags import PreparedVideo, prepare, typical_length
from prodisc.training.crossval import (
    assign_folds,
    check_trainable,
    with_copies_grouped,
    with_honest_alerts,
)
from prodisc.training.estimate import ByEvent, Estimate, as_record, count_by_event
from prodisc.training.fit import fit
from prodisc.training.recipe import Recipe, paper_recipe, scratch_recipe, site_recipe
from prodisc.training.site import (
    SiteVideo,
    adapt,
    event_names,
    kept_on_disk,
    site_events,
    with_events_guessed,
)


def train_on(
    data: Path,
    paper: bool,
    folds: int,
    seed: int,
    scratch: Path,
    encode: Callable[[Sequence[Video], FeatureSpec, bool], Iterable[Example]],
) -> tuple[Model, Estimate]:
    """`encode` is `stream_examples` with the caller's settings."""
    videos = read_data(data)
    try:
        check_trainable(videos)
    except InputError as error:
        raise InputError(f"{data}: {error}") from None
    spec = spec_for(videos, paper)
    examples = encode(videos, spec, paper)
    if spec.kind == "camera":
        return train_for_site(Model.load(), examples, folds, seed, scratch)
    return Trainer(spec, paper, seed).train(prepare(examples, scratch), folds)


def spec_for(videos: Sequence[Video], paper: bool) -> FeatureSpec:
    """The features to train on. The paper's are CLIP's, also in a bare file of that width."""
    found = infer_spec(videos)
    if not paper:
        return found
    features = next((video for video in videos if video.is_features), None)
    if features and found.kind == "camera":
        raise InputError(
            f"{features.path}: extracted for the default recipe; "
            "run prodisc-extract again with --preset paper"
        )
    return found if features and found.width != CLIP_FEATURES.width else CLIP_FEATURES


def train_for_site(
    start: Model, examples: Iterable[Example], folds: int, seed: int, scratch: Path | None = None
) -> tuple[Model, Estimate]:
    """Adapts `start`, and scores each video as a camera would with a model made without it."""
    names = event_names(start)
    seen = (SiteVideo.of(each, start, _named_event(each.video, names)) for each in examples)
    videos = with_events_guessed(kept_on_disk(seen, scratch), start)
    digests = [each.example.digest for each in videos]
    fold_of = _folds([each.example.video for each in videos], digests, folds, seed)
    models, events = adapt(start, videos, fold_of, seed), site_events(start, videos)
    before, after = [], []
    with progress_bar("Testing", len(videos)) as advance:
        for video, fold in zip(videos, fold_of, strict=True):
            before.append(score_example(start, video.example))
            after.append(score_example(models[fold], video.example))
            advance(1)
    trained_on = set(start.training.get("trained_on", ()))
    estimate = Estimate(
        start.threshold,
        len(set(fold_of)),
        measure(after),
        measure(before),
        sum(digest in trained_on for digest in digests),
        events,
        *(_by_event(names, [each.event for each in videos], each) for each in (after, before)),
    )
    record = {
        "preset": "default",
        "seed": seed,
        "start": start.fingerprint,
        "events": events,
        "recipe": site_recipe(start.head.shape, len(videos)).record(),
        "estimate": as_record(estimate),
        "trained_on": sorted(trained_on | set(digests)),
    }
    return replace(models[None], training=record), estimate


def _named_event(video: Video, names: Sequence[str]) -> str:
    """The event that an abnormal video's folder is named for, in the singular or the plural."""
    forms = {
        form: name
        for name in names
        for form in (name, f"{name}s", f"{name}es", f"{name.removesuffix('y')}ies")
    }
    folders = (folder.name.lower().replace("_", "-") for folder in video.path.parents)
    return next((forms[each] for each in folders if each in forms), "") if video.abnormal else ""


def _by_event(
    names: Sequence[str], shown: Sequence[str], results: Sequence[ScoredVideo]
) -> ByEvent:
    caught = [
        delay(each) is not None if each.video.events else each.alert_starts for each in results
    ]
    return count_by_event(names, shown, caught, false_events(results))


def _folds(videos: Sequence[Video], digests: Sequence[str], folds: int, seed: int) -> list[int]:
    videos = with_copies_grouped(videos, digests)
    check_trainable(videos)
    return assign_folds(videos, folds, seed)


@dataclass(frozen=True)
class Trainer:
    """Trains from scratch, on features that the starter model cannot read."""

    spec: FeatureSpec
    paper: bool = False
    seed: int = 0

    def recipe(self, prepared: Sequence[PreparedVideo]) -> Recipe:
        if self.paper:
            return paper_recipe(self.spec, typical_length(prepared))
        return scratch_recipe(self.spec, typical_length(prepared), len(prepared))

    def head(self, prepared: Sequence[PreparedVideo], advance: Callable[[float], None]) -> Head:
        """A head trained on these videos. `advance` is called with shares that add up to one."""
        recipe, bags = self.recipe(prepared), [item.bag for item in prepared]
        return fit(bags, recipe, self.seed, on_step=partial(advance, 1 / recipe.steps))

    def train(self, prepared: Sequence[PreparedVideo], folds: int) -> tuple[Model, Estimate]:
        """Cross-validates for the threshold and the estimate, then trains on every video."""
        digests = [each.digest for each in prepared]
        fold_of = _folds([each.video for each in prepared], digests, folds, self.seed)
        pairs = list(zip(prepared, fold_of, strict=True))
        with progress_bar("Training", len(set(fold_of)) + 1) as advance:
            heads = {
                fold: self.head([item for item, other in pairs if other != fold], advance)
                for fold in (*sorted(set(fold_of)), None)
            }
        held_out = [item.scored_by(heads[fold]) for item, fold in pairs]
        estimate = Estimate(
            threshold=suggest_threshold(held_out),
            folds=len(set(fold_of)),
            new=measure(with_honest_alerts(held_out, fold_of)),
            starter=None,
            seen_by_starter=0,
        )
        record = {
            "preset": "paper" if self.paper else "default",
            "seed": self.seed,
            "start": None,
            "recipe": self.recipe(prepared).record(),
            "estimate": as_record(estimate),
            "trained_on": sorted(set(digests)),
        }
        return Model(heads[None], self.spec, estimate.threshold, training=record), estimate
