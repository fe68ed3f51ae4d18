"""The second look in a watcher, mostly with a stand-in encoder that a test can hold up."""

import threading
import time
from dataclasses import replace

import numpy as np
import pytest

from monitor import messages
from monitor.messages import LookResult
from monitor.watcher import scheduler, second_looks
from monitor.watcher.second_looks import Look, SecondLookWorker
from prodisc.detector.model import Model
from prodisc.detector.scoring import Scorer
from prodisc.encoder.second_look import SecondLookEncoder
from prodisc.errors import InputError
from prodisc.features import SECOND_LOOK_SHAPE
from prodisc.settings import CameraSettings, Rule
from tests.service.rig import H264, PATIENCE, make_video, wait_for
from tests.service.test_watcher import ALWAYS, NEVER, Driven, file_scores

# With the widest gates, a look is then due on every third segment.
OFTEN = {"rise_bounds": (40, 40), "rise_fade": 0, "fresh_segments": 2, "stale_segments": 2}
BLIND = CameraSettings(events=())  # It never needs a look.


class Encoder:
    def __init__(self):
        self.may_load, self.may_encode, self.seen = threading.Event(), threading.Event(), []
        self.has_weights = True
        self.may_load.set()
        self.may_encode.set()

    def load(self, *_):
        self.may_load.wait(PATIENCE)
        if not self.has_weights:
            raise InputError("no weights here")
        return self

    def encode(self, pictures):
        self.seen.append(pictures)
        self.may_encode.wait(PATIENCE)
        values = pictures[:, 7::14, 7::14].reshape(SECOND_LOOK_SHAPE) - np.float32(128)
        return values / np.linalg.norm(values, axis=1, keepdims=True)


@pytest.fixture
def encoder(monkeypatch):
    encoder = Encoder()
    monkeypatch.setattr(second_looks, "SecondLookEncoder", encoder.load)
    monkeypatch.setattr(second_looks, "DEADLINE_SECONDS", PATIENCE)
    monkeypatch.setattr(second_looks, "RETRY_SECONDS", 0.05)
    monkeypatch.setattr(scheduler, "MAX_WAITING", 100)
    yield encoder
    encoder.may_load.set()
    encoder.may_encode.set()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    starter, path = Model.load(), tmp_path_factory.mktemp("model") / "looking.safetensors"
    known, params = starter.prompts.descriptions, starter.params
    events = tuple(each.model_copy(update={"gate": 40}) for each in known.events)
    prompts = replace(starter.prompts, descriptions=known.model_copy(update={"events": events}))
    often = params.model_copy(update={"second_look": params.second_look.model_copy(update=OFTEN)})
    replace(starter, prompts=prompts, params=often).save(path)
    return path


@pytest.fixture
def start(model, encoder):
    started = []

    def start(is_ready=True, model=model):
        started.append(driven := Driven(messages.LoadModel(model)))
        if is_ready:
            wait_for(lambda: driven.watcher.step() or "" in faults(driven))
        return driven

    yield start
    started[0].obey(messages.Stop())


def faults(driven):
    return [each.fault for each in driven.said if isinstance(each, messages.SecondLookState)]


def test_a_watcher_that_stops_ends_its_second_look_thread(start):
    before = set(threading.enumerate())
    driven = start()
    [own] = (x for x in {*threading.enumerate()} - before if x.name == second_looks.THREAD_NAME)
    driven.obey(messages.Stop())
    wait_for(lambda: not own.is_alive())


def test_a_slow_look_holds_up_its_own_camera_alone_and_changes_no_score(
    start, encoder, model, pattern
):
    expected = file_scores(pattern, NEVER, model, encoder)[:-1]
    assert expected != pytest.approx(file_scores(pattern, NEVER, model)[:-1], rel=0.2)
    driven = start()
    encoder.may_encode.clear()
    driven.obey(messages.AddCamera("slow", pattern, NEVER), messages.AddCamera("b", pattern, BLIND))
    driven.run_until(messages.Scored, "b", 4)
    assert not driven.of(messages.Scored, "slow")
    encoder.may_encode.set()
    scored = driven.run_until(messages.Scored, "slow", len(expected))
    assert [each.score for each in scored] == pytest.approx(expected, rel=0.1)
    assert {each.look for each in scored} == {LookResult.TAKEN, None}


