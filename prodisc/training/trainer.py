"""From labelled videos to a model with a threshold and an estimate."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from prodisc.datasets.examples import Example
from prodisc.datasets.labels import Video
from prodisc.datasets.loading import infer_spec, read_data
from prodisc.detector.head import Head
from prodisc.detector.model import NEW_MODEL_PARAMS, Model, ScoringParams
from prodisc.errors import InputError
from prodisc.evaluation.metrics import measure
from prodisc.evaluation.scored import ScoredVideo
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
from prodisc.training.estimate import Estimate, as_record
from prodisc.training.fit import fit
from prodisc.training.recipe import Recipe, paper_recipe, scratch_recipe, site_recipe
from prodisc.training.synthetic import synthesise

# More would cost accuracy on the site's own events.
_VIDEOS_PER_SYNTHETIC = 5
_SYNTHETIC_RANGE = (8, 96)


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
    start = Model.load() if spec.kind == "camera" else None
    prepared = prepare(encode(videos, spec, paper), start, scratch)
    return Trainer(spec, start, paper, seed).train(prepared, folds)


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


@dataclass(frozen=True)
class Trainer:
    spec: FeatureSpec
    start: Model | None = None  # a working detector to adjust; its prompts calibrate the videos
    paper: bool = False
    seed: int = 0

    def recipe(self, prepared: Sequence[PreparedVideo]) -> Recipe:
        if self.start:
            return site_recipe(self.start.head.shape, len(prepared))
        if self.paper:
            return paper_recipe(self.spec, typical_length(prepared))
        return scratch_recipe(self.spec, typical_length(prepared), len(prepared))

    def head(
        self, prepared: Sequence[PreparedVideo], advance: Callable[[float], None] | None = None
    ) -> Head:
        """A head trained on these videos. `advance` is called with shares that add up to one."""
        recipe = self.recipe(prepared)
        on_step = partial(advance, 1 / recipe.steps) if advance else None
        start = self.start.head if self.start else None
        bags = [item.bag for item in prepared]
        if self.start and self.start.prompts:
            per_class = int(np.clip(len(prepared) // _VIDEOS_PER_SYNTHETIC, *_SYNTHETIC_RANGE))
            bags += synthesise(prepared, self.start, per_class, self.seed)
        head = fit(bags, recipe, self.seed, start, on_step)
        if not all(weights.isfinite().all() for weights in head.parameters()):
            raise InputError("training overflowed: some features are far larger than the rest")
        return head

    def train(self, prepared: Sequence[PreparedVideo], folds: int) -> tuple[Model, Estimate]:
        """Cross-validates for the threshold and the estimate, then trains on every video."""
        digests = [each.digest for each in prepared]
        videos = with_copies_grouped([each.video for each in prepared], digests)
        check_trainable(videos)
        fold_of = assign_folds(videos, folds, self.seed)
        with progress_bar("Training", len(set(fold_of)) + 1) as advance:
            held_out = self._held_out_scores(prepared, fold_of, advance)
            head = self.head(prepared, advance)
        estimate = self._estimate(prepared, held_out, fold_of)
        record = {
            "preset": "paper" if self.paper else "default",
            "seed": self.seed,
            "start": self.start.fingerprint if self.start else None,
            "recipe": self.recipe(prepared).record(),
            "estimate": as_record(estimate),
            "trained_on": sorted(set(digests) | self._seen_by_start()),
        }
        prompts = self.start.prompts if self.start else None
        return Model(head, self.spec, estimate.threshold, prompts, record, self._params), estimate

    def _held_out_scores(
        self,
        prepared: Sequence[PreparedVideo],
        fold_of: Sequence[int],
        advance: Callable[[float], None],
    ) -> list[ScoredVideo]:
        pairs = list(zip(prepared, fold_of, strict=True))
        heads = {
            fold: self.head([item for item, other in pairs if other != fold], advance)
            for fold in sorted(set(fold_of))
        }
        return [item.scored_by(heads[fold], self._params.hysteresis) for item, fold in pairs]

    def _estimate(
        self,
        prepared: Sequence[PreparedVideo],
        held_out: Sequence[ScoredVideo],
        fold_of: Sequence[int],
    ) -> Estimate:
        starter = None
        if start := self.start:
            scored = (each.scored_by(start.head, start.params.hysteresis) for each in prepared)
            starter = measure([each.at_threshold(start.threshold) for each in scored])
        seen = self._seen_by_start()
        return Estimate(
            threshold=suggest_threshold(held_out),
            folds=len(set(fold_of)),
            new=measure(with_honest_alerts(held_out, fold_of)),
            starter=starter,
            seen_by_starter=sum(item.digest in seen for item in prepared),
        )

    @property
    def _params(self) -> ScoringParams:
        return self.start.params if self.start else NEW_MODEL_PARAMS

    def _seen_by_start(self) -> set[str]:
        return set(self.start.training.get("trained_on", ())) if self.start else set()
