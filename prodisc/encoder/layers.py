"""The tower's layers in floating point. `int8` has a faster twin of each."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from prodisc.encoder.backbone import HEAD_WIDTH, Precision, Weights

PIXEL_MEAN = (0.48145466, 0.4578275, 0.40821073)
PIXEL_STD = (0.26862954, 0.26130258, 0.27577711)
# CLIP's activation, x * sigmoid(1.702 x), is SiLU between two factors that the weights can carry.
_QUICK_GELU = 1.702


@dataclass(frozen=True, eq=False)
class Affine:
    weight: Tensor
    bias: Tensor

    @classmethod
    def read(cls, weights: Weights, prefix: str, device: torch.device) -> "Affine":
        return cls(*(weights[f"visual.{prefix}{part}"].to(device) for part in ("weight", "bias")))

    def to(self, dtype: torch.dtype) -> "Affine":
        return Affine(self.weight.to(dtype), self.bias.to(dtype))

    def linear(self, inputs: Tensor) -> Tensor:
        return functional.linear(inputs.to(self.weight.dtype), self.weight, self.bias)

    def norm(self, tokens: Tensor) -> Tensor:
        return functional.layer_norm(tokens, self.weight.shape, self.weight, self.bias)


@dataclass(frozen=True, eq=False)
class NormLinear:
    """Reads the tokens: a layer norm, a linear layer, and perhaps SiLU."""

    norm: Affine
    layer: Affine
    activated: bool

    def __call__(self, tokens: Tensor) -> Tensor:
        outputs = self.layer.linear(self.norm.norm(tokens))
        return functional.silu(outputs, inplace=True) if self.activated else outputs


@dataclass(frozen=True, eq=False)
class ResidualLinear:
    """Adds a linear layer's outputs to the tokens, in place."""

    layer: Affine

    def __call__(self, tokens: Tensor, inputs: Tensor) -> None:
        tokens += self.layer.linear(inputs)


@dataclass(frozen=True, eq=False)
class Block:
    """The four layers of a transformer block. Tokens are always float32."""

    qkv: Callable[[Tensor], Tensor]  # to queries, keys and values
    proj: Callable[[Tensor, Tensor], None]
    fc1: Callable[[Tensor], Tensor]
    fc2: Callable[[Tensor, Tensor], None]


BlockLayers = tuple[NormLinear, ResidualLinear, NormLinear, ResidualLinear]


def read_block(weights: Weights, index: int, precision: Precision) -> BlockLayers:
    """The layers of a `Block`, with the constant factors folded in."""

    def read(name: str) -> Affine:
        return Affine.read(weights, f"transformer.resblocks.{index}.{name}", precision.device)

    qkv, fc1, fc2 = read("attn.in_proj_"), read("mlp.c_fc."), read("mlp.c_proj.")
    for part in (qkv.weight, qkv.bias):
        part[: len(part) // 3] *= HEAD_WIDTH**-0.5
    for part in (fc1.weight, fc1.bias):
        part *= _QUICK_GELU
    fc2.weight.div_(_QUICK_GELU)
    dtype = torch.float32 if precision.integer else precision.floats
    return (
        NormLinear(read("ln_1."), qkv.to(dtype), activated=False),
        ResidualLinear(read("attn.out_proj.").to(dtype)),
        NormLinear(read("ln_2."), fc1.to(dtype), activated=True),
        ResidualLinear(fc2.to(dtype)),
    )


def read_patch_layer(weights: Weights, device: torch.device) -> Affine:
    """From a patch's raw bytes (y, x, colour) to its token."""
    weight = weights["visual.conv1.weight"].permute(0, 2, 3, 1) / torch.tensor(PIXEL_STD)
    bias = -(weight * torch.tensor(PIXEL_MEAN)).sum(dim=(1, 2, 3))
    return Affine((weight.flatten(1) / 255).to(device), bias.to(device))
