"""Segments to features. The pictures of many cameras share passes through the tower."""

from collections.abc import Sequence
from concurrent.futures import wait
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from prodisc.encoder.backbone import EMBEDDING, GRID, PATCHES, SUMMARIES, Weights, choose_precision
from prodisc.encoder.passes import PassOrder, pass_pool
from prodisc.encoder.patch_selector import PatchSelector, cut
from prodisc.encoder.tower import PassItem, Tower
from prodisc.errors import InputError
from prodisc.features import CAMERA_FEATURES, EncoderParams, FeatureSpec, Floats, Patches, Pixels
from prodisc.video.segments import Segment

# Precision and the int8 ranges only approximate float32, and differ by device, so no model holds
# them. This is part of the feature cache's key: raise it with any change that moves embeddings.
NUMERICS_VERSION = 4


@dataclass(eq=False)
class KVCache:
    """What the encoder remembers of one camera."""

    selector: PatchSelector
    tensor: torch.Tensor | None = None
    roi: bytes | None = None
    embeddings: NDArray[np.float32] = field(
        default_factory=lambda: np.zeros((SUMMARIES, EMBEDDING), np.float32)
    )


@dataclass(frozen=True, eq=False)
class Job:
    """A camera's next picture (224 x 224 x 3, RGB) and its region of interest (14 x 14)."""

    kv_cache: KVCache
    picture: NDArray[np.uint8]
    roi: NDArray[np.bool_] | None = None


class Encoder:
    """CLIP's vision tower on one device.

    A patch that has not changed is not encoded again, so it keeps the context that it was encoded
    in: it goes on describing its surroundings as they were. That matters most just after an event
    begins or ends, and `PatchSelector` bounds how long it lasts. With `exact`, every patch counts
    as changed and the arithmetic is float32, which gives open_clip's own embedding.
    """

    def __init__(
        self,
        device: str = "auto",
        weights: Path | None = None,
        exact: bool = False,
        params: EncoderParams = CAMERA_FEATURES.encoder,
    ) -> None:
        precision = choose_precision(device, exact)
        self.device, self.precision = str(precision.device), str(precision)
        self._exact, self._params = exact, params
        self._passes = pass_pool(precision.device)
        self._tower = Tower(Weights(weights), precision, params.roi_blocks)

    def new_memory(self) -> KVCache:
        """An empty KV cache, which starts a camera afresh."""
        return KVCache(PatchSelector(self._params))

    def encode(self, inputs: Sequence[Job]) -> NDArray[np.float32]:
        """Return (N, 2, 512): each picture's unit embedding, then its ROI embedding.

        A camera may come several times, in time order. No result depends on the other cameras, or
        on how the inputs are divided among calls. Without a region, both embeddings are the same.
        """
        works = {index: work for index, each in enumerate(inputs) if (work := self._plan(each))}
        fresh = dict(zip(works, self._run(list(works.values())), strict=True))
        embeddings = np.empty((len(inputs), SUMMARIES, EMBEDDING), np.float32)
        for index, each in enumerate(inputs):
            if index in fresh:
                each.kv_cache.embeddings[:] = fresh[index]
            embeddings[index] = each.kv_cache.embeddings
        return embeddings

    def _plan(self, each: Job) -> PassItem | None:
        """None when the camera's last embeddings still stand."""
        kv_cache = each.kv_cache
        if kv_cache.tensor is None:
            kv_cache.tensor = self._tower.new_cache()
        patches = np.arange(PATCHES) if self._exact else kv_cache.selector.select(each.picture)
        roi = each.roi if each.roi is not None and each.roi.any() else None
        before, kv_cache.roi = kv_cache.roi, None if roi is None else roi.tobytes()
        if not len(patches) and kv_cache.roi == before:
            return None
        return PassItem(kv_cache.tensor, patches, cut(each.picture)[np.divmod(patches, GRID)], roi)

    def _run(self, works: Sequence[PassItem]) -> NDArray[np.float32]:
        def run(members: list[int], order: PassOrder) -> torch.Tensor:
            try:
                return self._tower.run([works[index] for index in members], order)
            finally:
                order.end()

        passes = self._passes.share([id(w.cache) for w in works], [w.tokens for w in works])
        futures = [self._passes.pool.submit(run, *each) for each in passes]
        wait(futures)
        embeddings = np.empty((len(works), SUMMARIES, EMBEDDING), np.float32)
        for (members, _), future in zip(passes, futures, strict=True):
            embeddings[members] = future.result().cpu().numpy()
        return embeddings


class FeatureExtractor:
    """Makes the features of one `FeatureSpec`, for cameras and files alike."""

    def __init__(
        self, spec: FeatureSpec, device: str = "auto", weights: Path | None = None
    ) -> None:
        if spec.kind == "foreign":
            raise InputError(
                f"this model was trained on {spec.width}-wide features from another extractor, "
                "so it scores .npy files of that kind and cannot score video"
            )
        self.spec = spec
        self.encoder = Encoder(device, weights, spec.kind == "clip", spec.encoder)

    def extract(self, batch: Sequence[tuple[KVCache, Segment]]) -> Floats:
        """One feature vector per segment. A camera may come several times, in time order."""
        inputs = [Job(cache, *self._seen(segment)) for cache, segment in batch]
        embeddings = self.encoder.encode(inputs)
        scene, roi = embeddings[:, 0], embeddings[:, 1]
        if self.spec.kind == "clip":
            return scene
        figures = [(*segment.motion.figures, *segment.look) for _, segment in batch]
        return np.hstack([scene, roi, figures], dtype=np.float32)

    def _seen(self, segment: Segment) -> tuple[Pixels, Patches | None]:
        if segment.window and self.spec.kind == "camera":
            return segment.window
        return segment.picture, segment.motion.roi
