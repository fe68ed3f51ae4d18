"""Phrases on real footage, and how they are read."""

from dataclasses import replace
from itertools import takewhile

import numpy as np
import pytest

from benchmarks.phrases import LABELS, appearances, count
from prodisc.datasets.labels import Video
from prodisc.detector.lexicon import LEXICON
from prodisc.detector.model import Model
from prodisc.detector.phrases import PHRASE_PARAMS
from prodisc.detector.rules import RULE_ENDED
from prodisc.detector.scoring import Scorer
from prodisc.encoder.extractor import FeatureExtractor
from prodisc.encoder.second_look import SecondLookEncoder
from prodisc.evaluation.scored import score_videos
from prodisc.settings import CameraSettings, Rule
from prodisc.threads import one_thread
from prodisc.video.reading import read_frames
from prodisc.video.segments import Segmenter
from prodisc.wording import phrase_advice

ROOM, CARS = "quiet/one-by-one-person-detection", "street/car-detection"
LEFT, MIDDLE = (((x, 0), (x + 0.2, 0), (x + 0.2, 1), (x, 1)) for x in (0, 0.5))
PERSON = CameraSettings(events=(), watch=("a person",))


@pytest.fixture(scope="module")
def visit(data):
    """A woman comes at 6 s and goes at 20 s, and a man comes at 23 s."""
    frames = takewhile(lambda timed: timed[0] < 28, read_frames(data / f"{ROOM}.mp4"))
    return list(Segmenter().cut_all(frames))


def scored(starter, path, **settings):
    videos = [Video(path, abnormal=False)]
    ((_, result),) = score_videos(starter, videos, CameraSettings(**settings), "cpu", None)
    return result


def judged(result, video, event, thing, rule=None):
    ends = result.spans[:, 1].tolist()
    is_open = [each.by_rule[rule, event].is_open for each in result.segments]
    counts = count(ends, is_open, appearances(LABELS["tuning"][video], thing, ends[-1]))
    return counts["found"], counts["right"], counts["alerts"]


@one_thread()
def play(scorer, segments, starter):
    """For tests of phrases alone, which read the segment and not its features."""
    vector = np.full(starter.spec.width, 0.04, np.float32)
    scores = []
    for segment in segments:
        scorer.begin(segment.end, vector, segment)
        scores.append(scorer.finish())
    return scores


def openings(scores):
    return [key for each in scores for key, rule in each.by_rule.items() if rule.opened]


def test_each_visitor_gets_one_alert_that_means_what_it_says(starter, data):
    watch = ("a person", "a person in the room", "a woman", "a man", "a car")
    rules = [
        Rule(name=name, detect="a person", zone=zone)
        for name, zone in {"left": LEFT, "middle": MIDDLE}.items()
    ]
    result = scored(starter, data / f"{ROOM}.mp4", events=(), watch=watch, rules=rules)
    assert judged(result, ROOM, "a person", "person") == (6, 6, 6)
    assert judged(result, ROOM, "a person in the room", "person") == (6, 6, 6)
    assert judged(result, ROOM, "a woman", "woman") == (3, 3, 3)
    assert judged(result, ROOM, "a man", "man") == (3, 3, 3)
    assert judged(result, ROOM, "a car", "vehicle") == (0, 0, 0)
    assert judged(result, ROOM, "a person", "person", "middle") == (6, 6, 6)
    assert judged(result, ROOM, "a person", "person", "left") == (0, 0, 0)
    assert not result.alerts[-1]


def test_cars_are_not_people_and_colours_are_told_apart(starter, data):
    watch = ("a person", "a car", "a red car", "a dog or a car")
    result = scored(starter, data / f"{CARS}.mp4", events=(), watch=watch)
    assert judged(result, CARS, "a person", "person") == (0, 0, 0)
    assert judged(result, CARS, "a car", "vehicle") == (3, 3, 3)
    assert judged(result, CARS, "a dog or a car", "vehicle") == (3, 3, 3)
    assert judged(result, CARS, "a red car", "red car") == (1, 1, 1)


@pytest.mark.parametrize(
    ("video", "phrase"),
    [("Traffic2", "a person wearing a helmet"), ("Normal_Videos_006_x264", "a car")],
)
def test_small_things_in_traffic_are_found(starter, data, video, phrase):
    assert any(scored(starter, data / f"street/{video}.mp4", events=(), watch=[phrase]).alerts)


