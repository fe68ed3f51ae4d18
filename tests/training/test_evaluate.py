import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from prodisc.commands import evaluate
from prodisc.datasets.examples import Example
from prodisc.datasets.labels import Video
from prodisc.datasets.loading import read_data
from prodisc.detector.model import Model
from prodisc.evaluation.scored import score_example
from prodisc.features import CAMERA_FEATURES, Features
from prodisc.settings import CameraSettings
from tests.training.making import call, examples_of, features, footage, make_model, make_video


@pytest.fixture
def site(tmp_path):
    features(tmp_path / "caught.npy", 0, 0, 0, 0, 1, 1)
    features(tmp_path / "calm.npy", 0, 0, 0, 0)
    (tmp_path / "labels.csv").write_text(
        "path,label,events\ncaught.npy,abnormal,2-3\ncalm.npy,normal,\n"
    )
    return tmp_path, "--model", make_model(tmp_path / "model.safetensors")


def test_json_is_one_object_with_auc_in_percent(site, capsys):
    assert call(evaluate, *site, "--json") == 0
    printed = json.loads(capsys.readouterr().out)
    assert (printed["auc"], printed["seen_in_training"]) == (100, 0)
    assert [printed["alerts"][name] for name in ("caught", "false", "delay")] == [1, 0, 0.5]


def test_the_summary_gives_counts_and_only_what_the_labels_allow(site, capsys):
    (site[0] / "labels.csv").write_text("path,label\ncaught.npy,abnormal\ncalm.npy,normal\n")
    assert call(evaluate, *site) == 0
    printed = capsys.readouterr().out
    assert re.search(r"Clip AUC +100\.0", printed)
    assert re.search(r"Videos with a false alert +0 of 1 ", printed)
    assert re.search(r"False alerts +0 in 2 seconds", printed)
    assert re.search(r"True alerts by event +anomaly 1", printed)
    assert "Frame AUC" not in printed


def test_another_threshold_gives_each_event_its_own_alert_as_a_camera_does():
    calm = footage(0, length=20)
    values = np.vstack(
        [footage(1, "fire", length=30), footage(2, "robbery", lead_in=0, strength=0.6), calm]
    )
    example, model = Example(Video(Path("yard"), False), [Features.evenly(values)]), Model.load()
    threshold = score_example(model, example).scores[:38].max() * 0.9
    served = score_example(model, example, CameraSettings(threshold=threshold))
    moved = score_example(model, example).at_threshold(threshold)
    assert served.alert_events == moved.alert_events == ["fire", "robbery"]
    assert (served.alert_starts, served.alerts) == (moved.alert_starts, moved.alerts)


def test_videos_that_the_model_was_trained_on_are_pointed_out(site, capsys):
    root, _, path = site
    digest = examples_of(read_data(root))[0].digest
    replace(Model.load(path), training={"trained_on": [digest]}).save(path)
    assert call(evaluate, *site) == 0
    assert re.search(r"Seen in training +1,", capsys.readouterr().out)


def test_the_report_is_one_page_that_needs_nothing_else_and_runs_nothing(tmp_path):
    name = "<script>alert(1)$x^$.mp4"
    make_video(tmp_path / name, seconds=2)
    np.save(
        tmp_path / "false.npy", 1 + np.random.default_rng(0).random((20, CAMERA_FEATURES.width))
    )
    (tmp_path / "labels.csv").write_text(
        f"path,label,events\n{name},abnormal,1-2\nfalse.npy,normal,\n"
    )
    model = make_model(tmp_path / "model.safetensors", CAMERA_FEATURES)
    assert call(evaluate, tmp_path, "--model", model, "--report", tmp_path / "report") == 0
    [path] = (tmp_path / "report").iterdir()
    page = path.read_text()
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert all(link.startswith("data:image/") for link in re.findall(r'(?:src|href)="(.*?)"', page))
    misses, false_alerts = re.split("Worst misses|Worst false alerts|Scores over", page)[1:3]
    assert "image/jpeg" in misses
    assert "false.npy" in false_alerts
    assert all(figure in page for figure in ('alt="ROC', 'alt="UMAP', 'alt="Events caught'))
