"""The library example in the released manual."""

import numpy as np

from prodisc.encoder import Encoder, Job


def test_the_encoder_example_gives_two_unit_embeddings():
    picture = np.random.default_rng(0).integers(0, 256, (224, 224, 3), np.uint8)

    encoder = Encoder(device="auto")
    gate = encoder.new_memory()
    scene, focus = encoder.encode([Job(gate, picture)])[0]

    assert scene.shape == focus.shape == (512,)
    np.testing.assert_allclose(np.linalg.norm([scene, focus], axis=1), 1, atol=0.01)
