import os
import re

import numpy as np
import pytest

from prodisc import verdicts
from prodisc.commands import train
from prodisc.detector.hysteresis import logit, sigmoid
from prodisc.detector.model import Model
from prodisc.detector.scoring import head_inputs, score_features
from prodisc.errors import InputError
from prodisc.features import CAMERA_FEATURES, CLIP_FEATURES, ROI, SCENE, Features
from prodisc.settings import CameraSettings
from prodisc.training.feedback import read_reviews
from prodisc.verdicts import Archive, Note, Stretch
from tests.training.making import call, footage, logits_by_event, make_model

STARTER = Model.load()
SMOKE = next(each for each in STARTER.prompts.descriptions.events if each.key == "fire").phrases[0]
HOUR, DAY = 3600, 24 * 3600


def stretch(verdict, start, rows=None, lead_in=8, **noted):
    rows = footage(int(start)) if rows is None else rows
    noted = {"camera": "hall/1", "rows": CAMERA_FEATURES.fingerprint} | noted
    times = start + (np.arange(len(rows)) - (0 if verdict == "calm" else lead_in)) / 2
    return Stretch(Note(verdict=verdict, start=start, **noted), times, rows)


def peak(model, rows):
    return max(reading.score for reading in score_features(model, Features.evenly(rows)))


def kept(archive):
    return [each for _, each in archive.stretches()]


def reviews(archive, groups=2):
    return read_reviews(archive, STARTER, groups)


def retrain(data_dir):
    return call(train, data_dir, "--out", data_dir / "new.safetensors", "--folds", 2)


@pytest.fixture
def archive(tmp_path):
    archive = Archive(tmp_path)
    STARTER.save(archive.running_model)
    return archive


def test_a_later_verdict_replaces_the_first_and_can_be_withdrawn(archive):
    for verdict in ("real", "false"):
        archive.keep_verdict("../a", stretch(verdict, HOUR))
    [stored] = kept(archive)
    assert stored.note.verdict == "false"
    np.testing.assert_allclose(stored.features, footage(HOUR), atol=1e-3)
    archive.withdraw_verdict("../a")
    assert not kept(archive)


def test_a_long_alert_keeps_its_beginning_and_some_lead_in(archive):
    archive.keep_verdict("a", stretch("real", HOUR, footage(0, length=2000), lead_in=1000))
    assert kept(archive)[0].times[[0, -1]].tolist() == [HOUR - 60, HOUR + 59.5]


def test_the_oldest_verdict_makes_room_even_after_the_clock_was_set_back(archive, monkeypatch):
    monkeypatch.setattr(verdicts, "MAX_VERDICTS", 3)
    for number in range(5):
        archive.keep_verdict(str(number), stretch("false", number))
        for path, each in archive.stretches():
            os.utime(path, (2**32 + each.note.start,) * 2)
    assert sorted(each.note.start for each in kept(archive)) == [2, 3, 4]


def test_calm_samples_are_bounded_spread_over_time_and_expire(archive):
    for start in range(DAY, 4 * DAY, 900):
        archive.keep_calm(stretch("calm", start, footage(0)))
    starts = [each.note.start for each in kept(archive)]
    assert len(starts) == verdicts.MAX_CALM_PER_CAMERA
    assert np.diff([DAY, *starts, 4 * DAY]).max() <= 4 * HOUR
    archive.keep_calm(stretch("calm", 40 * DAY))
    assert len(kept(archive)) == 1


def test_reading_passes_over_a_draft_and_a_file_that_has_just_gone(archive):
    for name in "abc":
        archive.keep_verdict(name, stretch("false", HOUR))
    paths = [path for path, _ in archive.stretches()]
    paths[0].with_name(f".123.{paths[0].name}").write_bytes(b"half")
    reading = archive.stretches()
    next(reading)
    paths[1].unlink()
    assert [path for path, _ in reading] == paths[2:]


def test_a_damaged_file_is_named(archive):
    archive.keep_verdict("a", stretch("false", HOUR))
    [(path, _)] = archive.stretches()
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(InputError, match=f"{path.name}: damaged"):
        kept(archive)


def test_what_would_teach_the_wrong_thing_is_left_out(archive, caplog):
    watching = CameraSettings(watch=("a person",))
    archive.keep_verdict("a", stretch("real", HOUR, settings=watching, description="a person"))
    archive.keep_verdict("b", stretch("false", 2 * HOUR, rows=footage(0)))
    archive.keep_verdict("c", stretch("missed", 3 * HOUR))
    other = stretch("false", 4 * HOUR)
    other_kind = other.note.model_copy(update={"rows": CLIP_FEATURES.fingerprint})
    archive.keep_verdict("d", Stretch(other_kind, other.times, other.features))
    for camera in ("hall/1", "yard"):
        archive.keep_calm(stretch("calm", 3 * HOUR - 20, camera=camera))
    found = sorted(
        (each.verdict, each.video.example.video.group.split()[0]) for each in reviews(archive)
    )
    assert found == [("calm", "yard"), ("false", "hall/1"), ("missed", "hall/1")]
    assert "watch phrase" in caplog.text
    assert "another kind of model" in caplog.text


