from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score

from prodisc.datasets.labels import Video
from prodisc.evaluation.metrics import AlertCounts, measure
from prodisc.evaluation.scored import ScoredVideo
from prodisc.features import Features

RATE = 30


def scored(abnormal, events, scores, starts=(), seconds=None):
    scores = np.array(scores, float)
    spans = Features.evenly(scores, seconds).spans
    return ScoredVideo(Video(Path("v"), abnormal, events), spans, scores, alert_starts=starts)


@given(st.integers(0, 2**32))
def test_auc_is_scikit_learns_on_frames_expanded_one_by_one(seed):
    random = np.random.default_rng(seed)
    results, truths, frame_scores = [], [], []
    for abnormal in (True, False, True, True, False):
        scores = random.integers(0, 12, random.integers(2, 20)) / 12  # with ties
        per_frame = np.repeat(scores, random.integers(3, 40))
        truth, events = np.zeros(len(per_frame), bool), []
        for _ in range(random.integers(1, 4) * abnormal):  # They may overlap, or pass the end.
            first = random.integers(1, len(truth))
            last = first + random.integers(1, 90)
            truth[first:last] = True
            events.append((first / RATE, last / RATE))
        results.append(scored(abnormal, tuple(events), scores, seconds=len(truth) / RATE))
        truths.append(truth)
        frame_scores.append(per_frame)

    def expected(function, videos):
        joined = (np.concatenate([each[i] for i in videos]) for each in (truths, frame_scores))
        return pytest.approx(100 * function(*joined))

    metrics = measure(results)
    assert metrics.auc == expected(roc_auc_score, range(5))
    assert metrics.auc_abnormal == expected(roc_auc_score, (0, 2, 3))
    assert metrics.average_precision == expected(average_precision_score, range(5))


def test_labels_without_times_give_only_clip_auc():
    metrics = measure(
        [
            scored(True, None, [0.1, 0.9], starts=[1.0]),
            scored(True, None, [0.3, 0.2]),
            scored(False, (), [0.4, 0.4]),
        ]
    )
    assert (metrics.auc, metrics.auc_abnormal, metrics.average_precision) == (None, None, None)
    assert metrics.clip_auc == 50
    assert metrics.alerts == AlertCounts(0, 0, 1, 2, 0, 1, 0, 1.0, None)


def test_normal_videos_alone_give_only_false_alerts():
    metrics = measure([scored(False, (), [0.9, 0.1], starts=[0.5])])
    assert (metrics.auc, metrics.clip_auc, metrics.alerts.false) == (None, None, 1)


def test_an_alert_counts_by_where_it_starts_give_or_take_a_second():
    event, flat = ((4.0, 6.0),), [0] * 20
    results = [
        scored(True, event, flat, starts=[3.0]),  # early, but caught
        scored(True, event, flat, starts=[7.0]),  # late, but caught
        scored(True, event, flat, starts=[2.5, 7.5]),  # missed, and false twice
        scored(True, ((0.5, 9.5),), flat, starts=[1.5]),  # has no normal stretch
        scored(False, (), flat),
    ]
    assert measure(results).alerts == AlertCounts(
        caught=3,
        videos_with_events=4,
        flagged=0,
        videos_without_times=0,
        false=1,
        videos_with_normal=4,
        false_alerts=2,
        normal_seconds=3 * 6 + 10,
        delay=1.0,
    )


def test_another_threshold_gives_other_alerts_from_the_same_scores():
    result = scored(False, (), [0.0, 0.6, 0.6] + [0.0] * 120 + [0.9, 0.9])
    starts = [result.at_threshold(threshold).alert_starts for threshold in (0.5, 0.8, 0.95)]
    assert starts == [[1.0, 62.0], [62.0], []]
