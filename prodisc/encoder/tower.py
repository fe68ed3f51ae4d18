"""CLIP's vision transformer, run on some of each picture's patches against the cached rest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from prodisc.encoder.backbone import (
    BLOCKS,
    HEAD_WIDTH,
    HEADS,
    PATCH,
    PATCHES,
    SLOTS,
    SUMMARIES,
    TOKEN_STEP,
    Precision,
    Weights,
)
from prodisc.encoder.int8 import IntegerPatchLayer, load_block
from prodisc.encoder.layers import Affine, read_patch_layer
from prodisc.encoder.passes import MAX_PASS_TOKENS, PassOrder, pass_pool

# In the last `roi_blocks`, the ROI token attends only to itself and the region of interest. Until
# then it is a copy of the class token. No other token ever attends to it.
_ROI_SLOT, _CLASS_SLOT = range(SUMMARIES)
_PASS_STEP = 2 * TOKEN_STEP
_WIDEST = torch.complex128  # index_copy_ moves one element at a time, however narrow.


@dataclass(frozen=True, eq=False)
class PassItem:
    """One picture's part in a pass."""

    cache: Tensor  # (blocks, keys and values, heads, slots, head width)
    patches: NDArray[np.intp]
    pixels: NDArray[np.uint8]  # (patches, y, x, colour)
    roi: NDArray[np.bool_] | None

    @property
    def tokens(self) -> int:
        return SUMMARIES + len(self.patches)


class Tower:
    def __init__(self, weights: Weights, precision: Precision, roi_blocks: int) -> None:
        self._precision, self._first_roi_block = precision, BLOCKS - roi_blocks
        device = precision.device
        block = partial(load_block, weights, precision=precision)
        self.blocks = list(pass_pool(device).pool.map(block, range(BLOCKS)))
        patch_layer = read_patch_layer(weights, device)
        self._embed: Callable[[Tensor], Tensor] = (
            IntegerPatchLayer(patch_layer) if precision.integer else patch_layer.linear
        )
        positions = weights["visual.positional_embedding"].to(device)
        # Summary tokens go through the patch layer as black patches, so take that off again.
        summary = weights["visual.class_embedding"].to(device) + positions[0] - patch_layer.bias
        self._starts = torch.cat([summary.expand(SUMMARIES, -1), positions[1:]])
        self._first_norm = Affine.read(weights, "ln_pre.", device)
        self._last_norm = Affine.read(weights, "ln_post.", device)
        self._projection = weights["visual.proj"].to(device)
        if precision.integer:
            pass_pool(device).pool.submit(self._compile_kernels).result()

    def new_cache(self) -> Tensor:
        shape = (BLOCKS, 2, HEADS, SLOTS, HEAD_WIDTH)
        return torch.zeros(shape, dtype=self._precision.floats, device=self._precision.device)

    def _compile_kernels(self) -> None:
        """Meet every size now, so that memory does not creep up as the rare ones come along."""
        cache, pixels = self.new_cache(), np.zeros((PATCHES, PATCH, PATCH, 3), np.uint8)
        largest = MAX_PASS_TOKENS + SLOTS // 2
        for size in (*range(TOKEN_STEP, SLOTS, TOKEN_STEP), *range(SLOTS, largest, _PASS_STEP)):
            counts = [min(left, SLOTS) - SUMMARIES for left in range(size, SUMMARIES, -SLOTS)]
            works = [PassItem(cache, np.arange(count), pixels[:count], None) for count in counts]
            self.run(works, PassOrder(), blocks=(0, BLOCKS - 1))

    @torch.inference_mode()
    def run(
        self, works: Sequence[PassItem], order: PassOrder, blocks: Sequence[int] = range(BLOCKS)
    ) -> Tensor:
        """Update the caches, and return (works, 2, 512): unit scene and ROI embeddings."""
        sizes = [work.tokens for work in works]
        firsts = np.cumsum([0, *sizes[:-1]])
        pixels, slots = (self._upload(each) for each in _pack(works, firsts))
        wanted = np.add.outer(firsts, [_CLASS_SLOT, _ROI_SLOT]).ravel()
        summaries = self._upload(np.resize(wanted, _padded(len(wanted))))
        tokens = self._first_norm.norm(self._embed(pixels).add_(self._starts[slots]))
        mixed = torch.zeros_like(tokens, dtype=self._precision.floats)
        views = self._upload(np.stack([_roi_mask(work.roi) for work in works]))
        pictures = [
            _Attention(work.cache, slice(first, first + work.tokens), slots, view, mixed)
            for work, first, view in zip(works, firsts, views, strict=True)
        ]
        for index in blocks:
            block = self.blocks[index]
            qkv = block.qkv(tokens).view(-1, 3, HEADS, HEAD_WIDTH).permute(1, 2, 0, 3)
            with order.at(index):
                for picture in pictures:
                    picture.attend(index, qkv, index >= self._first_roi_block)
            if index == BLOCKS - 1:  # Nothing reads the patches after this.
                tokens, mixed = tokens[summaries], mixed[summaries]
            block.proj(tokens, mixed)
            block.fc2(tokens, block.fc1(tokens))
        embeddings = self._last_norm.norm(tokens[: len(wanted)]) @ self._projection
        return functional.normalize(embeddings, dim=-1).view(len(works), SUMMARIES, -1)

    def _upload(self, array: NDArray[Any]) -> Tensor:
        tensor, device = torch.from_numpy(array), self._precision.device
        return (
            tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor
        )


