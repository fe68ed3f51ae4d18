from dataclasses import replace

import numpy as np
import pytest

from prodisc.detector.hysteresis import logit, sigmoid
from prodisc.detector.model import NEW_MODEL_PARAMS, Model
from prodisc.detector.scoring import Scorer
from prodisc.features import ROI
from prodisc.settings import CameraSettings
from tests.training.making import footage


@pytest.fixture(scope="module")
def model(starter):
    carry_over = {"carry_over": NEW_MODEL_PARAMS.carry_over}
    return replace(starter, params=starter.params.model_copy(update=carry_over))


def someone(model: Model, seed, showing="fall", strength=0.3, likeness=0.92):
    """People differ in ways that no phrase describes. Two are `likeness` squared alike."""
    features, phrases = footage(seed, showing, strength=strength), model.prompts.embeddings
    own = np.random.default_rng(seed).normal(size=512)
    own -= np.linalg.pinv(phrases) @ (phrases @ own)
    features[:, ROI] += own / np.linalg.norm(own) * np.sqrt(1 / likeness**2 - 1)
    return features


def peaks(scorer, features):
    scorer.interrupt()
    scores = [scorer.step(index / 2, each).events for index, each in enumerate(features)]
    return {event: logit(max(each[event] for each in scores)) for event in scores[0]}


def told(model, excess):
    """A camera that heard of a false fall this far over its threshold, and restarted."""
    first = someone(model, 1)
    settings = CameraSettings(threshold=sigmoid(peaks(Scorer(model), first)["fall"] - excess))
    scorer = Scorer(model, settings)
    scorer.dismiss(first, "alert")
    return Scorer(model, settings, scorer.saved_baseline())


def test_a_false_alarm_carries_over_to_the_next_person_until_it_is_retracted(model):
    scorer, second = told(model, excess=0.4), someone(model, 2)
    threshold = logit(scorer.threshold)
    assert peaks(scorer, second)["fall"] < threshold
    assert peaks(scorer, someone(model, 3, strength=0.5))["fall"] > threshold
    scorer.retract("alert")
    assert peaks(scorer, second)["fall"] > threshold


def test_without_carry_over_it_does_not(model):
    model = replace(model, params=model.params.model_copy(update={"carry_over": None}))
    scorer = told(model, excess=0.4)
    assert peaks(scorer, someone(model, 2))["fall"] > logit(scorer.threshold)


def test_a_false_alarm_that_scored_very_high_lowers_other_people_only_by_the_limit(model):
    second = someone(model, 2)
    lowered = peaks(Scorer(model), second)["fall"] - peaks(told(model, excess=3), second)["fall"]
    assert 0 < lowered <= model.params.carry_over.limit + 1e-4


def test_other_events_and_other_activities_keep_their_scores(model):
    for seed in (1, 2):  # the same person, and the next
        fire = someone(model, seed, "fire")
        assert peaks(told(model, 0.4), fire)["fire"] == peaks(Scorer(model), fire)["fire"]
    unlike = someone(model, 2, likeness=0.7)
    assert peaks(told(model, 0.4), unlike) == peaks(Scorer(model), unlike)
