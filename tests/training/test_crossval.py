from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from prodisc.datasets.labels import Video
from prodisc.evaluation.metrics import measure
from prodisc.evaluation.scored import ScoredVideo
from prodisc.evaluation.threshold import suggest_threshold
from prodisc.training.crossval import assign_folds, with_copies_grouped, with_honest_alerts
from prodisc.training.estimate import Estimate


def peaks(normal, abnormal):
    return [
        ScoredVideo(Video(Path("clip.npy"), label), np.array([[0, 0.5]]), np.array([peak]))
        for label, scores in ((False, normal), (True, abnormal))
        for peak in scores
    ]


@given(
    st.lists(st.tuples(st.booleans(), st.sampled_from("abcdefgh")), min_size=4, max_size=30),
    st.integers(2, 10),
    st.integers(0, 100),
)
def test_no_group_is_split_and_every_fold_leaves_both_classes(labels, folds, seed):
    assume(all(len({g for label, g in labels if label == kind}) > 1 for kind in (False, True)))
    videos = [Video(Path("clip.npy"), label, group=group) for label, group in labels]
    pairs = list(zip(videos, assign_folds(videos, folds, seed), strict=True))
    groups = {video.group for video in videos}
    assert len({(video.group, fold) for video, fold in pairs}) == len(groups)
    assert {fold for _, fold in pairs} == set(range(min(folds, len(groups))))
    for held_out in range(folds):
        assert {video.abnormal for video, fold in pairs if fold != held_out} == {False, True}


def test_groups_that_hold_the_same_recording_become_one():
    videos = [Video(Path("clip.npy"), False, group=group) for group in "abbcd"]
    joined = with_copies_grouped(videos, ["x", "y", "x", "y", "z"])
    assert [video.group for video in joined] == list("aaaad")


def test_the_threshold_lies_between_the_normal_videos_and_the_next_abnormal_one():
    assert suggest_threshold(peaks([0.1, 0.2], [0.15, 0.8, 0.9])) == pytest.approx(0.5)


def test_among_many_normal_videos_one_outlier_does_not_set_the_threshold():
    assert suggest_threshold(peaks([0.2] * 99 + [0.99], [0.8])) == pytest.approx(0.5)


@pytest.mark.parametrize("score", [0.0, 0.4, 1.0])
def test_scores_that_separate_nothing_still_give_a_usable_threshold(score):
    assert min(score, 0.99) < suggest_threshold(peaks([score] * 2, [score] * 2)) < 1


def test_a_video_has_no_say_in_the_threshold_that_scores_it():
    results = peaks([0.1, 0.7], [0.9, 0.9])
    assert suggest_threshold(results) > 0.7
    scored = with_honest_alerts(results, [0, 1, 0, 1])
    assert [bool(result.alert_starts) for result in scored] == [False, True, True, True]


@pytest.mark.parametrize(
    ("new", "starter", "verdict"),
    [
        ([0.9, 0.9], [0.9, 0.1], "is better"),
        ([0.9, 0.9], [0.9, 0.9], "is no better"),
        ([0.9, 0.1], [0.9, 0.9], "is no better"),
        ([0.4, 0.4], [0.9, 0.1], "is no better"),  # ranks better, but catches fewer
    ],
)
def test_the_estimate_says_whether_the_new_model_is_better(new, starter, verdict):
    new, starter = (
        measure([result.at_threshold(0.5) for result in peaks([0.2, 0.3], abnormal)])
        for abnormal in (new, starter)
    )
    assert verdict in Estimate(0.5, 2, new, starter, seen_by_starter=0).describe()
