"""The starter model on real footage. Long waits are made by repeating features."""

from functools import partial
from itertools import takewhile

import av
import cv2
import numpy as np
import pytest

from demo.fire import Fire
from demo.scenes import HEIGHT, WIDTH
from prodisc.detector.hysteresis import BECAME_NORMAL
from prodisc.detector.scoring import Scorer
from prodisc.errors import InputError
from prodisc.features import MOTION
from prodisc.settings import CameraSettings
from prodisc.threads import one_thread
from prodisc.video.reading import read_frames
from tests.detector.looks import look_at

ROOM = "quiet/one-by-one-person-detection.mp4"  # empty until someone walks in at 6 s
FALL = "falls_lab/fall-07.mp4"  # from 2.8 s
FIGHT = ("fights/fi118.mp4", "fights/fi121.mp4")
ROAD = "street/Normal_Videos_452_x264.mp4"
MINUTE = 120  # segments


class ClockedScorer:
    """A scorer with a clock."""

    def __init__(self, model, baseline=None, **settings):
        self.scorer, self._time = Scorer(model, CameraSettings(**settings), baseline), 0.0

    @one_thread()
    def sees(self, *stretches):
        scores = []
        for vector in np.vstack(stretches):
            self._time += 0.5
            scores.append(self.scorer.step(self._time, vector, partial(look_at, vector)))
        return scores

    def alerts(self, *stretches):
        return [phrase for each in self.sees(*stretches) for phrase in each.opened.values()]


def clip(path, end):
    return list(takewhile(lambda timed: timed[0] < end, read_frames(path)))


def retouched(frames, change):
    for time, frame in frames:
        picture = change(time, frame.to_ndarray(width=WIDTH, height=HEIGHT, format="rgb24"))
        yield time, av.VideoFrame.from_ndarray(picture.clip(0, 255).astype(np.uint8), "rgb24")


def held(features, segments):
    """The last picture, standing still."""
    still = np.repeat(features[-1:], segments, axis=0)
    still[:, MOTION] = 0
    return still


@pytest.fixture(scope="module")
def room_frames(data):
    return clip(data / ROOM, 16)


@pytest.fixture(scope="module")
def room(features_of, room_frames):
    return features_of(room_frames)


@pytest.fixture(scope="module")
def fall(features_of, data):
    return features_of(read_frames(data / FALL))


@pytest.fixture(scope="module")
def fight(features_of, data):
    return np.vstack([features_of(read_frames(data / name)) for name in FIGHT])


@pytest.fixture(scope="module")
def road(features_of, data):
    return features_of(clip(data / ROAD, 3))


def lights_off_and_on(time, picture):
    return picture * (0.15 if 3 <= time < 8 or 10 <= time < 13 else 1)


def infrared_with_a_flash(time, picture):
    grey = np.repeat(picture[..., :1], 3, axis=2) * 0.8
    return picture if not 4 <= time < 12 else grey + (170 if time < 4.6 else 0)


@pytest.mark.parametrize("change", [lights_off_and_on, infrared_with_a_flash])
def test_a_change_of_light_raises_no_alert(starter, features_of, room_frames, fall, change):
    camera = ClockedScorer(starter)
    assert camera.alerts(features_of(retouched(room_frames, change))) == []
    assert camera.alerts(fall)


def test_a_fire_that_lights_up_the_whole_picture_still_does(starter, features_of, room_frames):
    fire = Fire()

    def burning(time, picture):
        return picture * 0.3 if time < 2 else fire.over(picture, time, size=1)

    (description,) = ClockedScorer(starter).alerts(
        features_of(retouched(room_frames[:55], burning))
    )
    assert "fire" in description


def test_a_patrol_between_views_raises_no_alert(starter, room, road, fall):
    camera = ClockedScorer(starter)
    assert camera.alerts(*[room, road, fall[:4]] * 10) == []
    assert camera.alerts(room, road, fall)


def test_a_fall_is_described_and_stays_open_for_30_minutes(starter, fall):
    camera = ClockedScorer(starter)
    (description,) = camera.alerts(fall)
    assert "floor" in description or "fall" in description
    assert all(each.alert and not each.opened for each in camera.sees(held(fall, 30 * MINUTE)))


