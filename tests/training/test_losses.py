import math
from statistics import mean

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from prodisc.training.mil_pide_losses import mil_loss, pide_loss

videos = st.lists(st.tuples(st.integers(1, 9), st.booleans()), min_size=1, max_size=6)
seeds = st.integers(0, 1000)


def padded_batch(videos, seed):
    """The padding has the most extreme logits, so a loss that looked at it would choose it."""
    torch.manual_seed(seed)
    lengths, abnormal = map(torch.tensor, zip(*videos, strict=True))
    valid = torch.arange(11) < lengths[:, None]
    noise = torch.randn(valid.shape, dtype=torch.float64)
    logits = torch.where(valid, noise, 50 * noise.sign()).requires_grad_()
    features = torch.randn(*valid.shape, 4, dtype=torch.float64, requires_grad=True)
    return logits, features, valid, abnormal


def algorithm_1(logits, features, videos, label_aware):
    extremes = []
    for scores, rows, (length, abnormal) in zip(logits, features, videos, strict=True):
        highest, lowest = (pick(range(length), key=scores.__getitem__) for pick in (max, min))
        if highest != lowest:
            extremes += [(rows[highest], abnormal or not label_aware), (rows[lowest], False)]

    def raised(a, b):
        cosine = sum(x * y for x, y in zip(a, b, strict=True)) / math.hypot(*a) / math.hypot(*b)
        return math.exp(cosine / 0.1)

    terms = []
    for i, (anchor, label) in enumerate(extremes):
        others = extremes[:i] + extremes[i + 1 :]
        total = sum(raised(anchor, other) for other, _ in others)
        if positives := [other for other, its_label in others if its_label == label]:
            terms.append(-mean(math.log(raised(anchor, other) / total) for other in positives))
    return mean(terms) if terms else 0


@given(videos, seeds, st.booleans())
def test_pide_follows_algorithm_1(videos, seed, label_aware):
    logits, features, valid, abnormal = padded_batch(videos, seed)
    loss = pide_loss(logits, features, valid, ~abnormal if label_aware else None)
    expected = algorithm_1(logits.tolist(), features.tolist(), videos, label_aware)
    assert loss.item() == pytest.approx(expected, abs=1e-9)


def test_pide_of_two_videos_worked_by_hand():
    # Each anchor has one partner at cosine 1, and two of the other label at cosine 0.
    features = torch.tensor([[[2, 0], [0, 3]], [[0, 1], [5, 0]]], dtype=torch.float64)
    logits = torch.tensor([[1.0, 0.0], [0.0, 1.0]])
    loss = pide_loss(logits, features, torch.ones(2, 2, dtype=torch.bool))
    assert loss.item() == pytest.approx(math.log(1 + 2 * math.exp(-10)))


def test_pide_leaves_out_a_video_whose_scores_are_all_equal():
    valid = torch.ones(3, 4, dtype=torch.bool)
    assert pide_loss(torch.zeros(3, 4), torch.randn(3, 4, 2), valid) == 0


@given(videos, seeds, st.sampled_from([0, 1 / 6, 0.5, 1]))
def test_mil_is_the_cross_entropy_of_each_videos_highest_scores(videos, seed, share):
    logits, _, valid, abnormal = padded_batch(videos, seed)
    terms = []
    for scores, (length, label) in zip(logits.sigmoid().tolist(), videos, strict=True):
        top = mean(sorted(scores[:length])[-max(1, math.ceil(length * share)) :])
        terms.append(-math.log(top if label else 1 - top))
    assert mil_loss(logits, valid, abnormal, share).item() == pytest.approx(mean(terms), abs=1e-6)


@given(videos, seeds)
def test_padding_gets_no_gradient(videos, seed):
    logits, features, valid, abnormal = padded_batch(videos, seed)
    (mil_loss(logits, valid, abnormal, 0.5) + pide_loss(logits, features, valid)).backward()
    for gradient in (logits.grad, features.grad):
        assert gradient.isfinite().all()
        assert not gradient[~valid].any()


def test_a_confidently_wrong_video_is_still_corrected():
    logits = torch.tensor([[200.0]], requires_grad=True)
    mil_loss(logits, torch.tensor([[True]]), torch.tensor([False]), 0).backward()
    assert logits.grad.item() == pytest.approx(1)
