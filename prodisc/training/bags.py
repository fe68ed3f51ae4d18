"""Videos as MIL sees them, kept on disk, and batches of a bounded size drawn from them."""

import math
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from prodisc.datasets.examples import Example
from prodisc.datasets.labels import Video
from prodisc.detector.head import Head
from prodisc.detector.model import NEW_MODEL_PARAMS
from prodisc.evaluation.scored import ScoredVideo
from prodisc.features import Floats

STRETCH_SEGMENTS = 16
STRETCHES_PER_EXCERPT = 8
EXCERPT_SEGMENTS = STRETCH_SEGMENTS * STRETCHES_PER_EXCERPT
RESCAN_STEPS = 50
SCAN_SEGMENTS = 4096

_Owner = TypeVar("_Owner")


@dataclass(frozen=True)
class Bag:
    """One video's head inputs, and its only label.

    One more column after the inputs is added to the head's logits, which then learn to correct it.
    """

    views: Sequence[Floats] | Floats  # (views, T, inputs); each step draws one view
    abnormal: bool


@dataclass(frozen=True)
class Batch:
    inputs: Tensor  # (B, T, inputs)
    valid: Tensor  # (B, T): false for padding, and for features that only fill a window
    abnormal: Tensor  # (B,)


def forward(head: Head, inputs: Tensor) -> tuple[Tensor, Tensor]:
    """What the head gives for the inputs of bags, (B, T, inputs)."""
    width = head.shape.width + head.shape.cues
    logits, features = head(inputs[..., :width])
    return logits + inputs[..., width:].sum(dim=-1), features


def segment_logits(head: Head, inputs: Floats) -> Floats:
    """(T, inputs) -> (T,), in pieces so that hours of video need little memory."""
    pieces = []
    with torch.no_grad():
        for start in range(0, len(inputs), SCAN_SEGMENTS):
            lead_in = min(start, head.shape.window - 1)
            piece = torch.tensor(inputs[None, start - lead_in : start + SCAN_SEGMENTS])
            logits, _ = forward(head, piece)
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
    """One video, ready to train a head on from scratch, or to score."""

    video: Video
    digest: str
    spans: NDArray[np.float64]
    bag: Bag
    scored_views: int  # how many of the bag's first views its scores are averaged over

    def scored_by(self, head: Head) -> ScoredVideo:
        """The scores that a camera would give, worked out for the whole video at once."""
        views = self.bag.views[: self.scored_views]
        logits = torch.from_numpy(np.stack([segment_logits(head, view) for view in views]))
        scores = logits.sigmoid().double().mean(dim=0).numpy()
        return ScoredVideo(self.video, self.spans, scores, hysteresis=NEW_MODEL_PARAMS.hysteresis)


def prepare(examples: Iterable[Example], scratch: Path | None = None) -> list[PreparedVideo]:
    """Holds one video in memory at a time."""
    parts = (
        (
            (each.video, each.digest, each.spans, len(each.scored_views)),
            [each.values.swapaxes(0, 1)],
        )
        for each in examples
    )
    return [
        PreparedVideo(video, digest, spans, Bag(views, video.abnormal), scored)
        for (video, digest, spans, scored), [views] in on_disk(parts, scratch)
    ]


def on_disk(
    items: Iterable[tuple[_Owner, Sequence[Floats]]], scratch: Path | None
) -> Iterator[tuple[_Owner, list[Floats]]]:
    """The same, with their arrays mapped from a nameless file in `scratch`."""
    entries = []
    with tempfile.TemporaryFile(dir=scratch) as file:
        for owner, arrays in items:
            file.writelines(np.ascontiguousarray(each, np.float32).data for each in arrays)
            entries.append((owner, [each.shape for each in arrays]))
        if not entries:
            return
        file.flush()
        remaining = np.asarray(np.memmap(file, np.float32, "r+"))
    for owner, shapes in entries:
        *mapped, remaining = np.split(remaining, np.cumsum(list(map(math.prod, shapes))))
        yield owner, list(map(np.reshape, mapped, shapes))


def typical_length(prepared: Sequence[PreparedVideo]) -> float:
    """The median over the videos of their longest feature vector's length."""
    lengths = [np.linalg.norm(item.bag.views[0], axis=1).max() for item in prepared]
    return float(np.median(lengths))
