"""CLIP ViT-L/14, which encodes the pictures of a second look whole, with no cache."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from prodisc.encoder.backbone import HEAD_WIDTH, VIT_L14, Weights, choose_precision
from prodisc.encoder.int8 import load_block
from prodisc.encoder.layers import Affine, read_patch_layer
from prodisc.encoder.passes import use_one_core
from prodisc.encoder.patch_selector import cut
from prodisc.features import SECOND_LOOK_SHAPE, Floats, Pixels

_GRID = 16
_BLOCKS = 24


class SecondLookEncoder:
    """It has threads of its own, so that no camera's first stage queues behind a look."""

    def __init__(
        self, device: str = "auto", weights: Path | None = None, exact: bool = False
    ) -> None:
        source, precision = Weights(weights, VIT_L14), choose_precision(device, exact)
        self._device = precision.device
        self._pool = ThreadPoolExecutor(SECOND_LOOK_SHAPE[0], "second look", use_one_core)
        block = partial(load_block, source, precision=precision)
        self.blocks = list(self._pool.map(block, range(_BLOCKS)))
        self._patch_layer = read_patch_layer(source, self._device)
        self._class_token = source["visual.class_embedding"].to(self._device)
        self._positions = source["visual.positional_embedding"].to(self._device)
        self._first_norm = Affine.read(source, "ln_pre.", self._device)
        self._last_norm = Affine.read(source, "ln_post.", self._device)
        self._projection = source["visual.proj"].to(self._device)

    def encode(self, pictures: Pixels) -> Floats:
        """(N, 224, 224, 3) RGB -> (N, 768) unit embeddings, rounded as they are when stored."""
        embeddings = list(self._pool.map(self._encode, pictures))
        return np.array(embeddings, np.float16).astype(np.float32)

    @torch.inference_mode()
    def _encode(self, picture: Pixels) -> Floats:
        pixels = torch.tensor(cut(picture, _GRID).reshape(_GRID**2, -1), device=self._device)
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
