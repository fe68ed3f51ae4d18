import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

from prodisc.detector.head import Head, HeadShape
from prodisc.training.bags import EXCERPT_SEGMENTS, SCAN_SEGMENTS, Bag, Batches, segment_logits
from prodisc.training.fit import fit
from prodisc.training.recipe import Recipe

SHAPE = HeadShape(width=8, input_scale=1, hidden=(16,))
RECIPE = Recipe(SHAPE, steps=60, videos_per_class=4)


def video(seed, length, event=None):
    rows = np.random.default_rng(seed).normal(0, 0.3, (length, 8)).astype(np.float32)
    rows[event or slice(0), 0] += 2
    return rows


def bags_of(length, event_length):
    starts = np.linspace(0, length - event_length, 4).astype(int)
    abnormal = [video(start, length, slice(start, start + event_length)) for start in starts]
    normal = [video(seed, length - seed) for seed in range(1, 5)]
    return [Bag([rows], True) for rows in abnormal] + [Bag([rows], False) for rows in normal]


def same_weights(one, other):
    return all(map(torch.equal, one.parameters(), other.parameters()))


@pytest.mark.parametrize(("length", "event_length"), [(20, 4), (3000, 30)])
def test_video_labels_alone_teach_where_the_event_is(length, event_length):
    head = fit(bags_of(length, event_length), replace(RECIPE, steps=150))
    logits = segment_logits(head, video(99, 30, slice(10, 14)))
    assert sorted(logits.argsort()[-4:]) == [10, 11, 12, 13]


def test_the_seed_alone_decides_the_weights():
    recipe = replace(RECIPE, steps=5, dropout=0.2, scene_mixing=1, averaged_share=0.5)
    first = fit(bags_of(20, 4), recipe, seed=1)
    torch.manual_seed(7)
    assert same_weights(first, fit(bags_of(20, 4), recipe, seed=1))
    assert not same_weights(first, fit(bags_of(20, 4), recipe, seed=2))


def test_training_changes_neither_the_starting_head_nor_the_videos():
    start, bags = Head(SHAPE), bags_of(20, 4)
    before = copy.deepcopy(start)
    trained = fit(bags, replace(RECIPE, steps=3, dropout=0.5, scene_mixing=1), start=start)
    assert same_weights(start, before)
    assert not same_weights(trained, before)
    np.testing.assert_array_equal(bags[0].views, bags_of(20, 4)[0].views)


def test_averaging_gives_the_mean_of_the_last_steps_weights():
    last = [fit(bags_of(20, 4), replace(RECIPE, steps=n)).output.weight for n in (2, 3, 4)]
    averaged = fit(bags_of(20, 4), replace(RECIPE, steps=4, averaged_share=0.5))
    torch.testing.assert_close(averaged.output.weight, sum(last) / 3)


def test_a_batch_is_balanced_however_lopsided_the_videos_are():
    bags = [Bag([video(seed, 5)], abnormal=seed == 0) for seed in range(20)]
    batch = Batches(bags, Head(SHAPE), per_class=6, seed=0).draw(0)
    assert batch.abnormal.tolist() == [False] * 6 + [True] * 6


def test_a_long_video_gives_a_short_excerpt_with_its_peak_and_its_true_scores():
    torch.manual_seed(0)
    head = Head(SHAPE.model_copy(update={"window": 4})).requires_grad_(False)
    rows = video(0, SCAN_SEGMENTS + 500)
    whole = head(torch.from_numpy(rows)[None])[0][0]
    torch.testing.assert_close(torch.from_numpy(segment_logits(head, rows)), whole)

    batch = Batches([Bag([rows], False), Bag([rows], True)], head, per_class=1, seed=0).draw(0)
    assert batch.inputs.shape[1] < 2 * EXCERPT_SEGMENTS
    places = [(rows == row).all(axis=1).argmax() for row in batch.inputs[batch.valid].numpy()]
    torch.testing.assert_close(head(batch.inputs)[0][batch.valid], whole[places])
    assert whole.argmax() in places