def test_someone_still_down_after_a_reconnect_raises_it_again(starter, fall):
    camera = ClockedScorer(starter)
    before = camera.sees(fall, held(fall, 10))[-1]
    camera.scorer.interrupt()
    after = camera.sees(held(fall, 10))
    assert after[0].opened
    assert after[-1].score == pytest.approx(before.score, abs=0.02)


def test_a_fight_that_is_under_way_from_the_start_is_not_absorbed_into_the_baseline(starter, fight):
    scores = ClockedScorer(starter).sees(*[fight[:4]] * 75)
    assert all(each.alert for each in scores[4:])


def test_a_fight_notifies_over_an_alert_that_is_still_open(starter, fall, fight):
    camera = ClockedScorer(starter)
    camera.sees(fall, held(fall, 2 * MINUTE))
    (takeover,) = [each for each in camera.sees(fight) if each.opened]
    assert list(takeover.opened) == ["fight"]


def test_a_lasting_harmless_change_becomes_normal_and_hides_nothing(starter, room, road, fight):
    """The threshold is so low that a parked view of a road holds the score over it."""
    parked = held(road, 60 * MINUTE)
    events = {"events": ("fight", "crash")}  # A fall or a fire never becomes normal.
    always_looking = ClockedScorer(starter, threshold=1e-6, **events)
    threshold = always_looking.sees(room, parked[:MINUTE])[-1].score / 2
    camera = ClockedScorer(starter, **events)
    camera.sees(room, parked[:4])
    camera.scorer.apply(CameraSettings(threshold=threshold, **events))
    scores = camera.sees(parked)
    assert sum(len(each.opened) for each in scores) == 1
    assert [reason for each in scores for reason in each.ended.values()] == [BECAME_NORMAL]
    assert len(camera.alerts(fight)) == 1


@pytest.mark.parametrize("phrase", ["a person", "Intruders"])
def test_a_watch_phrase_raises_an_alert_when_it_comes_true(starter, room, phrase):
    assert ClockedScorer(starter).alerts(room) == []
    assert ClockedScorer(starter, watch=["a dog"]).alerts(room) == []
    camera = ClockedScorer(starter, watch=[phrase])
    assert camera.alerts(held(room[:4], 10 * MINUTE), room[:11]) == []
    assert camera.alerts(room[11:]) == [phrase]


def test_a_normal_phrase_calms_what_it_describes_and_nothing_else(starter, fall, fight):
    gym = {"normal": ["a person lying down on the floor to exercise"]}
    assert ClockedScorer(starter, **gym).alerts(fall) == []
    assert ClockedScorer(starter, **gym).alerts(fight)


def test_a_mask_over_the_fall_hides_it(starter, features_of, data):
    lower_part = [((0, 0.3), (1, 0.3), (1, 1), (0, 1))]
    assert ClockedScorer(starter).alerts(features_of(read_frames(data / FALL), lower_part)) == []


def test_a_masked_clock_changes_no_feature(features_of, room_frames):
    def with_clock(time, picture):
        return cv2.putText(picture.copy(), f"{time:.2f}", (8, 30), 0, 1, (0, 0, 0), 3)

    still = [(index / 5, room_frames[0][1]) for index in range(15)]
    corner = [((0, 0), (0.25, 0), (0.25, 0.15), (0, 0.15))]
    plain, clocked = (list(retouched(still, each)) for each in (lambda _, p: p, with_clock))
    assert not np.allclose(features_of(clocked), features_of(plain), atol=1e-4)
    np.testing.assert_allclose(features_of(clocked, corner), features_of(plain, corner), atol=1e-4)


def test_a_false_alarm_is_suppressed_at_once_outlives_a_restart_and_can_be_retracted(
    starter, fall, fight
):
    camera = ClockedScorer(starter)
    assert camera.alerts(fall)
    camera.scorer.dismiss(fall, "alert-1", lambda index: look_at(fall[index]))
    restarted = ClockedScorer(starter, camera.scorer.saved_baseline())
    assert restarted.alerts(fall) == []
    assert restarted.alerts(fight)

    restarted.scorer.retract("alert-1")
    restarted.scorer.interrupt()
    assert restarted.alerts(fall)


