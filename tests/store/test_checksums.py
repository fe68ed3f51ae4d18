"""Damage to a file that scores depend on is found, whichever kind of file it is."""

import json
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from prodisc.checksums import is_intact, seal_tensors, tensor_metadata
from prodisc.datasets.encoding import FeatureCache
from prodisc.datasets.examples import Example, read_example, record_path
from prodisc.datasets.labels import Video
from prodisc.detector.model import STARTER_PATH, Model
from prodisc.detector.scoring import Scorer
from prodisc.errors import InputError
from prodisc.features import CAMERA_FEATURES, Features
from prodisc.verdicts import Archive, Note, Stretch

VALUES = np.random.default_rng(0).random((8, CAMERA_FEATURES.width), np.float32)
SEALED = seal_tensors(safetensors.numpy.save({"a": VALUES[0, :9]}, {"b": '"checksum":"sha256:"'}))


def half_zeroed(data):
    return data[: len(data) // 2].ljust(len(data), b"\0")


def one_bit_flipped(data, at=-4):
    changed = bytearray(data)
    changed[at] ^= 1
    return bytes(changed)


def spoil(path, damage):
    path.write_bytes(damage(path.read_bytes()))


def without_checksum(data):
    metadata = {key: text for key, text in tensor_metadata(data).items() if key != "checksum"}
    return safetensors.numpy.save(safetensors.numpy.load(data), metadata or None)


@given(st.integers(0, len(SEALED) - 1))
def test_any_changed_byte_is_found(at):
    assert is_intact(SEALED, required=True)
    assert not is_intact(one_bit_flipped(SEALED, at), required=True)


@pytest.fixture(scope="module")
def model():
    return replace(Model.load(), format_version=2)


@pytest.mark.parametrize("damage", [half_zeroed, one_bit_flipped, without_checksum])
def test_a_damaged_model_is_refused(model, tmp_path, damage):
    model.save(path := tmp_path / "model")
    assert Model.load(path).fingerprint == model.fingerprint
    spoil(path, damage)
    with pytest.raises(InputError, match="model: the model is damaged: its checksum"):
        Model.load(path)


@pytest.mark.parametrize("damage", [half_zeroed, one_bit_flipped, without_checksum])
def test_the_shipped_starter_model_is_refused_when_damaged(tmp_path, damage):
    (path := tmp_path / "starter").write_bytes(damage(STARTER_PATH.read_bytes()))
    with pytest.raises(InputError, match="the model is damaged: its checksum"):
        Model.load(path)


def test_a_half_zeroed_model_is_refused_even_in_the_format_without_a_checksum(model, tmp_path):
    replace(model, format_version=1).save(path := tmp_path / "model")
    spoil(path, half_zeroed)
    with pytest.raises(InputError, match="the model is damaged"):
        Model.load(path)


@pytest.fixture
def cached(tmp_path):
    video = Video(tmp_path / "a.mp4", False)
    cache, entry = FeatureCache(CAMERA_FEATURES, False, (), None), tmp_path / "a.npy"
    cache.write(entry, Example(video, [Features.evenly(VALUES)]))
    np.testing.assert_array_equal(cache.read(entry, video).values[:, 0], VALUES)
    return cache, entry, video


@pytest.mark.parametrize("damage", [half_zeroed, one_bit_flipped])
def test_damaged_features_miss_the_cache_and_extracted_ones_are_named(cached, damage):
    cache, entry, video = cached
    spoil(entry, damage)
    assert cache.read(entry, video) is None
    with pytest.raises(InputError, match=r"a\.npy: damaged"):
        read_example(video, entry, crops=False)


def test_the_checksum_covers_the_times_of_features_too(cached):
    cache, entry, video = cached
    spoil(record_path(entry), lambda data: data.replace(b"[0.5,1.0]", b"[0.5,9.0]"))
    assert cache.read(entry, video) is None


def test_features_without_a_checksum_open_unless_a_part_is_blank(cached):
    cache, entry, video = cached
    record = json.loads(record_path(entry).read_bytes())
    del record["checksum"]
    record_path(entry).write_text(json.dumps(record))
    assert cache.read(entry, video)
    spoil(entry, half_zeroed)
    assert cache.read(entry, video) is None


@pytest.mark.parametrize("damage", [half_zeroed, one_bit_flipped])
def test_a_damaged_training_example_is_named(tmp_path, damage):
    archive, note = Archive(tmp_path), Note(camera="a", verdict="real", start=0, rows="")
    archive.keep_verdict("a", Stretch(note, np.arange(8.0), VALUES))
    [(path, _)] = archive.stretches()
    spoil(path, damage)
    with pytest.raises(InputError, match=f"{path.name}: damaged"):
        list(archive.stretches())


def with_nan(data):
    arrays = safetensors.numpy.load(data)
    arrays["views.usual"] = np.full_like(arrays["views.usual"], np.nan)
    return safetensors.numpy.save(arrays)


@pytest.mark.parametrize(
    "damage", [with_nan, lambda data: seal_tensors(with_nan(data)), half_zeroed, one_bit_flipped]
)
def test_a_damaged_baseline_starts_afresh_and_says_so(model, caplog, damage):
    scorer = Scorer(model)
    fresh = scorer.saved_baseline()
    for number, vector in enumerate(VALUES):
        scorer.step(number / 2, vector)
    saved = scorer.saved_baseline()
    assert Scorer(model, baseline=without_checksum(saved)).saved_baseline() == saved != fresh
    assert not caplog.text
    assert Scorer(model, baseline=damage(saved)).saved_baseline() == fresh
    assert "baseline is damaged" in caplog.text
