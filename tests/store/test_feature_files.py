"""`.rows` files. The first release wrote those in format1/, for one alert that was judged real."""

import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from uuid import uuid4

import numpy as np
import pytest

from monitor.store import Alert, Kind, Store, Verdict
from monitor.store.evidence import Limits
from prodisc.features import FeatureSpec
from prodisc.settings import CameraSettings
from prodisc.verdicts import Archive, Note, Stretch

FORMAT_1 = Path(__file__).parent / "format1"
START = 1.8e9
ALERT = Alert("gate", Kind.ANOMALY, START, "a fire", verdict=Verdict.REAL)
SPEC = FeatureSpec(kind="foreign", width=3)
SETTINGS = CameraSettings(threshold=0.6, watch=("smoke",))
VALUES = np.arange(6, dtype="f4").reshape(2, 3) / 10

pytestmark = pytest.mark.usefixtures("quick_retries")


def opened(data_dir, evidence=None):
    if evidence is not None:
        (data_dir / "evidence").mkdir()
        (data_dir / "evidence" / f"prodisc-{ALERT.id}.rows").write_bytes(evidence)
    return closing(Store(data_dir, Limits(seconds=1e9, bytes=1e9), 0, START))


def assert_is_whole(features):
    assert features.spec == SPEC
    assert features.times.tolist() == [START, START + 0.5]
    assert features.values.tolist() == VALUES.tolist()
    assert features.scores.tolist() == [0.25, 0.75]


def assert_holds_the_verdict(data_dir):
    [(_, stretch)] = Archive(data_dir).stretches()
    facts = {"camera": "gate", "verdict": "real", "start": START, "description": "a fire"}
    assert stretch.note == Note(**facts, rows=SPEC.fingerprint, settings=SETTINGS)
    assert stretch.times.tolist() == [START, START + 0.5]
    assert stretch.features.tolist() == VALUES.astype("f2").tolist()


def test_a_released_verdict_opens_whole(tmp_path):
    shutil.copytree(FORMAT_1, tmp_path / "training/verdicts", ignore=lambda *_: ["evidence.rows"])
    assert_holds_the_verdict(tmp_path)


@pytest.mark.parametrize("is_rewritten", [False, True])
def test_released_evidence_opens_whole_and_takes_a_verdict(tmp_path, is_rewritten):
    alert = replace(ALERT, id=str(uuid4())) if is_rewritten else ALERT
    with opened(tmp_path, (FORMAT_1 / "evidence.rows").read_bytes()) as store:
        if is_rewritten:
            store.feedback.keep_features(alert.id, store.feedback.features(ALERT.id), SETTINGS)
    with opened(tmp_path) as store:
        assert_is_whole(store.feedback.features(alert.id))
        store.alerts.save(alert)
    assert_holds_the_verdict(tmp_path)


@pytest.mark.parametrize("length", [0, 7, 100, -1])
def test_evidence_that_was_cut_short_counts_as_gone(tmp_path, length):
    with opened(tmp_path, (FORMAT_1 / "evidence.rows").read_bytes()[:length]) as store:
        assert store.feedback.features(ALERT.id) is None


def test_second_looks_stay_with_their_segments_when_a_long_stretch_is_cut(tmp_path):
    note = Note(camera="gate", verdict="real", start=200, rows="any")
    looks = {index: np.full((2, 768), index, np.float32) for index in (3, 80, 200, 319, 320)}
    archive = Archive(tmp_path)
    archive.keep_verdict("a", Stretch(note, np.arange(400.0), np.zeros((400, 4)), looks))
    kept = archive.verdict("a")
    assert {kept.times[index]: look.mean() for index, look in kept.looks.items()} == {
        80: 80,
        200: 200,
        319: 319,
    }
