"""Scenes that score high on one camera but are known to be harmless there."""

import zlib

import numpy as np
from pydantic import PositiveInt

from prodisc.features import Floats
from prodisc.params import Params


class SuppressionParams(Params):
    limit: PositiveInt
    per_scene: PositiveInt
    closeness: tuple[float, float]  # no effect below the first cosine, and all above the second
    margin: float  # logits under the score at which an alert closes
    unexplained_segments: PositiveInt  # an alert that no phrase describes becomes normal after this
    patience_segments: PositiveInt  # how long such a suppression outlives its scene


class Suppressions:
    """Each lowers similar features just enough to calm its own, so anything worse still counts."""

    def __init__(self, width: int, params: SuppressionParams) -> None:
        self._params = params
        self.embeddings = np.zeros((0, width), np.float32)
        self.discounts = np.zeros(0, np.float32)
        self.patience = np.zeros(0, np.float32)  # how many segments each outlives its scene
        self.absence = np.zeros(0, np.float32)
        self.origins = np.zeros(0, np.int64)  # a checksum of the alert that each came from

    def add(self, embeddings: Floats, discounts: Floats, patience: float, origin: str) -> None:
        """Keep the few segments of a scene that cover the rest. The oldest make room."""
        for _ in range(self._params.per_scene):
            uncovered = discounts - [self._effects(each).max(initial=0) for each in embeddings]
            worst = uncovered.argmax()
            if uncovered[worst] <= 0:
                break
            self.embeddings = np.vstack([self.embeddings, _unit(embeddings[worst])])
            self.discounts = np.append(self.discounts, np.float32(discounts[worst]))
            self.patience = np.append(self.patience, np.float32(patience))
            self.absence = np.append(self.absence, np.float32(0))
            self.origins = np.append(self.origins, zlib.crc32(origin.encode()))
        self._keep(np.arange(len(self.discounts))[-self._params.limit :])

    def withdraw(self, origin: str) -> None:
        self._keep(np.flatnonzero(self.origins != zlib.crc32(origin.encode())))

    def discount(self, embedding: Floats) -> float:
        """The logits to take off the camera's next segment."""
        if not len(self.discounts):
            return 0.0
        effects = self._effects(embedding)
        self.absence = np.where(effects > 0, np.float32(0), self.absence + 1)
        if (self.absence > self.patience).any():
            self._keep(np.flatnonzero(self.absence <= self.patience))
        return float(effects.max())

    def _effects(self, embedding: Floats) -> Floats:
        closeness = np.interp(self.embeddings @ _unit(embedding), self._params.closeness, (0, 1))
        return np.asarray(closeness * self.discounts, np.float32)

    def _keep(self, indices: np.typing.NDArray[np.intp]) -> None:
        self.embeddings, self.discounts = self.embeddings[indices], self.discounts[indices]
        self.patience, self.absence = self.patience[indices], self.absence[indices]
        self.origins = self.origins[indices]


def _unit(embedding: Floats) -> Floats:
    unit: Floats = embedding / max(np.linalg.norm(embedding), np.finfo(np.float32).tiny)
    return unit
