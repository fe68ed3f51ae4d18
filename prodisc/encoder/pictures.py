"""Embeds the pictures of many cameras in shared passes through the tower."""

from collections.abc import Sequence
from concurrent.futures import wait
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from prodisc.encoder.lanes import Turn, lanes_of
from prodisc.encoder.patch_selector import PatchSelector, cut
from prodisc.encoder.precision import choose_precision
from prodisc.encoder.shape import EMBEDDING, GRID, PATCHES, SUMMARIES
from prodisc.encoder.tower import Tower, Work
from prodisc.encoder.weights import Weights

# Part of the feature cache's key: raise it with any change that moves the embeddings.
NUMERICS_VERSION = 3


@dataclass(eq=False)
class KVCache:
    """What the encoder remembers of one camera."""

    changes: PatchSelector = field(default_factory=PatchSelector)
    cache: torch.Tensor | None = None
    focus: bytes | None = None
    embeddings: NDArray[np.float32] = field(
        default_factory=lambda: np.zeros((SUMMARIES, EMBEDDING), np.float32)
    )


@dataclass(frozen=True, eq=False)
class Job:
    """A camera's next picture (224 x 224 x 3, RGB) and the patches (14 x 14) to focus on."""

    memory: KVCache
    picture: NDArray[np.uint8]
    focus: NDArray[np.bool_] | None = None


class Encoder:
    """CLIP's vision tower on one device.

    A patch that has not changed is not encoded again, so it keeps the context that it was encoded
    in: it goes on describing its surroundings as they were. That matters most just after an event
    begins or ends, and `PatchSelector` bounds how long it lasts. With `exact`, every patch counts
    as changed and the arithmetic is float32, which gives open_clip's own embedding.
    """

    def __init__(
        self, device: str = "auto", weights: Path | None = None, exact: bool = False
    ) -> None:
        precision = choose_precision(device, exact)
        self.device, self.precision = str(precision.device), str(precision)
        self._exact = exact
        self._lanes = lanes_of(precision.device)
        self._tower = Tower(Weights(weights), precision)

    def new_memory(self) -> KVCache:
        """Start a camera afresh."""
        return KVCache()

    def encode(self, jobs: Sequence[Job]) -> NDArray[np.float32]:
        """Return (N, 2, 512): each picture's unit embedding, then its focus embedding.

        A camera may come several times, in time order. No result depends on the other cameras, or
        on how the jobs are divided among calls. Without a focus, both embeddings are the same.
        """
        works = {index: work for index, job in enumerate(jobs) if (work := self._plan(job))}
        fresh = dict(zip(works, self._run(list(works.values())), strict=True))
        embeddings = np.empty((len(jobs), SUMMARIES, EMBEDDING), np.float32)
        for index, job in enumerate(jobs):
            if index in fresh:
                job.memory.embeddings[:] = fresh[index]
            embeddings[index] = job.memory.embeddings
        return embeddings

    def _plan(self, job: Job) -> Work | None:
        """None when the camera's last embeddings still stand."""
        memory = job.memory
        if memory.cache is None:
            memory.cache = self._tower.new_cache()
        patches = np.arange(PATCHES) if self._exact else memory.changes.select(job.picture)
        focus = job.focus if job.focus is not None and job.focus.any() else None
        before, memory.focus = memory.focus, None if focus is None else focus.tobytes()
        if not len(patches) and memory.focus == before:
            return None
        return Work(memory.cache, patches, cut(job.picture)[np.divmod(patches, GRID)], focus)

    def _run(self, works: Sequence[Work]) -> NDArray[np.float32]:
        def run(members: list[int], turn: Turn) -> torch.Tensor:
            try:
                return self._tower.run([works[index] for index in members], turn)
            finally:
                turn.end()

        passes = self._lanes.share([id(w.cache) for w in works], [w.tokens for w in works])
        futures = [self._lanes.pool.submit(run, *each) for each in passes]
        wait(futures)
        embeddings = np.empty((len(works), SUMMARIES, EMBEDDING), np.float32)
        for (members, _), future in zip(passes, futures, strict=True):
            embeddings[members] = future.result().cpu().numpy()
        return embeddings