def test_live_scores_agree_with_a_files_with_real_looks(
    start, encoder, data, tmp_path, second_look_weights
):
    real = SecondLookEncoder("auto", second_look_weights)
    encoder.encode = real.encode
    fall = data / "falls_home/subject2-fall-12.mp4"
    video = make_video(tmp_path / "a.mp4", "-ss 5 -t 5 -i", fall, "-vf fps=10,scale=640:-2", H264)
    settings = NEVER.model_copy(update={"ignore": (((0, 0), (0.3, 0), (0.3, 0.1)),)})
    expected = file_scores(video, settings, None, real)[:-1]
    assert expected != pytest.approx(file_scores(video, settings)[:-1], abs=0.01)
    driven = start(model=None)
    driven.obey(messages.AddCamera("ward", video, settings))
    scored = driven.run_until(messages.Scored, "ward", len(expected))
    assert [each.score for each in scored] == pytest.approx(expected, abs=0.01)
    assert LookResult.TAKEN in [each.look for each in scored]


def test_a_change_of_settings_waits_for_the_look_and_looks_reach_a_verdict(
    start, encoder, pattern, monkeypatch
):
    driven = start()
    encoder.may_encode.clear()
    driven.obey(messages.AddCamera("gate", pattern, NEVER))
    wait_for(lambda: driven.watcher.step() or encoder.seen)
    driven.obey(messages.ChangeSettings("gate", ALWAYS))
    encoder.may_encode.set()
    [opened] = driven.run_until(messages.AlertOpened, "gate")
    assert len(opened.features.times) == 2, "the first segment was judged as it was begun"
    assert opened.second_look is LookResult.TAKEN
    assert np.array_equal(opened.features.looks[0], encoder.encode(encoder.seen[0]))

    given = []
    monkeypatch.setattr(Scorer, "dismiss", lambda *_, looks, **__: given.append(looks(0)))
    driven.obey(messages.FalseAlarm("gate", opened.id))
    driven.run_until(messages.AlertEnded, "gate")
    assert np.array_equal(given[0], opened.features.looks[0])


def test_alerts_fire_and_say_so_while_it_loads_is_missing_or_is_overloaded(
    start, encoder, pattern, monkeypatch
):
    def result(camera):
        driven.obey(messages.AddCamera(camera, pattern, ALWAYS))
        [opened] = driven.run_until(messages.AlertOpened, camera)
        driven.obey(messages.DropCamera(camera))
        assert driven.of(messages.Scored, camera)[0].look is opened.second_look
        return opened.second_look

    encoder.may_load.clear()
    encoder.has_weights = False
    driven = start(is_ready=False)
    assert result("a") is LookResult.LOADING
    encoder.may_load.set()
    wait_for(lambda: driven.watcher.step() or faults(driven))
    assert result("b") is LookResult.UNAVAILABLE
    encoder.has_weights = True
    wait_for(lambda: driven.watcher.step() or faults(driven) == ["no weights here", ""])
    assert result("c") is LookResult.TAKEN
    encoder.may_encode.clear()
    monkeypatch.setattr(second_looks, "DEADLINE_SECONDS", 0.5)
    assert result("d") is LookResult.OVERLOADED


def test_a_verdict_ends_its_own_alert_and_the_others_are_handed_over(start, pattern):
    rules = [Rule(name=name, detect=name, threshold=1e-30) for name in ("fall", "fire")]
    settings, driven = NEVER.model_copy(update={"rules": rules}), start()
    driven.obey(messages.AddCamera("gate", pattern, settings))
    fall, fire = driven.run_until(messages.AlertOpened, "gate", 2)
    assert [(x.rule, x.event) for x in (fall, fire)] == [("fall", "fall"), ("fire", "fire")]
    driven.obey(messages.FalseAlarm("gate", fall.id))
    driven.run_until(messages.AlertEnded, "gate")
    driven.run_until(messages.Scored, "gate", len(driven.of(messages.Scored, "gate")) + 2)
    assert [each.id for each in driven.of(messages.AlertEnded, "gate")] == [fall.id]

    handed = {name: messages.HandedAlert(1e-30, name, name) for name in ("fire", "fall")}
    driven.obey(messages.AddCamera("next", pattern, settings, open_alerts=handed))
    assert [x.id for x in driven.run_until(messages.AlertResumed, "next", 2)] == ["fall", "fire"]
    assert not driven.of(messages.AlertOpened, "next")


def test_the_likeliest_alerts_are_served_first_and_the_queue_is_bounded(encoder, monkeypatch):
    monkeypatch.setattr(second_looks, "MAX_WAITING", 3)
    worker = SecondLookWorker("cpu", None, lambda: None)
    wait_for(lambda: worker.fault == "")
    encoder.may_encode.clear()
    looks = {
        n: Look(lambda n=n: np.full((2, 224, 224, 3), n, np.uint8), n, time.monotonic())
        for n in (5, 2, 1, 9, 4)
    }
    for look in looks.values():
        worker.submit(look)
        wait_for(lambda: encoder.seen)
    assert looks[1].result is LookResult.OVERLOADED
    encoder.may_encode.set()
    wait_for(lambda: looks[2].result)
    assert [pictures.max() for pictures in encoder.seen] == [5, 9, 4, 2]
    worker.close()
