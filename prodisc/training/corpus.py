"""Training videos as the head sees them, kept on disk so that their size does not matter."""

import math
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from prodisc.detector.head import Head
from prodisc.detector.prompts import Prompts
from prodisc.detector.scoring import head_inputs
from prodisc.evaluation.scored import Scored
from prodisc.features import Floats
from prodisc.training.bags import Bag, segment_logits
from prodisc.training.examples import Example
from prodisc.training.labels import Video
from tools.starter import imagined_bags

SCENERY_SEGMENTS = 48


@dataclass(frozen=True)
class Lesson:
    """One video, ready to train on or to score."""

    video: Video
    digest: str
    spans: NDArray[np.float64]
    bag: Bag
    scored_views: int  # how many of the bag's first views its scores are averaged over
    scenery: Floats | None = None  # a normal video's first rows, to imagine events in

    @classmethod
    def of(cls, example: Example, inputs: Sequence[Floats], calibrated: bool) -> "Lesson":
        """`inputs` are the head's, for each of the example's views."""
        video, scenery = example.video, None
        if calibrated and not video.abnormal:
            scenery = example.views[0].values[:SCENERY_SEGMENTS].copy()
        bag = Bag(inputs, video.abnormal)
        return cls(video, example.digest, example.spans, bag, len(example.scored_views), scenery)

    def scored_by(self, head: Head) -> Scored:
        """The scores that a camera would give, worked out for the whole video at once."""
        views = self.bag.views[: self.scored_views]
        logits = torch.from_numpy(np.stack([segment_logits(head, view) for view in views]))
        return Scored(self.video, self.spans, logits.sigmoid().double().mean(dim=0).numpy())


def prepare(
    examples: Iterable[Example], prompts: Prompts | None, scratch: Path | None = None
) -> list[Lesson]:
    """Holds one video in memory at a time. The rest go to a nameless file in `scratch`."""
    entries = []
    with tempfile.TemporaryFile(dir=scratch) as file:
        for example in examples:
            for view in example.views:
                inputs = np.ascontiguousarray(head_inputs(prompts, view), np.float32)
                file.write(inputs.data)
            shape = (len(example.views), *inputs.shape)
            entries.append((Lesson.of(example, (), calibrated=bool(prompts)), shape))
        file.flush()
        remaining = np.asarray(np.memmap(file, np.float32, "r"))
    lessons = []
    for lesson, shape in entries:
        views, remaining = np.split(remaining, [math.prod(shape)])
        lessons.append(replace(lesson, bag=replace(lesson.bag, views=views.reshape(shape))))
    return lessons


def imagine(lessons: Sequence[Lesson], prompts: Prompts, per_class: int, seed: int) -> list[Bag]:
    """Events of all kinds in these scenes. Without them, a head forgets the kinds it lacks."""
    scenery = [lesson.scenery for lesson in lessons if lesson.scenery is not None]
    return list(imagined_bags(scenery, prompts, np.random.default_rng(seed), per_class))


def typical_length(lessons: Sequence[Lesson]) -> float:
    """The median over the videos of their longest row's length."""
    lengths = [np.linalg.norm(lesson.bag.views[0], axis=1).max() for lesson in lessons]
    return float(np.median(lengths))
