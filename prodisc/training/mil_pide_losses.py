"""The two losses of ProDisc. `valid` marks real segments; the others never take part."""

import torch
from torch import Tensor
from torch.nn import functional

PIDE_TEMPERATURE = 0.1


def mil_loss(logits: Tensor, valid: Tensor, abnormal: Tensor, top_share: float) -> Tensor:
    """Cross-entropy between each video's label and the mean of its highest scores.

    logits (B, T), valid (B, T), abnormal (B,). A video counts `top_share` of its segments,
    rounded up, and at least one.
    """
    counts = (valid.sum(dim=1, keepdim=True) * top_share).ceil().clamp(min=1)
    ranked = logits.masked_fill(~valid, -torch.inf).sort(dim=1, descending=True).values
    beyond_top = torch.arange(logits.shape[1]) >= counts
    # In logarithms, so that a confidently wrong video still has a gradient.
    log_right = functional.logsigmoid(torch.where(abnormal[:, None], ranked, -ranked))
    log_sum = log_right.masked_fill(beyond_top, -torch.inf).logsumexp(dim=1, keepdim=True)
    return (counts.log() - log_sum).mean()


def pide_loss(
    logits: Tensor, features: Tensor, valid: Tensor, known_normal: Tensor | None = None
) -> Tensor:
    """PIDE: Algorithm 1, with m = 1. logits (B, T), features (B, T, D), valid (B, T).

    The paper calls every video's highest segment anomalous. That of a video marked in
    `known_normal` (B,) joins the normal side instead.
    """
    highest = logits.masked_fill(~valid, -torch.inf).argmax(dim=1)  # (6)
    lowest = logits.masked_fill(~valid, torch.inf).argmin(dim=1)
    videos = (highest != lowest).nonzero().squeeze(1)
    extremes = features[videos.repeat(2), torch.cat([highest[videos], lowest[videos]])]
    suspect = torch.ones_like(highest, dtype=torch.bool) if known_normal is None else ~known_normal
    anomalous = torch.cat([suspect[videos], torch.zeros_like(videos, dtype=torch.bool)])
    return _supervised_contrast(extremes, anomalous)


def _supervised_contrast(features: Tensor, labels: Tensor) -> Tensor:
    """Equations 7 to 9. features (N, D), labels (N,)."""
    units = functional.normalize(features, dim=-1)  # (7)
    itself = torch.eye(len(units), dtype=torch.bool)
    similarity = (units @ units.T / PIDE_TEMPERATURE).masked_fill(itself, -torch.inf)
    positives = (labels[:, None] == labels[None, :]) & ~itself
    partners = positives.sum(dim=1)
    log_shares = similarity.log_softmax(dim=1).masked_fill(~positives, 0)
    per_anchor = -log_shares.sum(dim=1) / partners.clamp(min=1)  # (8)
    return per_anchor.sum() / (partners > 0).sum().clamp(min=1)  # (9)
