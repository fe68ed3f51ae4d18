import json

import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch

from prodisc.detector.model import STARTER_PATH, Model
from prodisc.errors import InputError
from tools.starter import starter_prompts


def rewritten(path, change):
    """The starter model's file, with its metadata and tensors changed."""
    with safetensors.safe_open(STARTER_PATH, "pt") as file:
        metadata = json.loads(file.metadata()["prodisc"])
    tensors = safetensors.torch.load(STARTER_PATH.read_bytes())
    change(metadata, tensors)
    safetensors.torch.save_file(tensors, path, {"prodisc": json.dumps(metadata)})
    return path


def test_a_model_is_saved_as_it_was_loaded(tmp_path):
    Model.load().save(tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == STARTER_PATH.read_bytes()


def test_the_starter_model_is_small_trained_and_built_from_its_phrases():
    model, prompts = Model.load(), starter_prompts()
    assert STARTER_PATH.stat().st_size <= 1_800_000
    assert sum(weights.numel() for weights in model.head.parameters()) <= 450_000
    assert model.head.output.weight.any()
    assert model.prompts.descriptions == prompts.descriptions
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
