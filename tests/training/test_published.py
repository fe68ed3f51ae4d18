"""UCF-Crime and ShanghaiTech, as small trees with the published names."""

import csv
import pickle
from dataclasses import replace

import cv2
import numpy as np
import pytest

from prodisc.commands import extract, train
from prodisc.datasets.loading import infer_spec, read_data
from prodisc.detector.model import Model
from prodisc.errors import InputError
from prodisc.features import CLIP_FEATURES
from prodisc.training import trainer
from prodisc.video.reading import read_frames
from tests.training.making import call, examples_of, make_video, save

TRAIN = ["Abuse/Abuse001_x264", "Training_Normal_Videos_Anomaly/Normal_Videos001_x264"]
TEST = ["Arson/Arson011_x264", "Testing_Normal_Videos_Anomaly/Normal_Videos_003_x264"]


@pytest.fixture
def ucf(tmp_path):
    lists = tmp_path / "Anomaly_Detection_splits"
    lists.mkdir()
    for name, videos in (("Train", TRAIN), ("Test", TEST)):
        (lists / f"Anomaly_{name}.txt").write_text("".join(f"{v}.mp4\r\n" for v in videos))
    (tmp_path / "Temporal_Anomaly_Annotation_for_Testing_Videos.txt").write_text(
        "Arson011_x264.mp4  Arson  16  30  61  90  \n"
        "Normal_Videos_003_x264.mp4  Normal  -1  -1  -1  -1  \n"
    )
    return tmp_path


def make_frames(folder, count):
    folder.mkdir(parents=True)
    for index in range(count):
        cv2.imwrite(str(folder / f"{index}.png"), np.full((16, 16, 3), index, np.uint8))


def test_ucf_videos_follow_the_official_lists(ucf):
    for name in TRAIN + TEST:
        make_video(ucf / "Videos" / f"{name}.mp4", seconds=0.1, rate=30)
    assert [(v.path.stem[:5], v.abnormal, v.events) for v in read_data(ucf, "train")] == [
        ("Abuse", True, None),
        ("Norma", False, ()),
    ]
    assert [v.events for v in read_data(ucf, "test")] == [((0.5, 1.0), (2.0, 3.0)), ()]


@pytest.mark.parametrize("form", ["rows first", "crops first", "a file a crop"])
def test_ten_crop_features_give_ten_views_of_16_frame_snippets(ucf, form):
    values = np.random.default_rng(0).random((6, 10, 4), np.float32)
    for name in TEST:
        if form == "a file a crop":
            for crop in range(10):
                save(ucf / f"{name}__{crop}.npy", values[:, crop])
        else:
            save(ucf / f"{name}_i3d.npy", values if form == "rows first" else values.swapaxes(0, 1))
    example, _ = examples_of(read_data(ucf, "test"))
    spec = infer_spec([example.video])
    assert (spec.kind, spec.width, len(example.scored_views)) == ("foreign", 4, 10)
    np.testing.assert_array_equal(example.values, values)
    np.testing.assert_allclose(example.spans[:, 1] * 30, [16, 32, 48, 64, 80, 96])


def test_pooled_features_are_not_taken_for_snippets(ucf):
    for name in TEST:
        save(ucf / f"{name}.npy", np.ones((1, 4)))
    with pytest.raises(InputError, match="seconds column"):
        examples_of(read_data(ucf, "test"))


def test_features_are_not_extracted_to_where_they_would_hide_the_videos(ucf):
    for name in TRAIN + TEST:
        make_video(ucf / f"{name}.mp4", seconds=0.1)
    assert "is inside" in call(extract, ucf, "--out", ucf / "features")


def test_a_listed_video_that_is_missing_is_named(ucf):
    save(ucf / f"{TEST[1]}.npy", np.ones((6, 4)))
    with pytest.raises(InputError, match=r"lacks 1 of the 2 .* Arson011_x264"):
        read_data(ucf, "test")


def test_the_official_annotations_give_the_events_of_the_benchmark(data, tmp_path):
    for path in (data / "ucf_i3d").glob("*.txt"):
        (tmp_path / path.name).symlink_to(path)
    rows = list(csv.DictReader((data / "ucf_i3d/test.csv").read_text().splitlines()))
    for row in rows:
        save(tmp_path / row["path"], np.ones((2, 2)))
    (tmp_path / "expected.csv").symlink_to(data / "ucf_i3d/test.csv")
    expected = {video.path: video for video in read_data(tmp_path / "expected.csv")}
    videos = read_data(tmp_path, "test")
    assert (len(videos), sum(video.abnormal for video in videos)) == (290, 140)
    for video in videos:
        known = expected[video.path]
        within = np.minimum(video.events, known.seconds)
        np.testing.assert_allclose(within, known.events, atol=1e-3)


