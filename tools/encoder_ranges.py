"""Rebuilds the activation ranges from which the int8 encoder takes its fixed scales.

python -m tools.encoder_ranges DATA/fights DATA/falls_home DATA/quiet
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import numpy as np
import torch
import typer
from safetensors.torch import save_file
from torch import Tensor

from prodisc.encoder.backbone import (
    PATCH,
    PATCHES,
    SLOTS,
    VIT_B16,
    VIT_L14,
    WIDTH,
    Weights,
    choose_precision,
)
from prodisc.encoder.int8 import RANGES_FILE
from prodisc.encoder.layers import Block, NormLinear
from prodisc.encoder.passes import PassOrder
from prodisc.encoder.patch_selector import cut
from prodisc.encoder.second_look import SecondLookEncoder
from prodisc.encoder.tower import PassItem, Tower
from prodisc.video.reading import read_frames
from prodisc.video.segments import Segment, Segmenter

VIDEOS_PER_FOLDER = 64
SECOND_LOOK_STRIDE = 4
SETTLING_SEGMENTS = 2  # Clips often open on a fade.


@dataclass(frozen=True, eq=False)
class _RangeProbe:
    """A layer that notes each picture's lowest, highest and mean normed input per channel."""

    reader: NormLinear
    seen: list[Tensor] = field(default_factory=list)

    def __call__(self, tokens: Tensor) -> Tensor:
        is_padded = tokens.shape[1] == WIDTH  # as the first stage's passes are
        normed = self.reader.norm.norm(tokens[:SLOTS] if is_padded else tokens)
        self.seen.append(torch.stack([*normed.aminmax(dim=0), normed.mean(dim=0)]))
        return self.reader(tokens)

    def ranges(self) -> Tensor:
        low, high, mean = torch.stack(self.seen, dim=1)
        return torch.stack([low.amin(dim=0), high.amax(dim=0), mean.mean(dim=0)])


def measure_ranges(blocks: list[Block], encode: Callable[[], object]) -> Tensor:
    """Return (blocks, the two layer norms, lowest and highest and mean, channels)."""
    probes = []
    for index, block in enumerate(blocks):
        assert isinstance(block.qkv, NormLinear) and isinstance(block.fc1, NormLinear)
        qkv, fc1 = _RangeProbe(block.qkv), _RangeProbe(block.fc1)
        blocks[index] = replace(block, qkv=qkv, fc1=fc1)
        probes += [qkv, fc1]
    encode()
    return torch.stack([each.ranges() for each in probes]).view(len(blocks), 2, 3, -1).half()


def _first_stage(segments: Sequence[Segment]) -> Tensor:
    tower = Tower(Weights(), choose_precision("cpu", exact=True), roi_blocks=0)
    cache, patches = tower.new_cache(), np.arange(PATCHES)
    pixels = (cut(each.picture).reshape(PATCHES, PATCH, PATCH, 3) for each in segments)
    items = [PassItem(cache, patches, each, None) for each in pixels]
    return measure_ranges(tower.blocks, lambda: [tower.run([each], PassOrder()) for each in items])


def _second_look(segments: Sequence[Segment]) -> Tensor:
    encoder = SecondLookEncoder("cpu", exact=True)
    pictures = np.concatenate([each.second_look() for each in segments[::SECOND_LOOK_STRIDE]])
    return measure_ranges(encoder.blocks, lambda: encoder.encode(pictures))


def _segments(folders: Sequence[Path]) -> Iterator[Segment]:
    for folder in folders:
        videos = sorted(folder.glob("*.mp4"))
        for video in videos[:: 1 + len(videos) // VIDEOS_PER_FOLDER]:
            *_, segment = islice(Segmenter().cut_all(read_frames(video)), SETTLING_SEGMENTS + 1)
            yield segment


def main(folders: list[Path], out: Path = RANGES_FILE) -> None:
    """Measure the ranges on one picture from each of some MP4 files in every folder."""
    segments = list(_segments(folders))
    if not segments:
        raise typer.BadParameter("these folders hold no MP4 files")
    save_file({VIT_B16.name: _first_stage(segments), VIT_L14.name: _second_look(segments)}, out)
    typer.echo(f"Wrote {out} from {len(segments)} pictures. Now raise NUMERICS_VERSION.")


if __name__ == "__main__":
    typer.run(main)