def test_a_restart_keeps_the_baseline_even_with_other_watch_phrases(starter, fight):
    poster = held(fight, 10 * MINUTE)  # It looks alarming, but never moves.
    taught = ClockedScorer(starter, watch=["a dog"])
    settled = taught.sees(poster)[-1].events["fight"]
    restarted = ClockedScorer(starter, taught.scorer.saved_baseline())
    assert restarted.sees(poster[:1])[0].events["fight"] == pytest.approx(settled, abs=0.01)
    assert ClockedScorer(starter).sees(poster[:1])[0].events["fight"] > 2 * settled


def test_a_restart_keeps_the_baseline_for_the_same_watch_phrases(starter, room):
    scene, watch = held(room[14:15], MINUTE), ["a person standing in a room"]
    taught = ClockedScorer(starter, watch=watch)
    settled = taught.sees(scene)[-1].score
    restarted = ClockedScorer(starter, taught.scorer.saved_baseline(), watch=watch)
    assert restarted.scorer.saved_baseline() == taught.scorer.saved_baseline()
    assert restarted.sees(scene[:4])[-1].score == pytest.approx(settled, abs=0.02)


def test_a_scheduled_watch_phrase_leaves_an_open_alert_alone(starter, fall):
    camera = ClockedScorer(starter)
    camera.sees(fall, held(fall, MINUTE))
    camera.scorer.apply(CameraSettings(watch=["a dog"]))
    assert all(each.alert and not each.opened for each in camera.sees(held(fall, MINUTE)))


def test_a_new_rotation_starts_the_baseline_afresh(starter, room):
    taught = ClockedScorer(starter)
    taught.sees(room)
    learnt, afresh = taught.scorer.saved_baseline(), ClockedScorer(starter, rotate=90)
    assert ClockedScorer(starter, learnt, rotate=0).scorer.saved_baseline() == learnt
    restarted = ClockedScorer(starter, learnt, rotate=90)
    taught.scorer.apply(CameraSettings(rotate=90))
    for camera in (restarted, taught):
        assert camera.scorer.saved_baseline() == afresh.scorer.saved_baseline()


def test_a_damaged_baseline_starts_afresh(starter, room):
    assert ClockedScorer(starter, b"not calibration").sees(room) == ClockedScorer(starter).sees(
        room
    )


def test_features_that_are_not_numbers_never_read_as_calm(starter, room):
    with pytest.raises(InputError, match="not all finite"):
        ClockedScorer(starter).sees(room[:1] * np.nan)


def test_a_second_fall_alerts_while_the_first_is_still_open(starter, fall):
    camera = ClockedScorer(starter)
    assert len(camera.alerts(fall, held(fall, MINUTE))) == 1
    assert [event for each in camera.sees(fall) for event in each.opened] == ["fall"]


def test_a_fall_in_one_half_of_a_panorama_is_caught(starter, features_of, room_frames, data):
    beside = room_frames[0][1].to_ndarray(width=WIDTH, height=HEIGHT, format="rgb24")
    wide = retouched(read_frames(data / FALL), lambda _, picture: np.hstack([beside, picture]))
    assert ClockedScorer(starter).alerts(features_of(wide))


def test_a_fall_in_a_noisy_picture_is_caught(starter, features_of, data):
    noise = np.random.default_rng(0)
    noisy = retouched(read_frames(data / FALL), lambda _, p: p + noise.normal(0, 8, p.shape))
    assert ClockedScorer(starter).alerts(features_of(noisy))


def test_a_panic_that_is_under_way_at_the_start_does_not_hide_the_next(starter, features_of, data):
    crowd = features_of(read_frames(data / "crowd/scene1-2.mp4"))  # from 22.5 s
    camera = ClockedScorer(starter)
    camera.sees(crowd[47:])
    assert [event for each in camera.sees(crowd) for event in each.opened] == ["panic"]