@pytest.fixture
def shanghai(tmp_path):
    make_video(tmp_path / "training/videos/01_001.avi", codec="mpeg4")
    for name in ("01_0014", "02_0128"):
        make_frames(tmp_path / "testing/frames" / name, 24)
        save(tmp_path / f"testing/test_frame_mask/{name}.npy", np.repeat([0, 1, 0, 1], 6))
        save(tmp_path / f"testing/test_pixel_mask/{name}.npy", np.zeros((24, 16, 16)))
    return tmp_path


def test_shanghaitech_frames_and_masks_share_one_clock(shanghai):
    video, _ = read_data(shanghai, "test")
    assert (video.abnormal, video.events) == (True, ((0.25, 0.5), (0.75, 1.0)))
    times, frames = zip(*read_frames(video.path, video.seconds), strict=True)
    np.testing.assert_allclose(times, np.arange(24) / 24)
    assert [frame.to_ndarray(format="rgb24").max() for frame in frames] == list(range(24))


def test_shanghaitech_trains_only_on_its_weakly_supervised_split(shanghai):
    with pytest.raises(InputError, match="weakly supervised"):
        read_data(shanghai, "train")
    (shanghai / "sh-train.list").write_text("/x/01_0014_i3d.npy\n/x/01_001_i3d.npy\n")
    (shanghai / "SH_Test_NEW.txt").write_text("02_0128,1,24\n")
    train = [(v.path.name, v.abnormal, v.group) for v in read_data(shanghai, "train")]
    assert train == [("01_0014", True, "scene 01"), ("01_001.avi", False, "scene 01")]
    assert [video.path.name for video in read_data(shanghai, "test")] == ["02_0128"]


def as_the_paper_has_it(root, names):
    """The layout of modadundun/ProDisc-VAD: a line and a file for each crop, and pickled labels."""
    crops = [f"{name}_{crop}" for name in names for crop in range(10)]
    for crop, values in zip(crops, np.random.default_rng(0).random((40, 6, 512)), strict=True):
        save(root / f"features/{crop}.npy", values.astype(np.float16))
    for split in ("train", "test"):
        (root / f"{split}_split_10crop.txt").write_text("".join(f"{crop}\n" for crop in crops))
    (root / "GT").mkdir()
    (root / "GT/video_label_10crop.pickle").write_bytes(pickle.dumps(dict.fromkeys(crops, "[1.0]")))


PAPERS_UCF = ["Abuse001_x264", "Arson002_x264", "Normal_Videos001_x264", "Normal_Videos_003_x264"]
PAPERS_SHANGHAI = ["01_0014", "02_0128", "01_001", "02_002"]


@pytest.mark.parametrize("names", [PAPERS_UCF, PAPERS_SHANGHAI])
def test_the_papers_own_features_and_lists_train_a_model(tmp_path, monkeypatch, names):
    as_the_paper_has_it(data := tmp_path / "data", names)
    examples = examples_of(read_data(data))
    assert [each.video.abnormal for each in examples] == [True, True, False, False]
    last_crop = np.load(data / f"features/{names[0]}_9.npy")
    np.testing.assert_array_equal(examples[0].values[:, 9], last_crop)
    whole = trainer.paper_recipe
    monkeypatch.setattr(trainer, "paper_recipe", lambda *given: replace(whole(*given), steps=2))
    for name in ("load", "loads"):
        monkeypatch.setattr(pickle, name, lambda *_, **__: pytest.fail("something was unpickled"))
    assert call(train, data, "--out", tmp_path / "model", "--preset", "paper", "--folds", 2) == 0
    assert Model.load(tmp_path / "model").spec == CLIP_FEATURES


def test_the_papers_two_data_sets_are_not_mixed(tmp_path):
    as_the_paper_has_it(tmp_path / "ucf-crime", PAPERS_UCF)
    as_the_paper_has_it(tmp_path / "shanghaitech", PAPERS_SHANGHAI)
    with pytest.raises(InputError, match="give one's folder"):
        read_data(tmp_path)
    with pytest.raises(InputError, match="lacks Temporal_Anomaly_Annotation"):
        read_data(tmp_path / "ucf-crime", "test")
