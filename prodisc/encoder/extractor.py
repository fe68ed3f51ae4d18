"""Segments to feature rows."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from prodisc.encoder import Encoder, Job, KVCache
from prodisc.errors import InputError
from prodisc.features import FeatureSpec, Floats
from prodisc.video.segments import Segment


class FeatureExtractor:
    """Makes the rows of one `FeatureSpec`, for cameras and files alike."""

    def __init__(
        self, spec: FeatureSpec, device: str = "auto", weights: Path | None = None
    ) -> None:
        if spec.kind == "foreign":
            raise InputError(
                f"this model was trained on {spec.width}-wide features from another extractor, "
                "so it scores .npy files of that kind and cannot score video"
            )
        self.spec = spec
        self.encoder = Encoder(device, weights, exact=spec.kind == "clip")

    def rows(self, batch: Sequence[tuple[KVCache, Segment]]) -> Floats:
        """One row per segment. A camera may come several times, in time order."""
        embeddings = self.encoder.encode(
            [Job(memory, segment.picture, segment.motion.focus) for memory, segment in batch]
        )
        scene, focus = embeddings[:, 0], embeddings[:, 1]
        if self.spec.kind == "clip":
            return scene
        figures = [(*segment.motion.figures, *segment.look) for _, segment in batch]
        return np.hstack([scene, focus, figures], dtype=np.float32)
