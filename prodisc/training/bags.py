"""Videos as MIL sees them, kept on disk, and batches of a bounded size drawn from them."""

import math
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from prodisc.datasets.examples import Example
from prodisc.datasets.labels import Video
from prodisc.detector.head import Head
from prodisc.detector.hysteresis import DEFAULT_HYSTERESIS, HysteresisParams
from prodisc.detector.model import Model
from prodisc.detector.scoring import head_inputs
from prodisc.evaluation.scored import ScoredVideo
from prodisc.features import Floats

STRETCH_SEGMENTS = 16
STRETCHES_PER_EXCERPT = 8
EXCERPT_SEGMENTS = STRETCH_SEGMENTS * STRETCHES_PER_EXCERPT
RESCAN_STEPS = 50
SCAN_SEGMENTS = 4096

SCENERY_SEGMENTS = 48


@dataclass(frozen=True)
class Bag:
    """One video's head inputs, and its only label."""

    views: Sequence[Floats] | Floats  # (views, T, inputs); each step draws one view
    abnormal: bool


@dataclass(frozen=True)
class Batch:
    inputs: Tensor  # (B, T, inputs)
    valid: Tensor  # (B, T): false for padding, and for features that only fill a window
    abnormal: Tensor  # (B,)


def segment_logits(head: Head, inputs: Floats) -> Floats:
    """(T, inputs) -> (T,), in pieces so that hours of video need little memory."""
    pieces = []
    with torch.no_grad():
        for start in range(0, len(inputs), SCAN_SEGMENTS):
            lead_in = min(start, head.shape.window - 1)
            logits, _ = head(torch.tensor(inputs[None, start - lead_in : start + SCAN_SEGMENTS]))
            pieces.append(logits[0, lead_in:].numpy())
    return np.concatenate(pieces)


class Batches:
    """Draws as many normal videos as abnormal ones.

    A long video gives an excerpt: the stretches that the head lately scored highest, where MIL
    would look anyway, and as many others at random.
    """

    def __init__(self, bags: Sequence[Bag], head: Head, per_class: int, seed: int) -> None:
        self._bags = bags
        self._head = head
        labels = np.array([bag.abnormal for bag in bags])
        self._classes = [np.flatnonzero(~labels), np.flatnonzero(labels)]
        self._per_class = min(per_class, max(map(len, self._classes)))
        self._random = np.random.default_rng(seed)
        self._rankings: dict[int, NDArray[np.intp]] = {}

    def draw(self, step: int) -> Batch:
        if step % RESCAN_STEPS == 0:
            self._rankings.clear()
        chosen = np.concatenate(
            [np.resize(self._random.permutation(each), self._per_class) for each in self._classes]
        )
        inputs, valid = zip(*(self._excerpt(index) for index in chosen), strict=True)
        return Batch(
            pad_sequence([torch.tensor(each) for each in inputs], batch_first=True),
            pad_sequence([torch.tensor(each) for each in valid], batch_first=True),
            torch.tensor([self._bags[index].abnormal for index in chosen]),
        )

    def _excerpt(self, index: int) -> tuple[Floats, NDArray[np.bool_]]:
        views = self._bags[index].views
        inputs = views[int(self._random.integers(len(views)))]
        if len(inputs) <= EXCERPT_SEGMENTS:
            return inputs, np.ones(len(inputs), bool)
        half = STRETCHES_PER_EXCERPT // 2
        highest, others = np.split(self._ranked_stretches(index), [half])
        stretches = [*highest, *self._random.choice(others, half, replace=False)]
        wanted = np.isin(np.arange(len(inputs)) // STRETCH_SEGMENTS, stretches)
        # Each stretch brings the window before it, so it scores as it does in the whole video.
        window = self._head.shape.window
        needed = np.convolve(wanted, np.ones(window))[window - 1 :] > 0
        return inputs[needed], wanted[needed]

    def _ranked_stretches(self, index: int) -> NDArray[np.intp]:
        if index not in self._rankings:
            logits = segment_logits(self._head, self._bags[index].views[0])
            peaks = np.maximum.reduceat(logits, np.arange(0, len(logits), STRETCH_SEGMENTS))
            self._rankings[index] = np.argsort(-peaks, kind="stable")
        return self._rankings[index]


@dataclass(frozen=True)
class PreparedVideo:
    """One video, ready to train on or to score."""

    video: Video
    digest: str
    spans: NDArray[np.float64]
    bag: Bag
    scored_views: int  # how many of the bag's first views its scores are averaged over
    scenery: Floats | None = None  # a normal video's first features, for synthetic examples

    @classmethod
    def of(cls, example: Example, inputs: Sequence[Floats], calibrated: bool) -> "PreparedVideo":
        """`inputs` are the head's, for each of the example's views."""
        video, scenery = example.video, None
        if calibrated and not video.abnormal:
            scenery = example.views[0].values[:SCENERY_SEGMENTS].copy()
        bag = Bag(inputs, video.abnormal)
        return cls(video, example.digest, example.spans, bag, len(example.scored_views), scenery)

    def scored_by(
        self, head: Head, hysteresis: HysteresisParams = DEFAULT_HYSTERESIS
    ) -> ScoredVideo:
        """The scores that a camera would give, worked out for the whole video at once."""
        views = self.bag.views[: self.scored_views]
        logits = torch.from_numpy(np.stack([segment_logits(head, view) for view in views]))
        scores = logits.sigmoid().double().mean(dim=0).numpy()
        return ScoredVideo(self.video, self.spans, scores, hysteresis=hysteresis)


def prepare(
    examples: Iterable[Example], start: Model | None, scratch: Path | None = None
) -> list[PreparedVideo]:
    """Holds one video in memory at a time. The rest go to a nameless file in `scratch`."""
    entries, calibrated = [], bool(start and start.prompts)
    with tempfile.TemporaryFile(dir=scratch) as file:
        for example in examples:
            for view in example.views:
                inputs = np.ascontiguousarray(head_inputs(start, view), np.float32)
                file.write(inputs.data)
            shape = (len(example.views), *inputs.shape)
            entries.append((PreparedVideo.of(example, (), calibrated), shape))
        file.flush()
        remaining = np.asarray(np.memmap(file, np.float32, "r"))
    prepared = []
    for item, shape in entries:
        views, remaining = np.split(remaining, [math.prod(shape)])
        prepared.append(replace(item, bag=replace(item.bag, views=views.reshape(shape))))
    return prepared


def typical_length(prepared: Sequence[PreparedVideo]) -> float:
    """The median over the videos of their longest feature vector's length."""
    lengths = [np.linalg.norm(item.bag.views[0], axis=1).max() for item in prepared]
    return float(np.median(lengths))
