"""Rebuilds the activation ranges from which the int8 encoder takes its fixed scales.

python -m tools.encoder_ranges DATA/fights DATA/falls_home DATA/quiet
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import numpy as np
import torch
import typer
from safetensors.torch import save_file
from torch import Tensor

from prodisc.encoder.backbone import PATCH, PATCHES, SLOTS, Weights, choose_precision
from prodisc.encoder.int8 import RANGES_FILE
from prodisc.encoder.layers import NormLinear
from prodisc.encoder.passes import PassOrder
from prodisc.encoder.patch_selector import cut
from prodisc.encoder.tower import PassItem, Tower
from prodisc.features import Pixels
from prodisc.video.reading import read_frames
from prodisc.video.segments import Segmenter

VIDEOS_PER_FOLDER = 64
SETTLING_SEGMENTS = 2  # Clips often open on a fade.


@dataclass(frozen=True, eq=False)
class _RangeProbe:
    """A layer that notes each picture's lowest, highest and mean normed input per channel."""

    reader: NormLinear
    seen: list[Tensor] = field(default_factory=list)

    def __call__(self, tokens: Tensor) -> Tensor:
        normed = self.reader.norm.norm(tokens[:SLOTS])  # The rest is padding.
        self.seen.append(torch.stack([*normed.aminmax(dim=0), normed.mean(dim=0)]))
        return self.reader(tokens)

    def ranges(self) -> Tensor:
        low, high, mean = torch.stack(self.seen, dim=1)
        return torch.stack([low.amin(dim=0), high.amax(dim=0), mean.mean(dim=0)])


def measure_ranges(pictures: Sequence[Pixels]) -> Tensor:
    """Return (blocks, the two layer norms, lowest and highest and mean, channels)."""
    tower = Tower(Weights(), choose_precision("cpu", exact=True), roi_blocks=0)
    recorders = []
    for index, block in enumerate(tower.blocks):
        assert isinstance(block.qkv, NormLinear) and isinstance(block.fc1, NormLinear)
        qkv, fc1 = _RangeProbe(block.qkv), _RangeProbe(block.fc1)
        tower.blocks[index] = replace(block, qkv=qkv, fc1=fc1)
        recorders += [qkv, fc1]
    cache = tower.new_cache()
    for picture in pictures:
        pixels = cut(picture).reshape(PATCHES, PATCH, PATCH, 3)
        tower.run([PassItem(cache, np.arange(PATCHES), pixels, None)], PassOrder())
    return torch.stack([each.ranges() for each in recorders]).view(len(tower.blocks), 2, 3, -1)


def _pictures(folders: Sequence[Path]) -> Iterator[Pixels]:
    for folder in folders:
        videos = sorted(folder.glob("*.mp4"))
        for video in videos[:: 1 + len(videos) // VIDEOS_PER_FOLDER]:
            *_, segment = islice(Segmenter().cut_all(read_frames(video)), SETTLING_SEGMENTS + 1)
            yield segment.picture


def main(folders: list[Path], out: Path = RANGES_FILE) -> None:
    """Measure the ranges on one picture from each of some MP4 files in every folder."""
    pictures = list(_pictures(folders))
    if not pictures:
        raise typer.BadParameter("these folders hold no MP4 files")
    save_file({"ranges": measure_ranges(pictures).half()}, out)
    typer.echo(f"Wrote {out} from {len(pictures)} pictures. Now raise NUMERICS_VERSION.")


if __name__ == "__main__":
    typer.run(main)