class _Attention:
    """One picture's attention in every block, from its rows of a pass into its rows of `mixed`."""

    def __init__(
        self, cache: Tensor, rows: slice, slots: Tensor, roi_mask: Tensor, mixed: Tensor
    ) -> None:
        self._cache, self._rows, self._slots = cache, rows, slots[rows]
        self._roi_mask = roi_mask
        self._mixed = mixed[rows].view(-1, HEADS, HEAD_WIDTH).transpose(0, 1)

    def attend(self, block: int, qkv: Tensor, sees_roi: bool) -> None:
        own, cache = qkv[:, :, self._rows], self._cache[block]
        if len(self._slots) == SLOTS:
            cache.copy_(own[1:])
        else:
            cache.view(_WIDEST).index_copy_(2, self._slots, own[1:].view(_WIDEST))
        queries, (keys, values), mixed = own[0], cache, self._mixed
        if block == BLOCKS - 1:
            queries, mixed = queries[:, :SUMMARIES], mixed[:, :SUMMARIES]
        # On a processor these two products take half the time of torch's fused attention.
        scores = torch.bmm(queries, keys.mT)
        if not sees_roi:
            scores[:, :, _ROI_SLOT].fill_(-torch.inf)
        else:
            scores[:, _CLASS_SLOT:, _ROI_SLOT].fill_(-torch.inf)
            scores[:, _ROI_SLOT].add_(self._roi_mask)
        if scores.dtype == torch.float16:
            mixed.copy_(torch.bmm(scores.softmax(dim=-1), values))
        else:
            # Softmax's shift only guards exp, which holds up to 88. CLIP's scores stay under 20.
            torch.div(torch.bmm(scores.exp_(), values), scores.sum(-1, keepdim=True), out=mixed)


def _padded(tokens: int) -> int:
    return tokens + -tokens % _PASS_STEP


def _pack(
    works: Sequence[PassItem], firsts: NDArray[np.intp]
) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Every token's pixels and slot, padded with tokens that nothing reads."""
    count = _padded(sum(work.tokens for work in works))
    pixels, slots = np.zeros((count, PATCH, PATCH, 3), np.uint8), np.zeros(count, np.int64)
    for work, first in zip(works, firsts, strict=True):
        rows = slice(first + SUMMARIES, first + work.tokens)
        pixels[rows], slots[rows] = work.pixels, SUMMARIES + work.patches
        slots[first + _CLASS_SLOT] = _CLASS_SLOT
    return pixels.reshape(count, -1), slots


def _roi_mask(roi: NDArray[np.bool_] | None) -> NDArray[np.float32]:
    """What the ROI token adds to its attention scores, to hide the slots it must not see."""
    seen = np.arange(SLOTS) != _ROI_SLOT if roi is None else np.append([True, False], roi)
    return np.where(seen, np.float32(0), np.float32(-np.inf))
