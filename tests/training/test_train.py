import re
from dataclasses import replace

import numpy as np
import pytest
import torch

from prodisc.commands import train
from prodisc.datasets.examples import Example
from prodisc.datasets.labels import Video
from prodisc.datasets.loading import read_data
from prodisc.detector.model import Model
from prodisc.evaluation.metrics import measure
from prodisc.evaluation.scored import score_example
from prodisc.features import CAMERA_FEATURES, CLIP_FEATURES, Features
from prodisc.training.trainer import train_for_site
from tests.training.making import call, examples_of, footage, logits_by_event, make_video, save


def feature_site(root, each=6, shape=(12, 16), scale=1, event=3, seed=0, group="", events=""):
    """Noise, in which each abnormal video has an event from 2 s to 4 s."""
    random, lines = np.random.default_rng(seed), ["path,label,events,group"]
    for index in range(2 * each):
        rows, abnormal = random.normal(0, 0.3, shape), index < each
        rows[4:8, ..., : shape[-1] // 4] += event * abnormal
        save(root / f"{index}.npy", (scale * rows).astype(np.float32))
        lines.append(f"{index}.npy,{f'abnormal,{events}' if abnormal else 'normal,'},{group}")
    (root / "labels.csv").write_text("\n".join(lines))
    return root


def trained(site, *flags):
    assert call(train, site, "--out", site / "model.safetensors", "--folds", 2, *flags) == 0
    return Model.load(site / "model.safetensors")


def alerts_on(model, site):
    examples = examples_of(read_data(site), model.spec)
    return [bool(score_example(model, example).alert_starts) for example in examples]


@pytest.fixture(scope="module")
def video_site(tmp_path_factory):
    root = tmp_path_factory.mktemp("site")
    for folder, shades in (("normal", (20, 30)), ("glare", (200, 210))):
        for shade in shades:
            make_video(root / folder / f"{shade}.mp4", shade=shade)
    return root


@pytest.mark.parametrize("scale", [0.001, 1000])
def test_a_model_alerts_on_new_videos_at_its_own_threshold_whatever_the_scale(
    tmp_path, scale, capsys
):
    model = trained(feature_site(tmp_path / "old", scale=scale))
    new = feature_site(tmp_path / "new", each=3, scale=scale, seed=1)
    assert alerts_on(model, new) == [True] * 3 + [False] * 3
    printed = capsys.readouterr().out
    assert re.search(r"caught.* 6 of 6", printed)
    assert re.search(r"false alert +0 of 6", printed)
    assert "starter" not in printed
    assert (model.spec.kind, model.prompts) == ("foreign", None)


def test_labels_that_mean_nothing_get_an_estimate_near_chance(tmp_path):
    model = trained(feature_site(tmp_path, each=30, shape=(4, 64), event=0))
    assert model.training["estimate"]["new"]["clip_auc"] < 70
    # The model knows its own videos by heart, so an estimate made on them would be perfect.
    assert alerts_on(model, tmp_path)[30:] == [False] * 30


def test_a_seed_gives_the_same_file_again(tmp_path):
    site, files = feature_site(tmp_path), []
    for seed in (3, 3, 4):
        trained(site, "--seed", seed)
        files.append((site / "model.safetensors").read_bytes())
    assert files[0] == files[1] != files[2]


def test_marked_events_change_the_estimate_but_not_the_model(tmp_path, capsys):
    plain = trained(feature_site(tmp_path / "plain"))
    assert "frame AUC" not in capsys.readouterr().out
    marked = trained(feature_site(tmp_path / "marked", events="2-4"))
    assert "frame AUC" in capsys.readouterr().out
    assert plain.threshold == marked.threshold
    assert all(map(torch.equal, plain.head.parameters(), marked.head.parameters()))


def test_the_paper_preset_on_published_clip_features_can_watch_a_camera(tmp_path):
    site = feature_site(tmp_path / "published", each=2, shape=(8, 10, 512), scale=10)
    model = trained(site, "--preset", "paper")
    assert (model.spec, model.prompts) == (CLIP_FEATURES, None)
    assert (model.head.shape.prototypes, model.head.shape.window) == (5, 1)
    stated = {"learning_rate": 0.005, "pide_weight": 5, "videos_per_class": 30}
    assert stated.items() <= model.training["recipe"].items()
    # A camera's embeddings are shorter than these, and must score the same.
    shorter = feature_site(tmp_path / "live", each=2, shape=(8, 10, 512), scale=0.1)
    assert alerts_on(model, shorter) == [True, True, False, False]


def test_videos_adjust_the_starter_model_and_are_compared_with_it(video_site, capsys):
    model, starter = trained(video_site), Model.load()
    assert (model.spec, model.prompts.descriptions.phrases) == (
        CAMERA_FEATURES,
        starter.prompts.descriptions.phrases,
    )
    assert model.training["start"] == starter.fingerprint
    printed = capsys.readouterr().out
    assert re.search(r"new model +starter model", printed)
    assert "too hopeful" not in printed


@pytest.mark.parametrize(("folder", "event"), [("Robberies/door", "robbery"), ("events", "fall")])
def test_the_sites_event_is_named_or_the_likeliest_and_only_it_changes(tmp_path, folder, event):
    def clip(name, seed, showing):
        video = Video(tmp_path / name / f"{seed}.mp4", bool(showing))
        return Example(video, [Features.evenly(footage(seed, showing))])

    examples = [
        clip(*each) for n in range(6) for each in ((folder, n, "fall"), ("normal", n, None))
    ]
    starter = Model.load()
    model, estimate = train_for_site(starter, examples, folds=2, seed=0)
    assert model.threshold == starter.threshold
    assert (estimate.new_by_event[event], estimate.starter_by_event[event]) == (
        (6, 6, 0),
        (0, 6, 0),
    )
    assert f"Training changed only {event}." in " ".join(estimate.describe().split())
    before, after = (logits_by_event(each, footage(99, "crash")) for each in (starter, model))
    assert [name for name in before if after[name] != pytest.approx(before[name], abs=1e-4)] == [
        event
    ]


def test_the_estimate_scores_videos_as_a_camera_would(video_site):
    model = Model.load()
    examples = examples_of(read_data(video_site), CAMERA_FEATURES)
    _, estimate = train_for_site(model, examples, folds=2, seed=0)
    assert estimate.starter == measure([score_example(model, each) for each in examples])


def test_videos_that_the_starter_model_was_trained_on_are_pointed_out(video_site):
    examples = examples_of(read_data(video_site), CAMERA_FEATURES)
    start = replace(Model.load(), training={"trained_on": [examples[0].digest]})
    _, estimate = train_for_site(start, examples, folds=2, seed=0)
    assert "was trained on 1 of these videos" in estimate.describe()


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("0.npy,normal,\n1.npy,normal,", "only one class: 2 normal and 0 abnormal"),
        ("0.npy,abnormal,\n1.npy,normal,\n2.npy,normal,", "too few videos: 2 normal and 1 abn"),
        ("0.npy,abnormal,a\n1.npy,abnormal,a\n2.npy,normal,a\n3.npy,normal,a", "single group, 'a'"),
    ],
)
def test_labels_that_cannot_give_an_estimate_are_refused_with_the_cause(tmp_path, labels, message):
    (feature_site(tmp_path, each=2) / "labels.csv").write_text(f"path,label,group\n{labels}")
    assert message in call(train, tmp_path, "--out", tmp_path / "model.safetensors")
    assert not list(tmp_path.glob("*model*"))


def test_a_failed_run_keeps_the_old_model(tmp_path):
    before = trained(feature_site(tmp_path, each=2)).fingerprint
    save(tmp_path / "3.npy", np.zeros((4, 5)))
    assert "3.npy" in call(train, tmp_path, "--out", tmp_path / "model.safetensors")
    assert Model.load(tmp_path / "model.safetensors").fingerprint == before


@pytest.mark.parametrize("name", ["labels.csv", "0.npy"])
def test_a_file_that_is_not_a_model_is_never_overwritten(tmp_path, name):
    before = (feature_site(tmp_path, each=2) / name).read_bytes()
    assert "write to another file" in call(train, tmp_path, "--out", tmp_path / name)
    assert (tmp_path / name).read_bytes() == before
