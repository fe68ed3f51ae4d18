import hashlib
import json
from dataclasses import replace

import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch

from prodisc.checksums import seal_tensors
from prodisc.detector.model import STARTER_PATH, Model
from prodisc.detector.scoring import Scorer
from prodisc.encoder.extractor import FeatureExtractor
from prodisc.errors import InputError
from prodisc.features import CAMERA_FEATURES, CLIP_FEATURES
from prodisc.params import FORMAT_1
from prodisc.settings import CameraSettings
from prodisc.video.reading import read_frames
from prodisc.video.segments import Segmenter
from tools.starter import unfitted_model


def rewritten(path, change, source=STARTER_PATH):
    """A model's file, with its metadata and tensors changed."""
    with safetensors.safe_open(source, "pt") as file:
        metadata = json.loads(file.metadata()["prodisc"])
    tensors = safetensors.torch.load(source.read_bytes())
    change(metadata, tensors)
    path.write_bytes(
        seal_tensors(safetensors.torch.save(tensors, {"prodisc": json.dumps(metadata)}))
    )
    return path


def test_a_model_is_saved_as_it_was_loaded(tmp_path):
    Model.load().save(tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == STARTER_PATH.read_bytes()


def test_the_starter_model_is_small_trained_and_built_from_its_phrases():
    model, prompts = Model.load(), unfitted_model().prompts
    assert STARTER_PATH.stat().st_size - 2 * prompts.second_look.size <= 1_800_000
    assert sum(weights.numel() for weights in model.head.parameters()) <= 450_000
    assert model.head.output.weight.any()
    assert model.prompts.descriptions.phrases == prompts.descriptions.phrases
    np.testing.assert_allclose(model.prompts.second_look, prompts.second_look, atol=1e-3)
    np.testing.assert_allclose(model.prompts.embeddings, prompts.embeddings, atol=1e-3)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda metadata, _: metadata.update(format_version=99), "newer ProDisc Monitor"),
        (lambda metadata, _: metadata.pop("head"), "not a ProDisc model"),
        (lambda metadata, _: metadata["rows"].update(resize="crop"), "cannot make"),
        (lambda metadata, _: metadata["head"].update(hidden=[10**9]), "do not fit"),
        (lambda metadata, _: metadata["descriptions"]["normal"].pop(), "do not fit"),
        (lambda metadata, _: metadata.update(descriptions=None), "do not fit"),
        (lambda _, tensors: tensors["output.bias"].fill_(torch.nan), "not numbers"),
    ],
)
def test_a_model_that_cannot_be_trusted_is_refused(tmp_path, change, cause):
    with pytest.raises(InputError, match=f"odd.*{cause}"):
        Model.load(rewritten(tmp_path / "odd", change))


@pytest.mark.parametrize("length", [0, 5, 100, 1_000_000])
def test_a_truncated_model_is_refused(tmp_path, length):
    (tmp_path / "short").write_bytes(STARTER_PATH.read_bytes()[:length])
    with pytest.raises(InputError, match="short: not a model file, or cut short"):
        Model.load(tmp_path / "short")


def changed(params, group, **numbers):
    return params.model_copy(update={group: getattr(params, group).model_copy(update=numbers)})


@pytest.fixture(scope="module")
def segments(data):
    return list(Segmenter().cut_all(read_frames(data / "falls_lab/fall-07.mp4")))


@pytest.fixture(scope="module")
def fall(features_of, data):
    return features_of(read_frames(data / "falls_lab/fall-07.mp4"))


def test_format_1_keeps_its_numbers_and_fingerprints(starter):
    table = hashlib.sha256(json.dumps(FORMAT_1, sort_keys=True).encode()).hexdigest()[:16]
    assert table == "4ca25ed4d9b64c6b", "editing this table changes models that users have stored"
    assert starter.spec.fingerprint == CAMERA_FEATURES.fingerprint == "663e10411f39c618"
    assert CLIP_FEATURES.fingerprint == "02c5a24caac997b1"


@pytest.mark.parametrize(
    ("group", "numbers"),
    [
        ("prompts", {"logit_scale": 50.0}),
        ("baseline", {"memory_segments": 2}),
        ("motion_cues", {"falling_speed": 2.0}),
        ("calibration", {"typical_logit": -9.0}),
        ("suppressions", {"margin": 2.0}),
        ("hysteresis", {"release_logits": 4.0}),
    ],
)
def test_a_changed_number_survives_a_save_and_changes_the_scores(
    starter, fall, tmp_path, group, numbers
):
    def scores(model):
        scorer = Scorer(model, CameraSettings(threshold=0.3))
        scorer.dismiss(fall)
        return [scorer.step(index / 2, each) for index, each in enumerate(fall)]

    edited = replace(starter, params=changed(starter.params, group, **numbers))
    edited.save(tmp_path / "edited")
    loaded = Model.load(tmp_path / "edited")
    assert (loaded.format_version, loaded.params) == (2, edited.params)
    assert loaded.fingerprint == edited.fingerprint != starter.fingerprint
    assert scores(loaded) == scores(edited) != scores(starter)


@pytest.mark.parametrize("numbers", [{"roi_blocks": 1}, {"change_threshold": 9.0}])
def test_the_encoder_follows_the_models_numbers(starter, segments, fall, tmp_path, numbers):
    replace(starter, spec=changed(starter.spec, "encoder", **numbers)).save(tmp_path / "edited")
    spec = Model.load(tmp_path / "edited").spec
    assert spec.fingerprint != starter.spec.fingerprint
    extractor = FeatureExtractor(spec)
    kv_cache = extractor.encoder.new_memory()
    features = extractor.extract([(kv_cache, each) for each in segments[:4]])
    assert not np.allclose(features, fall[:4], atol=0.005)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda metadata, _: metadata.pop("scoring"), "not a ProDisc model"),
        (lambda metadata, _: metadata["scoring"]["calibration"].pop("pull"), "not a ProDisc"),
        (lambda metadata, _: metadata["scoring"]["baseline"].update(max_views=0), "not a ProDisc"),
        (lambda metadata, _: metadata["rows"].pop("encoder"), "numbers are missing"),
        (lambda metadata, _: metadata["head"].pop("fade"), "numbers are missing"),
        (lambda metadata, _: metadata["rows"]["video"].update(min_area=0.1), "cannot make"),
    ],
)
def test_a_format_2_model_never_falls_back_on_the_codes_numbers(starter, tmp_path, change, cause):
    replace(starter, format_version=2).save(tmp_path / "whole")
    assert Model.load(tmp_path / "whole").params == starter.params
    with pytest.raises(InputError, match=cause):
        Model.load(rewritten(tmp_path / "odd", change, tmp_path / "whole"))
