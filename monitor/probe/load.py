"""How much of this machine some cameras need, from timing the real encoder on their pictures."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass

from monitor.config import Config
from monitor.probe.visit import Visit
from prodisc.detector.model import Model
from prodisc.detector.scoring import Scorer
from prodisc.encoder import KVCache
from prodisc.encoder.extractor import FeatureExtractor
from prodisc.features import SEGMENT_SECONDS
from prodisc.video.segments import Segment

TIMED_CAMERAS = 12


@dataclass(frozen=True)
class Load:
    """Shares of the machine. Decoding is part of both others."""

    device: str
    cores: int
    decoding: float
    now: float
    worst: float


def estimate(config: Config, working: Sequence[Visit], cameras: int) -> Load:
    """Cameras that gave no pictures are taken to be like those that did."""
    model = Model.load(config.model)
    maker = FeatureExtractor(model.rows, config.device, config.clip_weights)
    scorer, encoder = Scorer(model), maker.encoder
    sample = working[:: max(1, len(working) // TIMED_CAMERAS)][:TIMED_CAMERAS]

    def seconds(batch: list[tuple[KVCache, Segment]]) -> float:
        began = time.perf_counter()
        for row in maker.rows(batch):
            scorer.step(0.0, row)
        return (time.perf_counter() - began) / len(batch)

    for _ in range(2):  # The first pass warms the encoder up.
        memories = [(encoder.new_memory(), each.segments) for each in sample]
        worst = seconds([(memory, segments[0]) for memory, segments in memories])
    later = [
        seconds([(memory, segments[n]) for memory, segments in memories if n < len(segments)])
        for n in range(1, max(len(each.segments) for each in sample))
    ]
    cores = len(os.sched_getaffinity(0))
    decoding = cameras * sum(each.cores for each in working) / len(working) / cores
    a_second = cameras / SEGMENT_SECONDS
    usual = sum(later) / len(later) if later else worst
    return Load(
        f"{encoder.device} ({encoder.precision})",
        cores,
        decoding,
        now=decoding + a_second * usual,
        worst=decoding + a_second * max(usual, worst),
    )
