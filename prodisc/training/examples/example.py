"""A labelled video with its feature rows."""

import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from prodisc.features import Features, Floats
from prodisc.training.arrays import CROPS
from prodisc.training.labels import Video


@dataclass(frozen=True)
class Example:
    video: Video
    views: list[
        Features
    ]  # the whole picture, then its ten crops if asked; or a .npy file's own crops
    seconds: float | None = None  # where the footage ends, which may be inside the last segment

    @classmethod
    def of(
        cls, video: Video, values: Floats, spans: NDArray[np.float64], seconds: float | None
    ) -> "Example":
        """From values of shape (rows, views, width)."""
        return cls(video, [Features(view, spans) for view in values.swapaxes(0, 1)], seconds)

    @property
    def values(self) -> Floats:
        """(rows, views, width)"""
        return np.stack([view.values for view in self.views], axis=1)

    @property
    def digest(self) -> str:
        """Recognises these rows again, under any name, without telling what they show."""
        return hashlib.sha256(self.views[0].values.tobytes()).hexdigest()[:8]

    @property
    def scored_views(self) -> list[Features]:
        """The views whose scores are averaged: the whole picture alone, where there is one."""
        return self.views[:1] if len(self.views) == CROPS + 1 else self.views

    @property
    def spans(self) -> NDArray[np.float64]:
        """The footage that each row covers: (rows, 2), in seconds."""
        return np.minimum(self.views[0].spans, self.seconds or np.inf)
