"""From labelled videos to a model with a level and an estimate."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np

from prodisc.detector.head import Head
from prodisc.detector.model import Model
from prodisc.errors import InputError
from prodisc.evaluation.metrics import measure
from prodisc.evaluation.scored import Scored
from prodisc.features import CLIP_FEATURES, FeatureSpec
from prodisc.training.corpus import Lesson, imagine, prepare, typical_length
from prodisc.training.crossval import (
    assign_folds,
    check_trainable,
    suggest_level,
    with_copies_grouped,
    with_honest_alerts,
)
from prodisc.training.estimate import Estimate
from prodisc.training.examples import Example, infer_spec
from prodisc.training.fit import fit
from prodisc.training.labels import Video, read_data
from prodisc.training.progress import progress_bar
from prodisc.training.recipe import Recipe, paper_recipe, scratch_recipe, site_recipe

# More would cost accuracy on the site's own events.
_VIDEOS_PER_IMAGINED_EVENT = 5
_IMAGINED_EVENTS = (8, 96)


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
    rows = rows_for(videos, paper)
    start = Model.load() if rows.kind == "camera" else None
    lessons = prepare(encode(videos, rows, paper), start.prompts if start else None, scratch)
    return Trainer(rows, start, paper, seed).train(lessons, folds)


def rows_for(videos: Sequence[Video], paper: bool) -> FeatureSpec:
    """The kind of rows to train on. The paper's are CLIP's, also in a bare file of that width."""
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
    rows: FeatureSpec
    start: Model | None = None  # a working detector to adjust; its prompts prepare the lessons
    paper: bool = False
    seed: int = 0

    def recipe(self, lessons: Sequence[Lesson]) -> Recipe:
        if self.start:
            return site_recipe(self.start.head.shape, len(lessons))
        if self.paper:
            return paper_recipe(self.rows, typical_length(lessons))
        return scratch_recipe(self.rows, typical_length(lessons), len(lessons))

    def head(
        self, lessons: Sequence[Lesson], advance: Callable[[float], None] | None = None
    ) -> Head:
        """A head trained on these videos. `advance` is called with shares that add up to one."""
        recipe = self.recipe(lessons)
        on_step = partial(advance, 1 / recipe.steps) if advance else None
        start = self.start.head if self.start else None
        bags = [lesson.bag for lesson in lessons]
        if self.start and self.start.prompts:
            per_class = int(np.clip(len(lessons) // _VIDEOS_PER_IMAGINED_EVENT, *_IMAGINED_EVENTS))
            bags += imagine(lessons, self.start.prompts, per_class, self.seed)
        head = fit(bags, recipe, self.seed, start, on_step)
        if not all(weights.isfinite().all() for weights in head.parameters()):
            raise InputError("training overflowed: some features are far larger than the rest")
        return head

    def train(self, lessons: Sequence[Lesson], folds: int) -> tuple[Model, Estimate]:
        """Cross-validates for the level and the estimate, then trains on every video."""
        videos = with_copies_grouped(
            [lesson.video for lesson in lessons], [lesson.digest for lesson in lessons]
        )
        check_trainable(videos)
        fold_of = assign_folds(videos, folds, self.seed)
        with progress_bar("Training", len(set(fold_of)) + 1) as advance:
            held_out = self._held_out_scores(lessons, fold_of, advance)
            head = self.head(lessons, advance)
        estimate = self._estimate(lessons, held_out, fold_of)
        record = {
            "preset": "paper" if self.paper else "default",
            "seed": self.seed,
            "start": self.start.fingerprint if self.start else None,
            "recipe": self.recipe(lessons).record(),
            "estimate": asdict(estimate),
            "trained_on": sorted({lesson.digest for lesson in lessons} | self._seen_by_start()),
        }
        prompts = self.start.prompts if self.start else None
        return Model(head, self.rows, estimate.level, prompts, record), estimate

    def _held_out_scores(
        self, lessons: Sequence[Lesson], fold_of: Sequence[int], advance: Callable[[float], None]
    ) -> list[Scored]:
        pairs = list(zip(lessons, fold_of, strict=True))
        heads = {
            fold: self.head([lesson for lesson, other in pairs if other != fold], advance)
            for fold in sorted(set(fold_of))
        }
        return [lesson.scored_by(heads[fold]) for lesson, fold in pairs]

    def _estimate(
        self, lessons: Sequence[Lesson], held_out: Sequence[Scored], fold_of: Sequence[int]
    ) -> Estimate:
        starter = None
        if start := self.start:
            starter = measure(
                [each.scored_by(start.head).at_level(start.level) for each in lessons]
            )
        seen = self._seen_by_start()
        return Estimate(
            level=suggest_level(held_out),
            folds=len(set(fold_of)),
            new=measure(with_honest_alerts(held_out, fold_of)),
            starter=starter,
            seen_by_starter=sum(lesson.digest in seen for lesson in lessons),
        )

    def _seen_by_start(self) -> set[str]:
        return set(self.start.training.get("trained_on", ())) if self.start else set()
