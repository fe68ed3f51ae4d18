import av
import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prodisc.features import CAMERA_FEATURES
from prodisc.video.segments import Segmenter

MAX_HELD_SEGMENTS = CAMERA_FEATURES.video.max_held_segments
GRAIN = cv2.GaussianBlur(np.random.default_rng(0).normal(size=(360, 640)), (0, 0), 5)
TEXTURE = np.clip(128 + 45 * GRAIN / GRAIN.std(), 0, 255).astype(np.uint8)


def frame(picture):
    return av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "gray")


def falling_box(rate, size, seconds=1.5):
    """A patterned box in the left half that goes down by 0.3 of the picture each second."""
    for time in np.arange(0, seconds, 1 / rate):
        picture = TEXTURE // 4 + 20
        top = round(360 * (0.1 + 0.3 * time))
        picture[top : top + 100, 120:260] = TEXTURE[:100, :140]
        yield time, frame(cv2.resize(picture, size, interpolation=cv2.INTER_AREA))


@given(st.lists(st.floats(0.01, 2), min_size=1, max_size=25))
def test_segments_tile_time_whatever_the_gaps_between_frames(gaps):
    times = np.cumsum([0, *gaps])
    still = frame(TEXTURE[:32, :32])
    segments = list(Segmenter().cut_all((time, still) for time in times))
    assert [(each.start, each.end) for each in segments] == [
        (index / 2, index / 2 + 0.5) for index in range(len(segments))
    ]
    assert segments[-1].start - 1e-3 <= times[-1] < segments[-1].end


def test_an_outage_is_not_filled_in():
    still = frame(TEXTURE)
    segments = Segmenter().cut_all([(0, still), (MAX_HELD_SEGMENTS, still)])
    assert [each.start for each in segments] == [0, MAX_HELD_SEGMENTS]


def test_the_edges_of_a_wide_picture_are_kept():
    picture = np.zeros((90, 320), np.uint8)
    picture[:, :10] = picture[:, -10:] = 255
    (segment,) = Segmenter().cut_all([(0, frame(picture))])
    assert segment.picture.shape == (224, 224, 3)
    assert segment.picture[:, [0, -1]].min() > 240


@pytest.mark.parametrize("rate", [5, 12.5, 30])
@pytest.mark.parametrize("size", [(320, 240), (1280, 720)])
def test_motion_depends_on_neither_rate_nor_size(rate, size):
    motion = list(Segmenter().cut_all(falling_box(rate, size)))[1].motion
    assert motion.figures.drop == pytest.approx(0.3, abs=0.04)
    assert motion.figures.area == pytest.approx(0.065, abs=0.02)
    left, _, right, _ = motion.box
    assert (left, right) == pytest.approx((120 / 640, 260 / 640), abs=0.08)


def test_what_moves_under_a_mask_leaves_no_trace():
    left_half = ((0, 0), (0.5, 0), (0.5, 1), (0, 1))
    segments = list(Segmenter([left_half]).cut_all(falling_box(10, (640, 360))))
    assert not any(any(each.motion.figures) or each.motion.box for each in segments)
    assert all(np.array_equal(each.picture, segments[0].picture) for each in segments)
