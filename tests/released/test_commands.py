"""The released flags, a released model's scores, and training on released verdicts."""

import csv
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from tests.released import rig
from tests.released.internals import scores_with_baseline

COLUMNS = ["video", "start", "end", "score", "alert"]
COMMANDS = ("monitor", "score", "train", "eval", "extract", "level")
# In logits, so that scores near 0 and 1 count too. Processors round int8 layers differently.
FEATURES_TOLERANCE, VIDEO_TOLERANCE = 0.01, 0.5


def read(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def logits(scores):
    scores = np.clip(np.array(scores, float), 0.001, 0.999)  # The CSV has six decimals.
    return np.log(scores / (1 - scores))


RELEASED = read(Path(__file__).with_name("scores.csv"))
INPUTS = list(dict.fromkeys(line["video"] for line in RELEASED))


@pytest.fixture(scope="module")
def scored(site):
    rig.run(site, "prodisc-score", *INPUTS, "--model", "site.safetensors", "--out", "scores.csv")
    return read(site / "scores.csv")


@pytest.mark.parametrize("name", [f"prodisc-{each}" for each in COMMANDS])
def test_a_command_keeps_its_flags(tmp_path, expected, name):
    assert set(rig.flags(tmp_path, name)) >= set(expected["flags"][name])


def test_the_columns_keep_their_places(scored):
    assert list(scored[0])[: len(COLUMNS)] == COLUMNS


@pytest.mark.parametrize("name", INPUTS)
def test_the_site_model_gives_the_same_scores(scored, name):
    now, then = (
        {column: [line[column] for line in lines if line["video"] == name] for column in COLUMNS}
        for lines in (scored, RELEASED)
    )
    assert (now["start"], now["end"]) == (then["start"], then["end"])
    tolerance = FEATURES_TOLERANCE if name.endswith(".npy") else VIDEO_TOLERANCE
    assert logits(now["score"]) == pytest.approx(logits(then["score"]), abs=tolerance)
    # From video, rounding may move an alert's start and its end by a segment.
    differences = np.not_equal(now["alert"], then["alert"]).sum()
    assert differences <= (0 if name.endswith(".npy") else 2)


def test_the_baseline_and_its_suppressions_are_restored(site, expected):
    [false] = [each for each in rig.stored_alerts(site / "data") if each.get("verdict") == "false"]
    baseline = rig.baseline(site / "data", "warehouse")
    features = np.load(next(site.glob("features/warehouse*.npy")))
    then = {name: logits(scores) for name, scores in expected["baseline"].items()}
    # Losing the suppressions would give the scores of `withdrawn`, and losing all, of `afresh`.
    assert abs(then["restored"] - then["withdrawn"]).max() > 1
    assert abs(then["withdrawn"] - then["afresh"]).max() > 0.2
    for name, alert in (("restored", None), ("withdrawn", false["id"])):
        now = scores_with_baseline(
            site / "site.safetensors", rig.WAREHOUSE, baseline, features, alert
        )
        assert logits(now) == pytest.approx(then[name], abs=5 * FEATURES_TOLERANCE)


def test_training_reads_every_verdict_and_calm_sample(site):
    stored = Counter(
        "missed" if alert["kind"] == "missed" else alert.get("verdict")
        for alert in rig.stored_alerts(site / "data")
    )
    stored["calm"] = len(list(site.glob("data/training/calm/*/*.rows")))
    said = rig.run(site, "prodisc-train", "data", "--out", "next.safetensors", "--folds", "2")
    for kind in ("real", "missed", "false", "calm"):
        assert re.search(rf"^\W*{kind} .* of {stored[kind]}\b", said, re.MULTILINE), said
    assert (site / "next.safetensors").stat().st_size
