"""Encodes whole pictures, with no cache: a second look's with ViT-L/14, and phrases' crops."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from math import isqrt
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from prodisc.encoder.backbone import HEAD_WIDTH, VIT_L14, Backbone, Weights, choose_precision
from prodisc.encoder.int8 import load_block
from prodisc.encoder.layers import Affine, read_patch_layer
from prodisc.encoder.passes import use_one_core
from prodisc.encoder.patch_selector import cut
from prodisc.features import SECOND_LOOK_SHAPE, Floats, Pixels

_BLOCKS = {768: 12, 1024: 24}  # by the width of a token


class SecondLookEncoder:
    """It has threads of its own, so that no camera's first stage queues behind a look."""

    def __init__(
        self,
        device: str = "auto",
        weights: Path | None = None,
        exact: bool = False,
        backbone: Backbone = VIT_L14,
        grid: int | None = None,
    ) -> None:
        """With a `grid` of fewer patches along a side, it takes smaller pictures and less time."""
        source, precision = Weights(weights, backbone), choose_precision(device, exact)
        positions = source["visual.positional_embedding"]
        self._grid = grid or isqrt(len(positions))
        self._device = precision.device
        self._pool = ThreadPoolExecutor(SECOND_LOOK_SHAPE[0], "second look", use_one_core)
        block = partial(load_block, source, precision=precision)
        self.blocks = list(self._pool.map(block, range(_BLOCKS[positions.shape[1]])))
        self._patch_layer = read_patch_layer(source, self._device)
        self._class_token = source["visual.class_embedding"].to(self._device)
        self._positions = _resampled(positions, self._grid).to(self._device)
        self._first_norm = Affine.read(source, "ln_pre.", self._device)
        self._last_norm = Affine.read(source, "ln_post.", self._device)
        self._projection = source["visual.proj"].to(self._device)

    def encode(self, pictures: Pixels) -> Floats:
        """(N, side, side, 3) RGB -> (N, width) unit embeddings, rounded as they are when stored."""
        embeddings = list(self._pool.map(self._encode, pictures))
        return np.array(embeddings, np.float16).astype(np.float32)

    @torch.inference_mode()
    def _encode(self, picture: Pixels) -> Floats:
        patches = cut(picture, self._grid).reshape(self._grid**2, -1)
        pixels = torch.tensor(patches, device=self._device)
        tokens = torch.cat([self._class_token[None], self._patch_layer.linear(pixels)])
        tokens = self._first_norm.norm(tokens + self._positions)
        for block in self.blocks:
            qkv = block.qkv(tokens).view(len(tokens), 3, -1, HEAD_WIDTH)
            queries, keys, values = qkv.permute(1, 2, 0, 3)
            if block is self.blocks[-1]:  # Nothing reads the patches after this.
                queries, tokens = queries[:, :1], tokens[:1]
            mixed = torch.bmm(torch.bmm(queries, keys.mT).softmax(dim=-1), values)
            block.proj(tokens, mixed.transpose(0, 1).flatten(1))
            block.fc2(tokens, block.fc1(tokens))
        embedding = self._last_norm.norm(tokens[0]) @ self._projection
        return functional.normalize(embedding, dim=0).cpu().numpy()


def _resampled(positions: torch.Tensor, grid: int) -> torch.Tensor:
    """The class token's position, then those of a grid of this size."""
    square = positions[1:].T.reshape(1, positions.shape[1], isqrt(len(positions)), -1)
    resized = functional.interpolate(square, grid, mode="bicubic", align_corners=True)
    return torch.cat([positions[:1], resized[0].flatten(1).T])
