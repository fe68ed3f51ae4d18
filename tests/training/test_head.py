import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from prodisc.detector.head import Head, HeadShape
from prodisc.detector.model import STARTER_PATH, Model
from prodisc.features import CLIP_FEATURES
from prodisc.training.recipe import paper_recipe


def random_head(**shape):
    torch.manual_seed(0)
    head = Head(HeadShape(**shape)).double()
    torch.nn.init.normal_(head.output.weight)
    return head


def by_the_equations(weights, f, temperature):
    """One segment's f' and score, a prototype at a time."""
    keys, values = weights["interaction.keys"], weights["interaction.values"]
    sim = [f @ key / (math.hypot(*f) * math.hypot(*key)) for key in keys]  # (1)
    raised = [math.exp(each / temperature) for each in sim]
    c = sum(
        each / sum(raised) * value for each, value in zip(raised, values, strict=True)
    )  # (2, 3)
    enhanced = f + weights["interaction.context.weight"] @ c + weights["interaction.context.bias"]
    hidden = enhanced
    for layer in ("classifier.0", "classifier.2"):
        hidden = weights[f"{layer}.weight"] @ hidden + weights[f"{layer}.bias"]
        hidden = np.array([x * (1 + math.erf(x / math.sqrt(2))) / 2 for x in hidden])
    logit = weights["output.weight"][0] @ hidden + weights["output.bias"][0]
    return enhanced, 1 / (1 + math.exp(-logit))  # (5)


def test_features_and_scores_follow_equations_1_to_5():
    head = random_head(width=6, input_scale=2, temperature=0.3)
    weights = {name: value.numpy() for name, value in head.state_dict().items()}
    inputs = torch.randn(2, 3, 6, dtype=torch.float64)
    with torch.no_grad():
        logits, enhanced = head(inputs)
    for place in np.ndindex(2, 3):
        features, score = by_the_equations(weights, 2 * inputs[place].numpy(), 0.3)
        assert enhanced[place].numpy() == pytest.approx(features)
        assert logits[place].sigmoid().item() == pytest.approx(score)


@given(st.integers(1, 6), st.integers(1, 10), st.sampled_from([0, 2]), st.sampled_from([0, 3]))
def test_a_sliding_window_gives_the_scores_of_the_whole_video(window, length, cues, projection):
    head = random_head(width=4, cues=cues, window=window, projection=projection)
    inputs = torch.randn(1, length, 4 + cues, dtype=torch.float64)
    slid = [head(inputs[:, max(0, end - window) : end])[0][0, -1] for end in range(1, length + 1)]
    torch.testing.assert_close(torch.stack(slid), head(inputs)[0][0])


def test_a_segment_moves_its_own_window_of_scores_and_no_others():
    head = random_head(width=4, window=3)
    inputs = torch.randn(1, 8, 4, dtype=torch.float64)
    changed = inputs.clone()
    changed[0, 2] += 1
    assert (head(inputs)[0] != head(changed)[0])[0].nonzero().flatten().tolist() == [2, 3, 4]


def test_an_untrained_head_gives_the_prior_unchanged():
    inputs = torch.randn(2, 5, 7)
    torch.testing.assert_close(Head(HeadShape(width=4, cues=3))(inputs)[0], inputs[..., 4])


def test_a_row_of_zeros_has_a_score():
    head = Head(HeadShape(width=4, unit_length=True))
    assert head(torch.zeros(1, 1, 4))[0].isfinite().all()


def test_heads_at_clips_width_stay_within_the_size_budget(tmp_path):
    paper = tmp_path / "paper.safetensors"
    Model(Head(paper_recipe(CLIP_FEATURES, 1).shape), CLIP_FEATURES, 0.5).save(paper)
    for path in (paper, STARTER_PATH):
        model = Model.load(path)
        second_look_bytes = 2 * model.prompts.second_look.size if model.prompts else 0
        assert sum(each.numel() for each in model.head.parameters()) <= 450_000
        assert path.stat().st_size - second_look_bytes <= 1_800_000
