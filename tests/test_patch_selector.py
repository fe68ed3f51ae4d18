import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prodisc.encoder.passes import PassPool
from prodisc.encoder.patch_selector import PatchSelector
from prodisc.features import CAMERA_FEATURES

PARAMS = CAMERA_FEATURES.encoder


def scene(seed=0):
    """Buildings over a plain floor."""
    draw = np.random.default_rng(seed)
    picture = np.full((224, 224, 3), (150, 170, 200), np.uint8)
    picture[112:] = 110
    for left in range(0, 224, 28):
        colour = draw.integers(40, 200, 3).tolist()
        cv2.rectangle(picture, (left, int(draw.integers(10, 90))), (left + 24, 112), colour, -1)
    return cv2.GaussianBlur(picture, (3, 3), 0)


def with_walker(picture, place):
    picture, x = picture.copy(), 20 + 24 * place
    cv2.circle(picture, (x, 104), 6, (200, 160, 130), -1)
    cv2.rectangle(picture, (x - 7, 110), (x + 7, 155), (30, 30, 90), -1)
    return picture


def shifted(picture, amount):
    return np.clip(np.rint(picture + np.asarray(amount, float)), 0, 255).astype(np.uint8)


@pytest.fixture
def selector():
    selector = PatchSelector(PARAMS)
    assert len(selector.select(scene())) == 196
    return selector


def test_sensor_noise_and_flicker_change_nothing(selector):
    draw = np.random.default_rng(0)
    for flicker in (0, 2, -2) * 5:
        assert not len(selector.select(shifted(scene(), draw.normal(flicker, 4, (224, 224, 3)))))


def test_slow_light_is_followed_in_a_few_steps(selector):
    counts = [len(selector.select(shifted(scene(), -step / 10))) for step in range(300)]
    assert 196 < sum(counts) < 0.05 * 196 * len(counts)


def test_a_small_faint_figure_is_seen(selector):
    picture = scene()
    picture[162:172, 34:38] -= 20
    patches = selector.select(picture)
    assert 10 * 14 + 2 in patches
    assert len(patches) < 10


def test_every_patch_is_refreshed_while_something_keeps_moving(selector):
    refreshed = [selector.select(with_walker(scene(), step % 8)) for step in range(24)]
    assert max(map(len, refreshed)) < 50
    assert len(np.unique(np.concatenate(refreshed))) == 196


def test_a_scene_at_rest_is_encoded_whole_once_and_then_never(selector):
    for step in range(16):
        selector.select(with_walker(scene(), step % 8))
    counts = [len(selector.select(with_walker(scene(), 7))) for _ in range(20)]
    assert counts[PARAMS.settle_segments - 1] == sum(counts) == 196


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(2, 198))), st.integers(1, 8))
def test_passes_hold_each_picture_once_and_keep_a_cameras_order(pictures, cores):
    cameras, tokens = [each[0] for each in pictures], [each[1] for each in pictures]
    order = [i for members, _ in PassPool(cores, 512).share(cameras, tokens) for i in members]
    assert sorted(order, key=cameras.__getitem__) == sorted(
        range(len(pictures)), key=cameras.__getitem__
    )
