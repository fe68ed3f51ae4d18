"""Rows from the real encoder: the cache, extraction and ten crops."""

import os
import shutil

import numpy as np
import pytest

from prodisc.commands import extract
from prodisc.datasets.examples import Example, write_example
from prodisc.datasets.labels import Video
from prodisc.datasets.loading import infer_spec, read_data, stream_examples
from prodisc.encoder import Encoder
from prodisc.encoder.extractor import FeatureExtractor
from prodisc.errors import InputError
from prodisc.features import CAMERA_FEATURES, CLIP_FEATURES, Features
from prodisc.video.reading import read_frames
from prodisc.video.segments import Segmenter
from tests.training.making import call, examples_of, make_video, save


class Encoded(Exception):
    """CLIP was asked for."""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Two videos whose rows are in the cache."""
    root = tmp_path_factory.mktemp("site")
    make_video(root / "in/a b.mp4", seconds=1.7)
    make_video(root / "out/é.mkv", seconds=1.0, shade=150)
    (root / "labels.csv").write_text(
        "path,label,events,group\nin/a b.mp4,abnormal,0.5-1.25,x\nout/é.mkv,normal,,y\n", "utf-8"
    )
    return root, examples_of(read_data(root))


@pytest.fixture
def no_clip(site, monkeypatch):
    def refuse(*_, **__):
        raise Encoded

    monkeypatch.setattr(Encoder, "__init__", refuse)


def test_sharing_a_batch_gives_the_features_of_one_segment_at_a_time(site):
    extractor = FeatureExtractor(CAMERA_FEATURES)
    for example in site[1]:
        kv_cache = extractor.encoder.new_memory()
        segments = Segmenter().cut_all(read_frames(example.video.path))
        alone = np.vstack([extractor.extract([(kv_cache, segment)]) for segment in segments])
        np.testing.assert_allclose(example.views[0].values, alone, atol=0.02)
    np.testing.assert_allclose(site[1][0].spans[:, 1], [0.5, 1.0, 1.5, 1.7])


def test_a_second_run_loads_no_clip_even_for_a_renamed_file(site, no_clip, tmp_path):
    first = site[1][0]
    copy = Video(shutil.copy(first.video.path, tmp_path / "copy.mp4"), False)
    [again] = examples_of([copy])
    assert again.digest == first.digest
    np.testing.assert_array_equal(again.spans, first.spans)


@pytest.mark.parametrize("change", ["file", "spec", "mask", "rotate", "weights", "crops"])
def test_whatever_changes_the_features_misses_the_cache(site, no_clip, tmp_path, change):
    path = shutil.copy(site[1][0].video.path, tmp_path / "a.mp4")
    if change == "file":
        make_video(path, seconds=1.7, shade=90)
    options = {
        "spec": {"spec": CLIP_FEATURES},
        "mask": {"ignore": [((0, 0), (1, 0), (1, 1))]},
        "rotate": {"rotate": 90},
        "weights": {"weights": path},
        "crops": {"crops": True},
    }
    with pytest.raises(Encoded):
        examples_of([Video(path, False)], **options.get(change, {}))


def test_an_interrupted_run_keeps_its_work_and_a_damaged_entry_is_made_again(
    site, tmp_path, monkeypatch
):
    monkeypatch.setenv("PRODISC_CACHE", str(tmp_path))
    videos = read_data(site[0])
    stream = stream_examples(videos, CAMERA_FEATURES)
    next(stream)
    stream.close()
    [entry] = tmp_path.rglob("*.npy")
    entry.write_bytes(entry.read_bytes()[:-9])
    np.testing.assert_allclose(examples_of(videos)[0].values, site[1][0].values, atol=0.02)


def test_every_unreadable_video_is_named_before_any_is_encoded(no_clip, tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "text.mp4").write_text("not a video")
    paths = [make_video(tmp_path / "good.mp4", shade=1), *sorted(tmp_path.glob("[et]*.mp4"))]
    with pytest.raises(InputError, match=r"empty\.mp4: .*empty\n.*text\.mp4: cannot be read"):
        examples_of([Video(path, False) for path in paths])


def test_events_in_frames_instead_of_seconds_are_refused(site, no_clip):
    with pytest.raises(InputError, match=r"ends at 1\.7 s, before its event at 12 s"):
        examples_of([Video(site[1][0].video.path, True, ((12, 30),))])


def test_extracted_features_stand_in_for_the_videos_anywhere(site, no_clip, tmp_path):
    for _ in range(2):
        assert call(extract, site[0], "--out", tmp_path / "here") == 0
    videos = read_data((tmp_path / "here").rename(tmp_path / "there"))
    assert infer_spec(videos) == CAMERA_FEATURES
    for stored, original in zip(examples_of(videos), site[1], strict=True):
        for name in ("abnormal", "events", "group"):
            assert getattr(stored.video, name) == getattr(original.video, name)
        np.testing.assert_array_equal(stored.values, original.values)
        np.testing.assert_array_equal(stored.spans, original.spans)


def test_extraction_never_replaces_a_labels_file_of_someone_elses(site, no_clip, tmp_path):
    (tmp_path / "labels.csv").write_text("earlier")
    assert "would be replaced" in call(extract, site[0], "--out", tmp_path)
    assert (tmp_path / "labels.csv").read_text() == "earlier"


@pytest.mark.parametrize("data", [".", "labels.csv"])
def test_nor_its_own_input_in_a_folder_that_it_wrote_to_before(site, no_clip, tmp_path, data):
    root = shutil.copytree(site[0], tmp_path / "site")
    mine = (root / "labels.csv").rename(root / "mine.csv")
    assert call(extract, mine, "--out", root) == 0
    shutil.copy(mine, root / "labels.csv")
    assert "would be replaced" in call(extract, root / data, "--out", root)
    assert (root / "labels.csv").read_bytes() == mine.read_bytes()


def test_a_name_that_no_labels_file_can_hold_is_refused_before_encoding(no_clip, tmp_path):
    path = make_video(tmp_path / "clips/normal/a.mp4")
    path.rename(path.with_name(os.fsdecode("café.mp4".encode("latin-1"))))
    assert "UTF-8; rename it" in call(extract, tmp_path / "clips", "--out", tmp_path / "out")


def test_ten_extracted_rows_are_not_taken_for_ten_crops(tmp_path):
    video = Video(tmp_path / "five seconds.npy", False)
    values = np.random.default_rng(0).random((10, 11, 512), np.float32)
    write_example(
        video.path, Example.of(video, values, Features.evenly(values).spans, 5), CLIP_FEATURES
    )
    [example] = stream_examples([video], CLIP_FEATURES, crops=True)
    np.testing.assert_array_equal(example.values, values)


def test_the_papers_features_are_the_whole_picture_and_ten_crops(tmp_path):
    make_video(tmp_path / "clips/normal/a.mkv", seconds=0.4, codec="ffv1")
    assert call(extract, tmp_path / "clips", "--out", tmp_path / "out", "--preset", "paper") == 0
    [example] = examples_of(read_data(tmp_path / "out"), crops=True)
    assert infer_spec([example.video]) == CLIP_FEATURES
    assert (example.values.shape, len(example.scored_views)) == ((1, 11, 512), 1)
    top_left, top_right, _, bottom_right = example.values[0, 1:5]
    assert top_left @ top_right < 0.99 < bottom_right @ top_right  # The square is on the left.
    assert len(examples_of([example.video], CLIP_FEATURES)[0].views) == 1


def test_bare_features_are_foreign_but_fit_a_model_of_their_width(tmp_path):
    videos = [Video(save(tmp_path / "a.npy", np.ones((4, 512), np.float16)), False, seconds=10)]
    assert infer_spec(videos).kind == "foreign"
    [example] = examples_of(videos, CLIP_FEATURES)
    assert example.spans[:, 1].tolist() == [2.5, 5, 7.5, 10]
