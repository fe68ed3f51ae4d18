"""Scenes that score high on one camera but are known to be harmless there."""

import zlib

import numpy as np
from pydantic import NonNegativeFloat, PositiveInt

from prodisc.features import Floats
from prodisc.params import Params


class SuppressionParams(Params):
    limit: PositiveInt
    per_scene: PositiveInt
    closeness: tuple[float, float]  # no effect below the first cosine, and all above the second
    margin: float  # logits under the score at which an alert closes
    unexplained_segments: PositiveInt  # an alert that no phrase describes becomes normal after this
    patience_segments: PositiveInt  # how long such a suppression outlives its scene


class CarryOverParams(Params):
    """How a false alarm reaches someone else who does the same, and so looks less like it."""

    closeness: tuple[float, float]
    margin: float  # logits under the threshold, for a score as high as the false alarm's
    limit: NonNegativeFloat  # logits; a real event looks much like a false one, but scores higher


class Suppressions:
    """Each lowers similar features just enough to calm its own, so anything worse still counts."""

    def __init__(
        self,
        width: int,
        params: SuppressionParams,
        release_logits: float,
        carry_over: CarryOverParams | None = None,
        events: int = 1,
    ) -> None:
        """With `carry_over`, each of the events has its own discounts. Without, all share one."""
        self._params, self._carry_over = params, carry_over
        self._depth = release_logits + params.margin  # how far under the threshold is calm
        self.embeddings = np.zeros((0, width), np.float32)
        self.discounts = np.zeros((0, events) if carry_over else 0, np.float32)
        self.patience = np.zeros(0, np.float32)  # how many segments each outlives its scene
        self.absence = np.zeros(0, np.float32)
        self.origins = np.zeros(0, np.int64)  # a checksum of the alert that each came from

    def add(self, embeddings: Floats, excess: Floats, patience: float, origin: str) -> None:
        """Keep the few segments of a scene that cover the rest. The oldest make room.

        `excess`, (segments, events), is each logit less the threshold's.
        """
        discounts = np.maximum(excess + self._depth, 0, dtype=np.float32)
        discounts = discounts if self._carry_over else discounts.max(axis=1)
        for _ in range(self._params.per_scene):
            covered = [self._effects(each).max(axis=0, initial=0) for each in embeddings]
            uncovered = (discounts - covered).reshape(len(embeddings), -1).max(axis=1)
            worst = uncovered.argmax()
            if uncovered[worst] <= 0:
                break
            self.embeddings = np.vstack([self.embeddings, _unit(embeddings[worst])])
            self.discounts = np.concatenate([self.discounts, discounts[worst, None]])
            self.patience = np.append(self.patience, np.float32(patience))
            self.absence = np.append(self.absence, np.float32(0))
            self.origins = np.append(self.origins, zlib.crc32(origin.encode()))
        self._keep(np.arange(len(self.discounts))[-self._params.limit :])

    def withdraw(self, origin: str) -> None:
        self._keep(np.flatnonzero(self.origins != zlib.crc32(origin.encode())))

    def discount(self, embedding: Floats, events: int) -> Floats:
        """The logits to take off each event and then each phrase, in the camera's next segment."""
        if not len(self.discounts):
            return np.zeros(events, np.float32)
        effects = self._effects(embedding)
        is_present = effects.reshape(len(effects), -1).any(axis=1)
        discount = np.maximum(effects, self._carried_over(embedding)).max(axis=0)
        self.absence = np.where(is_present, np.float32(0), self.absence + 1)
        if (self.absence > self.patience).any():
            self._keep(np.flatnonzero(self.absence <= self.patience))
        if self._carry_over:
            return np.pad(discount, (0, events - len(discount)))
        return np.full(events, discount, np.float32)

    def _effects(self, embedding: Floats) -> Floats:
        closeness = np.interp(self.embeddings @ _unit(embedding), self._params.closeness, (0, 1))
        return np.asarray((closeness * self.discounts.T).T, np.float32)

    def _carried_over(self, embedding: Floats) -> Floats:
        """Only of false alarms, which have endless patience."""
        if not (params := self._carry_over):
            return np.zeros_like(self.discounts)
        closeness = np.interp(self.embeddings @ _unit(embedding), params.closeness, (0, 1))
        discounts = np.clip(self.discounts - self._depth + params.margin, 0, params.limit)
        return np.asarray((closeness * np.isinf(self.patience))[:, None] * discounts, np.float32)

    def _keep(self, indices: np.typing.NDArray[np.intp]) -> None:
        self.embeddings, self.discounts = self.embeddings[indices], self.discounts[indices]
        self.patience, self.absence = self.patience[indices], self.absence[indices]
        self.origins = self.origins[indices]


def _unit(embedding: Floats) -> Floats:
    unit: Floats = embedding / max(np.linalg.norm(embedding), np.finfo(np.float32).tiny)
    return unit
