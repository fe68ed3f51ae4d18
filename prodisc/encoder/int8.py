"""The tower's layers as int8 matrix products, through oneDNN.

Integer sums are exact, and every scale is fixed or belongs to one token, so a token's result
cannot depend on the others in its pass.
"""

from functools import cache
from pathlib import Path

import cv2
import torch
from safetensors.torch import load_file
from torch import Tensor

from prodisc.encoder.backbone import Precision, Weights
from prodisc.encoder.layers import Affine, Block, NormLinear, ResidualLinear, read_block

RANGES_FILE = Path(__file__).with_name("ranges.safetensors")  # a tensor for each backbone
_TOP_INPUT, _TOP_WEIGHT = 255, 127
_MIDDLE = 128
# SiLU never goes below this, so its outputs need few steps under zero.
_LEAST_ACTIVATED, _ACTIVATED_ZERO = -0.2785, 24
# How much of a channel's range moves from the inputs into the weights (SmoothQuant's alpha).
_SMOOTHING = 0.75
_HEADROOM = 1.15
_TINY = 1e-6
_USUAL_TOKENS = 256


class _Product:
    """bytes @ weight.T, with the weight rounded to int8."""

    def __init__(self, steps: Tensor, scales: Tensor, bias: Tensor) -> None:
        packed = torch.ops.onednn.qlinear_prepack(
            steps.to(torch.int8), [_USUAL_TOKENS, steps.shape[1]]
        )
        self._operands = (packed, scales, torch.zeros(len(steps), dtype=torch.long), bias)

    def __call__(
        self, inputs: Tensor, dtype: torch.dtype = torch.float32, activation: str = "none"
    ) -> Tensor:
        outputs: Tensor = torch.ops.onednn.qlinear_pointwise.default(
            inputs, 1.0, 0, *self._operands, 1.0, 0, dtype, activation, [], ""
        )
        return outputs


class IntegerPatchLayer:
    """Pixels are bytes already. A second product makes up for the rounding in the first."""

    def __init__(self, layer: Affine) -> None:
        steps, scales = _round(layer.weight)
        rest = _round(layer.weight - steps * scales[:, None])
        self._coarse = _Product(steps, scales, layer.bias)
        self._fine = _Product(*rest, torch.zeros_like(layer.bias))

    def __call__(self, pixels: Tensor) -> Tensor:
        return self._coarse(pixels).add_(self._fine(pixels))


class _IntegerNormLinear:
    """A layer norm bounds its outputs, so each channel gets a fixed scale, folded into the norm."""

    def __init__(self, reader: NormLinear, ranges: Tensor, dtype: torch.dtype) -> None:
        low, high, mean = ranges.float()
        weight, span = reader.layer.weight, high - low + _TINY
        step = span**_SMOOTHING / (weight.square().sum(dim=0).sqrt() + _TINY) ** (1 - _SMOOTHING)
        step *= (span / step).max() * _HEADROOM / _TOP_INPUT
        origin = (low + high) / 2 - _MIDDLE * step
        self._norm = Affine(reader.norm.weight / step, (reader.norm.bias - origin) / step)
        steps, scales = _round(weight * step)
        # With this bias the mean input gives the exact output, however the weights were rounded.
        bias = reader.layer.linear(mean) - scales * (steps @ ((mean - origin) / step))
        self._product = _Product(steps, scales, bias)
        self._output = (dtype, "swish" if reader.activated else "none")

    def __call__(self, tokens: Tensor) -> Tensor:
        return self._product(_to_bytes(self._norm.norm(tokens).relu_()), *self._output)


class _IntegerResidualLinear:
    """Each token has its own scale. A fixed one would clip the neurons that fire on rare sights."""

    def __init__(self, writer: ResidualLinear, activated: bool) -> None:
        zero = _ACTIVATED_ZERO if activated else _MIDDLE
        steps, scales = _round(writer.layer.weight)
        self._product = _Product(steps, scales, -zero * scales * steps.sum(dim=1))
        self._bias, self._zero, self._activated = writer.layer.bias, zero, activated

    def __call__(self, tokens: Tensor, inputs: Tensor) -> None:
        inputs = inputs.float()
        above = inputs.amax(dim=1, keepdim=True).div_(_TOP_INPUT - self._zero)
        if self._activated:
            step = above.clamp_(min=_LEAST_ACTIVATED / -self._zero)
        else:
            step = above.maximum(inputs.amin(dim=1, keepdim=True) / -self._zero).clamp_(min=_TINY)
        steps = _to_bytes(inputs.mul_(step.reciprocal()), self._zero)
        tokens.addcmul_(self._product(steps), step).add_(self._bias)


def load_block(weights: Weights, index: int, precision: Precision) -> Block:
    """In int8, if the precision says so."""
    qkv, proj, fc1, fc2 = read_block(weights, index, precision)
    if not precision.integer:
        return Block(qkv, proj, fc1, fc2)
    ranges = load_file(RANGES_FILE)[weights.backbone.name][index]
    return Block(
        _IntegerNormLinear(qkv, ranges[0], precision.floats),
        _IntegerResidualLinear(proj, activated=False),
        _IntegerNormLinear(fc1, ranges[1], torch.float32),
        _IntegerResidualLinear(fc2, activated=True),
    )


def _to_bytes(values: Tensor, zero: int = 0) -> Tensor:
    """Adds, rounds and caps in one sweep, where torch takes four. No sum may be negative."""
    return torch.from_numpy(cv2.convertScaleAbs(values.numpy(), beta=zero))


def _round(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Whole steps, and each row's step."""
    top = weight.abs().amax(dim=1)
    if _pairs_saturate():
        top = top.maximum((weight[:, ::2] + weight[:, 1::2]).abs_().amax(dim=1))
    scales = top.clamp_(min=torch.finfo().tiny ** 0.5) / _TOP_WEIGHT
    return (weight / scales[:, None]).round_(), scales


@cache
def _pairs_saturate() -> bool:
    """Without VNNI, each two neighbouring products are summed in 16 bits, and must fit there."""
    size = 64
    product = _Product(torch.full((size, size), _TOP_WEIGHT), torch.ones(size), torch.zeros(size))
    sums = product(torch.full((size, size), _TOP_INPUT, dtype=torch.uint8))
    return bool((sums != size * _TOP_INPUT * _TOP_WEIGHT).any())
