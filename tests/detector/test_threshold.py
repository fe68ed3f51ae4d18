from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prodisc.commands import level as command
from prodisc.datasets.labels import Video
from prodisc.detector.hysteresis import DEFAULT_HYSTERESIS, Hysteresis
from prodisc.evaluation.scored import ScoredVideo
from prodisc.evaluation.threshold import choose_for_rate
from prodisc.features import Features
from tests.training.making import call, features, make_model, make_video

SEGMENTS_PER_HOUR = 7200


def crossings(threshold, scores):
    crossing = Hysteresis(threshold)
    return [crossing.step(index / 2, score) for index, score in enumerate(scores)]


def test_a_score_that_wavers_round_the_threshold_is_one_alert():
    opened = crossings(0.7, [0.1, *[0.72, 0.6, 0.1, 0.5] * 10, *[0.1] * 8])
    assert opened == [False, *[True] * 47, False]


@given(st.floats(0.01, 0.99), st.lists(st.floats(0, 1), max_size=60))
def test_alerts_open_at_the_threshold_and_close_only_after_calm(threshold, scores):
    opened = crossings(threshold, scores)
    release, hold = Hysteresis(threshold).release, round(2 * DEFAULT_HYSTERESIS.hold_seconds)
    for index, (before, now) in enumerate(zip([False, *opened], opened, strict=False)):
        if not before:
            assert now == (scores[index] >= threshold)
        else:
            assert now == (max(scores[max(0, index - hold + 1) : index + 1]) >= release)


def calm_hours(hours, seed):
    """A passer-by every minute, whose peak logits have an exponential tail."""
    logits = np.full(hours * SEGMENTS_PER_HOUR, -7.0)
    logits[::120] = np.random.default_rng(seed).exponential(0.7, hours * 60) - 4
    return ScoredVideo(
        Video(Path("calm"), False), Features.evenly(logits).spans, 1 / (1 + np.exp(-logits))
    )


@pytest.mark.parametrize(("per_day", "fitted"), [(200, False), (12, True)])
def test_the_chosen_threshold_gives_about_the_wanted_rate(per_day, fitted):
    choices = [choose_for_rate([calm_hours(2, seed)], per_day) for seed in range(5)]
    logit = np.median([np.log(each.threshold / (1 - each.threshold)) for each in choices])
    true_rate = 24 * 60 * np.exp(-(logit + 4) / 0.7)
    assert per_day / 2 < true_rate < per_day * 2
    assert all(each.fitted == fitted and each.alerts <= per_day / 12 for each in choices)


def test_a_threshold_at_which_the_alert_never_closes_is_not_chosen():
    steady = ScoredVideo(
        Video(Path("calm"), False), Features.evenly(np.ones(7200)).spans, np.full(7200, 0.4)
    )
    assert 0.4 < choose_for_rate([steady], per_day=48).threshold < 0.6


@pytest.mark.parametrize("minutes", [11, 23, 60])
def test_a_few_like_peaks_in_a_still_room_give_no_needlessly_high_threshold(minutes):
    scores = np.full(minutes * 120, 0.02)
    scores[100::300] = 0.45
    room = ScoredVideo(Video(Path("calm"), False), Features.evenly(scores).spans, scores)
    assert 0.45 < choose_for_rate([room], per_day=40).threshold < 0.8


def test_the_command_prints_a_line_for_the_camera_file(tmp_path, capsys):
    calm = features(tmp_path / "calm.npy", *np.random.default_rng(0).uniform(0, 0.1, 1300))
    assert call(command, calm, "--per-day", 100, "--model", make_model(tmp_path / "m")) == 0
    name, threshold = capsys.readouterr().out.split()
    assert name == "threshold:"
    assert 0.04 < float(threshold) < 0.5


def test_it_refuses_to_reach_far_past_its_footage_even_given_twice(tmp_path):
    calm = features(tmp_path / "calm.npy", *np.zeros(1300))
    message = call(command, calm, calm, "--per-day", 20, "--model", make_model(tmp_path / "m"))
    assert "10.8 minutes of footage cannot show" in message
    assert "Record at least 18 minutes, or ask for 33.3 or more per day" in message


def test_short_videos_are_refused_before_they_are_encoded(tmp_path):
    message = call(command, make_video(tmp_path / "a.mp4"), "--clip-weights", tmp_path / "absent")
    assert "Record at least 6 hours" in message
