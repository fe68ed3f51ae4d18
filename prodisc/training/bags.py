"""Videos as MIL sees them, and batches of a bounded size drawn from them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from prodisc.detector.head import Head
from prodisc.features import Floats

STRETCH_SEGMENTS = 16
STRETCHES_PER_EXCERPT = 8
EXCERPT_SEGMENTS = STRETCH_SEGMENTS * STRETCHES_PER_EXCERPT
RESCAN_STEPS = 50
SCAN_SEGMENTS = 4096


@dataclass(frozen=True)
class Bag:
    """One video's head inputs, and its only label."""

    views: Sequence[Floats] | Floats  # (views, T, inputs); each step draws one view
    abnormal: bool


@dataclass(frozen=True)
class Batch:
    inputs: Tensor  # (B, T, inputs)
    valid: Tensor  # (B, T): false for padding, and for rows that only fill a window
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
