"""A second look's pictures, its encoder, and its cache for recordings."""

import av
import numpy as np
import open_clip
import pytest
import torch

from prodisc.datasets import second_looks
from prodisc.datasets.labels import Video
from prodisc.datasets.loading import stream_examples
from prodisc.encoder.backbone import Weights
from prodisc.encoder.layers import PIXEL_MEAN, PIXEL_STD
from prodisc.errors import InputError
from prodisc.features import CAMERA_FEATURES, MotionFigures
from prodisc.video.reading import read_frames
from prodisc.video.segments import Segmenter

FALL = "falls_lab/fall-07.mp4"


def red_square_moving(width, times):
    """Near the right edge of a grey picture, 360 high."""
    for time in times:
        picture, left = np.full((360, width, 3), 200, np.uint8), width - 120 + int(20 * time)
        picture[160:200, left : left + 40] = (200, 0, 0)
        yield time, av.VideoFrame.from_ndarray(picture, "rgb24")


def red_shares(width, ignore=()):
    *_, segment = Segmenter(ignore).cut_all(red_square_moving(width, np.arange(15) / 10))
    pictures = segment.second_look()
    return ((pictures[..., 0] > 150) & (pictures[..., 1] < 50)).mean(axis=(1, 2))


def test_the_crop_enlarges_what_moves_and_a_panorama_is_seen_as_an_ordinary_picture():
    scene, crop = red_shares(640)
    assert crop > 8 * scene > 0
    assert red_shares(1280)[0] == pytest.approx(scene, rel=0.15)


def test_an_ignored_area_is_in_neither_picture():
    assert not red_shares(640, [((0.7, 0), (1, 0), (1, 1), (0.7, 1))]).any()


def test_a_gap_in_the_frames_is_not_motion_but_a_slow_camera_has_some():
    def figures(times):
        return [each.motion.figures for each in Segmenter().cut_all(red_square_moving(640, times))]

    before, *held, after = figures([*np.arange(10) / 10, 3.4])[1:]
    assert before.area and held == [MotionFigures()] * 4 and after == MotionFigures()
    assert all(each.area for each in figures([0, 1, 2, 3])[2::2])


def test_the_encoder_agrees_with_open_clip(data, second_look_weights):
    *_, segment = Segmenter().cut_all(read_frames(data / FALL))
    pictures = segment.second_look()
    reference = open_clip.create_model("ViT-L-14-quickgelu", str(second_look_weights)).eval()
    pixels = (torch.from_numpy(pictures) / 255 - torch.tensor(PIXEL_MEAN)) / torch.tensor(PIXEL_STD)
    with torch.no_grad():
        expected = reference.encode_image(pixels.permute(0, 3, 1, 2), normalize=True).numpy()
    ours = second_looks.shared_encoder("auto", None).encode(pictures)
    cosines = ours @ expected.T
    assert cosines.diagonal().min() > 0.95 and cosines.argmax(axis=1).tolist() == [0, 1]


def looks_at(path, **keys):
    (example,) = stream_examples([Video(path, abnormal=False)], CAMERA_FEATURES, **keys)
    return example.views[0].second_looks


def test_looks_come_in_any_order_and_a_damaged_one_is_taken_again(data, tmp_path, monkeypatch):
    monkeypatch.setenv("PRODISC_CACHE", str(tmp_path))
    looks = looks_at(data / FALL)
    late, early = looks(8), looks(2)
    assert not np.allclose(late, early, atol=0.01)
    (cached,) = tmp_path.rglob("*.look*-8")
    cached.write_bytes(cached.read_bytes()[:-100] + bytes(100))
    np.testing.assert_array_equal(looks(8), late)


def test_other_weights_are_refused_by_name(data, tmp_path, monkeypatch):
    monkeypatch.setenv("PRODISC_CACHE", str(tmp_path))
    with pytest.raises(InputError, match="not OpenAI's CLIP ViT-L/14 weights"):
        looks_at(data / FALL, second_look_weights=Weights().path)(0)