def test_a_person_rule_changes_nothing_about_a_fall(starter, data):
    path = data / "falls_lab/fall-07.mp4"
    alone, beside = scored(starter, path), scored(starter, path, watch=["a person"])
    assert set(openings(beside.segments)) == {(None, "fall"), (None, "a person")}
    for one, other in zip(alone.segments, beside.segments, strict=True):
        fall, same = one.by_rule[None, "fall"], other.by_rule[None, "fall"]
        assert fall == replace(same, score=pytest.approx(same.score, abs=1e-4))


def test_a_camera_and_its_recording_agree(starter, data):
    path, extractor = data / "falls_lab/adl-37.mp4", FeatureExtractor(starter.spec, "cpu")
    scorer, cache, live = Scorer(starter, PERSON, device="cpu"), extractor.encoder.new_memory(), []
    for segment in Segmenter().cut_all(read_frames(path)):
        scorer.begin(segment.end, extractor.extract([(cache, segment)])[0], segment)
        live.append(scorer.finish().score)
    assert max(live) > starter.threshold > min(live)
    assert live == pytest.approx(scored(starter, path, **dict(PERSON)).scores, abs=1e-4)


def test_another_rule_coming_and_going_leaves_an_open_alert_alone(starter, visit):
    scorer = Scorer(starter, PERSON)
    scores = play(scorer, visit[:24], starter)
    scorer.apply(PERSON.model_copy(update={"rules": (Rule(name="night", detect="a woman"),)}))
    scores += play(scorer, visit[24:28], starter)
    scorer.apply(PERSON)
    scores += play(scorer, visit[28:32], starter)
    assert openings(scores) == [(None, "a person"), ("night", "a woman")]
    assert [each.ended for each in scores if each.ended] == [{"a woman": RULE_ENDED}]


def test_a_dismissed_visitor_stays_dismissed_and_the_next_one_alerts(starter, visit):
    scorer = Scorer(starter, PERSON)
    assert play(scorer, visit[:24], starter)[-1].alert
    scorer.close("a person")
    assert not any(each.alert for each in play(scorer, visit[24:36], starter))
    assert play(scorer, visit[36:], starter)[-1].alert


def test_a_normal_phrase_that_fits_better_raises_no_alert(starter, visit):
    settings = PERSON.model_copy(update={"normal": ("a woman with long hair",)})
    scores = play(Scorer(starter, settings), visit, starter)
    assert not any(each.alert for each in scores[:36])
    assert scores[-1].alert


def test_ten_rules_take_the_same_few_crops_as_one(starter, visit, monkeypatch):
    crops, encode = [], SecondLookEncoder.encode
    monkeypatch.setattr(SecondLookEncoder, "encode", lambda *a: crops.append(1) or encode(*a))
    taken = []
    for number in (1, 10):
        rules = [Rule(name=str(each), detect="a person") for each in range(number)]
        play(Scorer(starter, CameraSettings(events=(), rules=rules)), visit, starter)
        taken.append(len(crops) - sum(taken))
    limit = PHRASE_PARAMS.crops.burst + PHRASE_PARAMS.crops.per_second * visit[-1].end
    assert 0 < taken[0] == taken[1] <= limit


def test_the_model_file_holds_the_numbers_and_the_words(starter, tmp_path):
    starter.save(tmp_path / "model")
    assert Model.load(tmp_path / "model").params.phrases == PHRASE_PARAMS


def read(phrase):
    return LEXICON.read(phrase, PHRASE_PARAMS.colours, ())


@pytest.mark.parametrize(
    "phrase", ["Someone at the front gate", "people", "an intruder in the yard", "anybody walking"]
)
def test_plain_wordings_mean_a_person(phrase):
    assert read(phrase) == read("a person")


@pytest.mark.parametrize(
    "phrase", ["a woman", "a person on the floor", "a person in red", "a person with a dog", "???"]
)
def test_no_other_wording_is_taken_for_a_person(phrase):
    assert read(phrase) != read("a person")


@pytest.mark.parametrize(
    ("phrase", "advice"),
    [
        ("a person without a helmet", "Write 'a person'"),
        ("a worker who isn't wearing a vest", "Write 'a worker'"),
        ("more than 3 people", "cannot count"),
        ("two cars", "Write 'cars'"),
        ("a person loitering", "still pictures"),
        ("nobody at the desk", "is absent"),
        ("someone at the gate", "give its rule a zone"),
    ],
)
def test_what_cannot_be_judged_is_named(phrase, advice):
    assert advice in phrase_advice(phrase)


@pytest.mark.parametrize("phrase", ["a person in the room", "a notice", "a no-entry sign"])
def test_a_sound_phrase_gets_no_advice(phrase):
    assert phrase_advice(phrase) is None
    assert phrase_advice(f"{phrase} at the gate", has_zone=True) is None