@pytest.mark.parametrize(("wanted", "groups"), [(2, 2), (3, 4)])
def test_a_day_is_one_group_unless_that_leaves_too_few(archive, wanted, groups):
    for start in (DAY, DAY + HOUR, 2 * DAY, 2 * DAY + HOUR):
        archive.keep_verdict(str(start), stretch("false", start))
    assert len({each.video.example.video.group for each in reviews(archive, wanted)}) == groups


def test_a_stretch_is_weighed_against_its_cameras_normal_and_not_afresh(archive):
    busy = footage(1, "fight", lead_in=0, length=300)
    archive.keep_calm(stretch("calm", HOUR, busy[:200]))
    archive.keep_verdict("a", stretch("false", 2 * HOUR, busy[-4:], lead_in=0))
    replayed = reviews(archive)[-1].video.inputs[-1, 512]
    live, afresh = (head_inputs(STARTER, Features.evenly(x))[-1, 512] for x in (busy, busy[-4:]))
    assert abs(replayed - live) < abs(afresh - live) / 4


def steam(seed):
    """Partly like a fire, and partly like nothing else."""
    rows = footage(seed, "fire")
    rows[8:, SCENE] = rows[8:, ROI] = 0.8 * rows[8:, ROI] + 0.6 * footage(0)[0, ROI][::-1]
    return rows


def test_a_repeated_false_alarm_stops_and_events_still_alert(archive, tmp_path, capsys):
    settings = CameraSettings(threshold=sigmoid(logit(peak(STARTER, steam(0))) - 0.5))
    for day in range(DAY, 5 * DAY, DAY):
        false = stretch("false", day, steam(day), settings=settings, description=SMOKE)
        archive.keep_verdict(str(day), false)
        archive.keep_calm(stretch("calm", day + HOUR, settings=settings))
        for start in range(day + 2 * HOUR, day + 7 * HOUR, HOUR):
            fall = stretch("real", start, footage(start, "fall"), settings=settings)
            archive.keep_verdict(str(start), fall)
    assert retrain(tmp_path) == 0
    printed, model = capsys.readouterr().out, Model.load(tmp_path / "new.safetensors")
    assert re.search(r"raised again +0 of 4 \(0%\) +4 of 4", printed)
    assert re.search(r"real events.* +20 of 20 \(100%\) +20 of 20", printed)
    assert "is better than the running model" in printed
    assert model.threshold == STARTER.threshold
    assert peak(model, steam(99)) < settings.threshold < peak(model, footage(99, "robbery"))
    assert peak(model, footage(99, "fire", strength=0.5)) > settings.threshold
    assert re.search(r"fall \(trained\) +20 of 20, 0 false +20 of 20, 0 false", printed)
    assert re.search(r"fire \(trained\) +0 false +4 false", printed)
    assert "crash (left alone)" in printed
    for showing in ("crash", "fight", "fall"):
        before, after = (logits_by_event(each, footage(99, showing)) for each in (STARTER, model))
        for event in before.keys() - {"fall", "fire"}:
            assert after[event] == pytest.approx(before[event], abs=1e-4)

    model.save(archive.running_model)
    assert "no verdict that is new" in retrain(tmp_path)
    archive.keep_verdict("b", stretch("false", 9 * DAY, footage(9, "fight"), settings=settings))
    assert retrain(tmp_path) == 0
    model = Model.load(tmp_path / "new.safetensors")
    assert model.training["events"] == ["fight", "fall", "fire"]
    assert peak(model, steam(99)) < settings.threshold < peak(model, footage(99, "fall"))


def test_a_few_confirmed_events_and_one_false_alarm_do_not_lower_the_event(archive, tmp_path):
    archive.keep_verdict("a", stretch("false", DAY, steam(0)))
    archive.keep_calm(stretch("calm", DAY + HOUR))
    for day in range(2 * DAY, 6 * DAY, DAY):
        archive.keep_verdict(str(day), stretch("real", day, footage(day, "fire", strength=0.6)))
    assert retrain(tmp_path) == 0
    model, small_fire = Model.load(tmp_path / "new.safetensors"), footage(99, "fire")
    assert logit(peak(model, small_fire)) > logit(peak(STARTER, small_fire)) - 0.25


def test_one_false_alarm_gives_a_model_as_alert_as_before_and_no_claim(archive, tmp_path, capsys):
    archive.keep_verdict("a", stretch("false", HOUR, footage(0, "fire")))
    assert retrain(tmp_path) == 0
    printed, model = capsys.readouterr().out, Model.load(tmp_path / "new.safetensors")
    assert "no better than the running model" in printed
    assert "No verdict confirms an event" in printed
    for event in (footage(99, "fall"), footage(99, "fight")):
        assert logit(peak(model, event)) > logit(peak(STARTER, event)) - 0.5


def test_a_data_dir_that_cannot_teach_says_why(archive, tmp_path):
    assert "no verdict" in retrain(tmp_path)
    archive.keep_verdict("a", stretch("real", HOUR))
    assert "nothing normal" in retrain(tmp_path)
    assert "is also an input" in call(train, tmp_path, "--out", archive.running_model)
    make_model(archive.running_model, CLIP_FEATURES)
    assert "paper preset" in retrain(tmp_path)
    assert not list(tmp_path.glob("*new*"))
