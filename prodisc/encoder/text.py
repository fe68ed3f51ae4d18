"""Embeds prompts with CLIP's text tower."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from prodisc.encoder.backbone import EMBEDDING, HEAD_WIDTH, VIT_B16, Backbone, Weights
from prodisc.errors import InputError

MAX_TOKENS = 75
MAX_CHARACTERS = 2000  # Far more than fits; spares the tokenizer, which is quadratic in a word.
MARKERS = 2  # Start and end of text.
TEXTS_PER_PASS = 64
QUOTED_CHARACTERS = 40


def embed_texts(
    texts: Sequence[str], weights: Path | None = None, backbone: Backbone = VIT_B16
) -> NDArray[np.float32]:
    """Return a unit vector for each. Each call loads the tower, so pass all texts at once."""
    if not texts:
        return np.empty((0, EMBEDDING), np.float32)
    # Importing open_clip takes seconds, and a site with no prompts of its own never needs it.
    from open_clip.transformer import QuickGELU, TextTransformer

    tokens = _tokenize(texts)
    source = Weights(weights, backbone)
    width, embedding = source["text_projection"].shape
    tower = TextTransformer(
        width=width, heads=width // HEAD_WIDTH, output_dim=embedding, act_layer=QuickGELU
    ).eval()
    with torch.no_grad():
        for name, parameter in tower.named_parameters():
            parameter.copy_(source[name])
        embeddings = torch.cat([tower(batch) for batch in torch.split(tokens, TEXTS_PER_PASS)])
    return torch.nn.functional.normalize(embeddings, dim=-1).numpy()


def _tokenize(texts: Sequence[str]) -> torch.Tensor:
    from open_clip.tokenizer import SimpleTokenizer

    tokenizer = SimpleTokenizer()
    longest = 0
    for text in texts:
        if len(text) > MAX_CHARACTERS or (length := len(tokenizer.encode(text))) > MAX_TOKENS:
            raise InputError(
                f"the text {text[:QUOTED_CHARACTERS]!r}... is too long: "
                f"CLIP reads at most {MAX_TOKENS} tokens, about 50 words"
            )
        longest = max(longest, length)
    # Attention is causal, so leaving out the padding after the longest text changes nothing.
    tokens: torch.Tensor = tokenizer(list(texts), context_length=longest + MARKERS)
    return tokens
