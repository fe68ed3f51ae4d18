"""The ProDisc head (Zhu et al., arXiv 2505.02179): prototypes of normality, then a classifier."""

from itertools import pairwise

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from prodisc.params import Params

MAX_WINDOW = 256
MAX_LAYERS = 8
_SHORTEST_LENGTH = 1e-12


class HeadShape(Params):
    """The head's architecture, stored with its weights."""

    width: int = Field(gt=0, description="Columns of the embedding.")
    cues: int = Field(default=0, ge=0, description="Calibrated figures after the embedding.")
    window: int = Field(default=1, gt=0, le=MAX_WINDOW, description="Segments behind one score.")
    fade: float = Field(default=1, gt=0, le=1, description="Each one's weight against the next.")
    prototypes: int = Field(default=5, ge=0, description="K; 0 leaves PIL out.")
    temperature: float = Field(default=0.1, gt=0)
    unit_length: bool = Field(default=False, description="Normalise each embedding first.")
    input_scale: float = Field(default=10, gt=0)
    projection: int = Field(default=0, ge=0, description="Width of a layer before PIL; 0 for none.")
    hidden: tuple[PositiveInt, ...] = Field(default=(128, 64), min_length=1, max_length=MAX_LAYERS)


class PrototypeInteraction(nn.Module):
    """PIL, equations 1 to 4."""

    def __init__(self, width: int, prototypes: int, temperature: float) -> None:
        super().__init__()
        self.keys = nn.Parameter(nn.init.xavier_uniform_(torch.empty(prototypes, width)))
        self.values = nn.Parameter(nn.init.xavier_uniform_(torch.empty(prototypes, width)))
        self.context = nn.Linear(width, width)
        self.temperature = temperature

    def forward(self, features: Tensor) -> Tensor:
        """(B, T, D) -> (B, T, D)"""
        lengths = features.norm(dim=-1, keepdim=True).clamp(min=_SHORTEST_LENGTH)
        similarity = features @ functional.normalize(self.keys, dim=-1).T / lengths  # (1)
        attention = (similarity / self.temperature).softmax(dim=-1)  # (2)
        # (3) and (4). Attention sums to one, so transforming the K values first is the same.
        enhanced: Tensor = features + attention @ self.context(self.values)
        return enhanced


class Head(nn.Module):
    """Scores each segment from its own input and those of the window before it."""

    def __init__(self, shape: HeadShape) -> None:
        super().__init__()
        self.shape = shape
        width = shape.projection or shape.width
        self.projection = nn.Linear(shape.width, width) if shape.projection else nn.Identity()
        self.interaction = (
            PrototypeInteraction(width, shape.prototypes, shape.temperature)
            if shape.prototypes
            else nn.Identity()
        )
        self.classifier = nn.Sequential()
        for inputs, outputs in pairwise((width + shape.cues, *shape.hidden)):
            self.classifier.extend([nn.Linear(inputs, outputs), nn.GELU()])
        self.output = nn.Linear(shape.hidden[-1], 1)
        if shape.cues:  # Untrained, the head gives the prior unchanged.
            nn.init.zeros_(self.output.weight)
            nn.init.zeros_(self.output.bias)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """(B, T, D + cues) -> logits (B, T), whose sigmoid is equation 5, and f' (B, T, D).

        The first cue is a logit from prompts and motion, which the classifier corrects.
        """
        embedding, cues = torch.split(inputs, [self.shape.width, self.shape.cues], dim=-1)
        if self.shape.unit_length:
            embedding = functional.normalize(embedding, dim=-1)
        enhanced = self.interaction(self.projection(embedding * self.shape.input_scale))
        evidence = torch.cat([enhanced, cues], dim=-1) if self.shape.cues else enhanced
        logits = self.output(self.classifier(evidence)).squeeze(-1)
        if self.shape.cues:
            logits = logits + cues[..., 0]
        return causal_mean(logits, self.shape.window, self.shape.fade), enhanced


def causal_mean(logits: Tensor, window: int, fade: float) -> Tensor:
    """(B, T) -> (B, T). The first value stands in for the time before it."""
    padded = functional.pad(logits.unsqueeze(1), (window - 1, 0), mode="replicate")
    weights = fade ** torch.arange(window - 1, -1, -1, dtype=logits.dtype)
    return padded.squeeze(1).unfold(1, window, 1) @ (weights / weights.sum())
