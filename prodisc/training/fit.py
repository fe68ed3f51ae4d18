"""The training loop."""

import copy
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor
from torch.nn import functional
from torch.optim.swa_utils import AveragedModel

from prodisc.detector.head import Head
from prodisc.errors import InputError
from prodisc.threads import one_thread
from prodisc.training.bags import EXCERPT_SEGMENTS, Bag, Batch, Batches, forward
from prodisc.training.mil_pide_losses import mil_loss, pide_loss
from prodisc.training.recipe import Recipe

# Smaller batches gain nothing from threads.
_THREADED_BATCH_VALUES = 3_000_000


def fit(
    bags: Sequence[Bag],
    recipe: Recipe,
    seed: int = 0,
    start: Head | None = None,
    on_step: Callable[[], None] | None = None,
) -> Head:
    """A head trained on bags of both classes. `start` is copied, never changed."""
    with torch.random.fork_rng(devices=[]), _fitting_threads(bags, recipe):
        torch.manual_seed(seed)
        head = copy.deepcopy(start) if start else Head(recipe.shape)
        batches = Batches(bags, head, recipe.videos_per_class, seed)
        optimiser = torch.optim.Adam(
            head.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True
        )
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, recipe.steps)
        average = AveragedModel(head)
        for step in range(recipe.steps):
            optimiser.zero_grad()
            loss = _total_loss(head, batches.draw(step), recipe, step / recipe.steps)
            loss.backward()  # type: ignore[no-untyped-call]
            optimiser.step()
            if recipe.anneal:
                schedule.step()
            if step + 1 >= recipe.steps * (1 - recipe.averaged_share):
                average.update_parameters(head)
            if on_step:
                on_step()
    head.load_state_dict(average.module.state_dict())
    head.zero_grad()
    if not all(weights.isfinite().all() for weights in head.parameters()):
        raise InputError("training overflowed: some features are far larger than the rest")
    return head.eval()


def _fitting_threads(bags: Sequence[Bag], recipe: Recipe) -> AbstractContextManager[None]:
    segments, width = max(bag.views[0].shape for bag in bags)
    values = 2 * min(recipe.videos_per_class, len(bags)) * min(segments, EXCERPT_SEGMENTS) * width
    return nullcontext() if values > _THREADED_BATCH_VALUES else one_thread()


def _total_loss(head: Head, batch: Batch, recipe: Recipe, progress: float) -> Tensor:
    """Equation 10."""
    _augment(batch.inputs[..., : head.shape.width], batch, recipe)
    if recipe.prior_dropout and head.shape.cues:
        # Or it learns only from the few videos that the prior gets wrong, and those by heart.
        batch.inputs[torch.rand(len(batch.inputs)) < recipe.prior_dropout, :, head.shape.width] = 0
    logits, features = forward(head, batch.inputs)
    # Events that a new head happens to score lowest would otherwise never be looked at.
    widened = 1 - progress / recipe.warm_up_share if recipe.warm_up_share else 0
    mil = mil_loss(logits, batch.valid, batch.abnormal, max(recipe.top_share, widened))
    pide = pide_loss(logits, features, batch.valid, ~batch.abnormal if recipe.label_aware else None)
    return recipe.mil_weight * mil + recipe.pide_weight * pide


def _augment(embeddings: Tensor, batch: Batch, recipe: Recipe) -> None:
    """Changes (B, T, D) in place, the same way all through each video."""
    videos, _, width = embeddings.shape
    if recipe.scene_mixing:
        # Laying a normal scene over a video keeps its label, but hides where it was filmed.
        normal = (batch.valid & ~batch.abnormal[:, None]).nonzero()
        video, segment = normal[torch.randint(len(normal), (videos, 1))].unbind(dim=-1)
        embeddings += embeddings[video, segment] * torch.rand(videos, 1, 1) * recipe.scene_mixing
    if recipe.dropout:
        embeddings *= functional.dropout(torch.ones(videos, 1, width), recipe.dropout)
