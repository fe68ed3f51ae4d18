"""Small videos, features and models for tests, and a way to call a command."""

import sys
from functools import cache
from unittest import mock

import av
import numpy as np
import torch

from prodisc.datasets.loading import infer_spec, stream_examples
from prodisc.detector.head import Head, HeadShape
from prodisc.detector.hysteresis import logit
from prodisc.detector.model import Model
from prodisc.detector.scoring import score_features
from prodisc.features import CAMERA_FEATURES, MOTION, ROI, SCENE, Features, FeatureSpec

WIDTH = 8
FOREIGN = FeatureSpec(kind="foreign", width=WIDTH)


def make_video(path, seconds=1.0, rate=10, shade=60, codec="libx264", options=None):
    """A grey picture that a white square crosses, one pixel a frame."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(f"file:{path}", "w", options=options) as container:
        stream = container.add_stream(codec, rate, width=96, height=64)
        stream.cctx.thread_count = 1  # Or the pictures depend on the number of cores.
        for index in range(round(seconds * rate)):
            picture = np.full((64, 96, 3), shade, np.uint8)
            picture[8:20, index % 84 : index % 84 + 12] = 255
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        container.mux(stream.encode())
    return path


def save(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, array)
    return path


def features(path, *values):
    """Features that `make_model` scores low for a value of 0, and high for 1."""
    return save(path, np.outer(values, np.ones(WIDTH)).astype(np.float32))


def make_model(path, spec=FOREIGN):
    """A real head whose weights are all positive, so its score rises with the sum of a row."""
    head = Head(HeadShape(width=spec.width))
    with torch.no_grad():
        for weights in head.parameters():
            weights.fill_(1 / weights.shape[-1] if weights.ndim == 2 else 0)
        for weights in head.interaction.parameters():
            weights.zero_()
        head.output.bias.fill_(-3)
    Model(head, spec, threshold=0.5).save(path)
    return path


def footage(seed, showing=None, lead_in=8, length=6, strength=0.3):
    """One room's rows, which turn towards a kind of event after the lead-in."""
    prompts, random = _starter().prompts, np.random.default_rng(seed)
    phrases = prompts.descriptions.phrases
    usual = prompts.embeddings[-len(prompts.descriptions.normal) :].mean(axis=0)
    room = 0.3 * usual + np.random.default_rng(0).normal(0, 0.04, 512)
    pictures = room + random.normal(0, 0.003, (lead_in + length, 512))
    if showing:
        event = next(each for each in prompts.descriptions.events if showing in each.name)
        phrase = prompts.embeddings[phrases.index(event.phrases[0])]
        pictures[lead_in:] += strength * (phrase - usual)
    rows = np.zeros((len(pictures), CAMERA_FEATURES.width), np.float32)
    rows[:, SCENE] = rows[:, ROI] = pictures / np.linalg.norm(pictures, axis=1, keepdims=True)
    rows[lead_in:, MOTION] = np.array([0.05, 1, 0.1, 0.5 * (showing == "fall"), 0]) * bool(showing)
    return rows


def logits_by_event(model, rows):
    scores = score_features(model, Features.evenly(rows))
    return {event: [logit(each.events[event]) for each in scores] for event in scores[0].events}


@cache
def _starter():
    return Model.load()


def examples_of(videos, spec=None, **options):
    return list(stream_examples(videos, spec or infer_spec(videos), **options))


def call(command, *arguments):
    """Run a command's entry point. Returns 0, a usage status, or the message that it ended with."""
    with mock.patch.object(sys, "argv", ["command", *map(str, arguments)]):
        try:
            command.main()
        except SystemExit as end:
            return end.code
    raise AssertionError("the command did not exit")
