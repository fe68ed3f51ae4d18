"""Fits the starter model: four weights, four numbers for each event, and the head.

python -m tools.starter FOOTAGE
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
import typer
import yaml
from numpy.typing import NDArray
from torch.nn import functional

from prodisc.commands import common
from prodisc.detector.calibration import count_cues
from prodisc.detector.head import Head, HeadShape, causal_mean
from prodisc.detector.hysteresis import logit
from prodisc.detector.model import NEW_MODEL_PARAMS, STARTER_PATH, Model
from prodisc.detector.motion_cues import MotionCues
from prodisc.detector.prompts import Descriptions, Event, Prompts, embed_phrases
from prodisc.detector.scoring import head_inputs, new_calibration
from prodisc.encoder.backbone import VIT_B16, VIT_L14
from prodisc.features import CAMERA_FEATURES, CLIP_WIDTH
from prodisc.settings import BUILT_IN_EVENTS, CameraSettings
from prodisc.threads import one_thread
from prodisc.training.bags import Bag, segment_logits
from prodisc.training.fit import fit
from prodisc.training.recipe import Recipe
from prodisc.training.synthetic import synthetic_bags
from tools.footage import CLIP, CRIMES, DAILY_ACTIVITY, HEAD_FOLDERS, SCENE, Recording, read_footage

Array = NDArray[np.float64]

PHRASES_PATH = Path(__file__).with_name("starter_phrases.yaml")
THRESHOLD = 0.75  # The biases are fitted to it, so that users' own thresholds keep their meaning.
LASTING = ("fall", "fire")
HEAD_EVENTS = (*CRIMES, "fall")  # those like its real training footage
WINDOW, FADE = 4, 0.25  # An even mean over the window would be late for a fall.

# An event's logit is a weighted sum of these, and a bias. Weights are shared by all events.
TERMS = ("phrases", "drop", "scatter", "stillness", "second look", "head")
_PHRASES, _DROP, _SCATTER, _STILLNESS, _LOOK, _HEAD = range(len(TERMS))
# Both encoders' phrases share a weight: there is too little footage to fit them apart.
_PARAMETER_OF = [_PHRASES, _DROP, _SCATTER, _STILLNESS, _PHRASES, _HEAD]
_SCALES = np.array([1, 1, 10, 1, 1, 1.0])  # a weight of about this size is expected
_START = np.array([1, 1, 5, 0, 0, 0.0])  # only chooses the moments to look at
# A poster of a fight is no fight. The footage has too few still scenes to fit this.
_STILLNESS_LOGITS = 3.5

# The budgets: the shares of new scenes, and of staged daily activities, that may alert.
FALSE_SCENES, FALSE_ACTIVITIES = 0.012, 0.08
GATED_SCENES = 0.08  # the share of scenes in which each event may ask for a second look
_LEAST_GATE = 2.0
_EVENT_TAIL, _POOLED_TAIL = 5, 10  # scenes
# An hour of footage holds no sunset and no steam, so a quiet event is raised this far at most.
_MAX_BOOST = 0.75
_LOOKS_PER_VIDEO, _LOOK_SPACING, _LEAST_TO_LOOK = 6, 3, -1.5
_NORMAL_WEIGHT, _SOFTNESS, _RIDGE = 3.0, 0.3, 0.01
_SYNTHETIC_PER_CLASS = 208


def unfitted_model() -> Model:
    phrases = yaml.safe_load(PHRASES_PATH.read_bytes())
    events = [
        # A crop of someone resting looks like a fall, but the scene shows the bed.
        Event(name=name, phrases=texts, lasting=name in LASTING, needs_both=name == "fall")
        for name, texts in phrases["events"].items()
    ]
    descriptions = Descriptions(
        kinds=tuple(events),
        normal=(*phrases["crowds"], *phrases["normal"]),
        crowd=(*phrases["crowds"], *phrases["events"]["panic"]),
    )
    templates = NEW_MODEL_PARAMS.prompts.templates
    first, second = (
        # A model file holds them in half precision.
        embed_phrases(descriptions.phrases, templates, None, each).astype("f2").astype("f4")
        for each in (VIT_B16, VIT_L14)
    )
    shape = HeadShape(width=CLIP_WIDTH, cues=count_cues(len(events)), window=WINDOW, fade=FADE)
    model = Model(Head(shape), CAMERA_FEATURES, THRESHOLD, Prompts(descriptions, first, second))
    return _with_numbers(model, _START, bias=np.full(len(events), -2.0))


def _with_numbers(model: Model, weights: Array, **by_event: Array) -> Model:
    assert model.prompts
    descriptions, params = model.prompts.descriptions, model.params
    names = np.array([event.name for event in descriptions.events])
    by_event |= {
        "drop": weights[_DROP] * (names == "fall"),
        "scatter": weights[_SCATTER] * (names == "panic"),
        "head_share": weights[_HEAD] * np.isin(names, HEAD_EVENTS),
        "extent": weights[_STILLNESS] * ~np.isin(names, LASTING),
    }
    events = tuple(
        event.model_copy(update={key: float(values[index]) for key, values in by_event.items()})
        for index, event in enumerate(descriptions.events)
    )
    looking = {"weight": float(weights[_LOOK])}
    groups: dict[str, Any] = {
        "calibration": params.calibration.model_copy(
            update={"phrase_weight": float(weights[_PHRASES])}
        ),
        "second_look": params.second_look and params.second_look.model_copy(update=looking),
    }
    prompts = replace(
        model.prompts, descriptions=descriptions.model_copy(update={"events": events})
    )
    return replace(model, prompts=prompts, params=params.model_copy(update=groups))


@dataclass(frozen=True, eq=False)
class Moments:
    """A video's most alarming segments: the only ones that could decide whether it alerts."""

    recording: Recording
    indices: NDArray[np.intp]
    terms: Array  # (moments, events, terms)
    every_segment: Array  # (segments, events, terms), with no second look


def find_moments(recording: Recording, model: Model) -> Moments:
    """They are chosen by weights that nothing fitted, so that every fold can share them."""
    calibration, features = new_calibration(model, CameraSettings()), recording.example.views[0]
    assert calibration and features.second_looks
    names = np.array([event.name for event in calibration.vocabulary.events])
    steps = np.stack([calibration.step(vector).terms for vector in features.values])
    phrases, *cues = np.moveaxis(_over_window(steps), -1, 0)
    motion, nothing = MotionCues(*cues), np.zeros_like(phrases)
    columns = [phrases, motion.drop * (names == "fall"), motion.scatter * (names == "panic")]
    terms = np.stack(
        [*columns, motion.extent * ~np.isin(names, LASTING), nothing, nothing], axis=-1
    )
    first = terms @ _START
    indices = _peaks(first.max(axis=1), recording.calm)
    if recording.video.abnormal:
        rightly = first[:, np.isin(names, recording.events)].max(axis=1)
        indices += _peaks(rightly, recording.during)
    moments = terms[(chosen := np.array(sorted(indices), np.intp))]
    for moment, index in zip(moments, chosen, strict=True):
        look = features.second_looks(int(index))
        assert look is not None, "fitting needs the second look's weights"
        moment[:, _LOOK] = calibration.vocabulary.match_second_look(look).logits
    return Moments(recording, chosen, moments, terms)


def _over_window(values: NDArray[Any]) -> Array:
    series = torch.tensor(values.reshape(len(values), -1).T, dtype=torch.float64)
    return causal_mean(series, WINDOW, FADE).numpy().T.reshape(values.shape)


def _peaks(scores: Array, among: NDArray[np.bool_]) -> list[int]:
    """The highest, however low, and the next highest that are high enough for a look."""
    peaks: list[int] = []
    for index in np.flatnonzero(among)[np.argsort(-scores[among])]:
        if len(peaks) == _LOOKS_PER_VIDEO or (peaks and scores[index] < _LEAST_TO_LOOK):
            break
        if all(abs(index - peak) >= _LOOK_SPACING for peak in peaks):
            peaks.append(int(index))
    return peaks


def fit_starter(
    model: Model,
    moments: Sequence[Moments],
    head_footage: Sequence[Recording],
    without: Collection[str] = (),
) -> Model:
    """`without` names the terms that an ablation leaves out."""
    moments = [each for each in moments if not each.recording.is_ucf_test]
    used = ~np.isin(TERMS, list(without))
    is_head, is_given = np.eye(len(TERMS), dtype=bool)[[_HEAD, _STILLNESS]]
    given = _STILLNESS_LOGITS * (is_given & used)
    weights, biases = _fit_weights(model, moments, given, used & ~is_head & ~is_given)
    model = _with_numbers(model, weights, bias=biases)
    if used[_HEAD]:
        model = _with_trained_head(model, head_footage)
        moments = [_with_head_term(each, model) for each in moments]
        unseen = [each for each in moments if each.recording.folder not in HEAD_FOLDERS]
        weights, _ = _fit_weights(model, unseen, weights, is_head)
    return _calibrated(model, moments, weights, biases)


def _fit_weights(
    model: Model, moments: Sequence[Moments], known: Array, free: NDArray[np.bool_]
) -> tuple[Array, Array]:
    """Logistic regression on each video's highest logit, with no weight below zero."""
    assert model.prompts
    names = [event.name for event in model.prompts.descriptions.events]
    bags: dict[tuple[str, str], list[tuple[Array, NDArray[np.bool_]]]] = defaultdict(list)
    for each in moments:
        recording, video = each.recording, each.recording.video
        calm = recording.calm[each.indices, None] & np.ones(len(names), bool)
        rightly = recording.during[each.indices, None] & np.isin(names, recording.events)
        owner = video.group if recording.kind == SCENE else str(video.path)
        for kind, chosen in (("calm" if video.abnormal else recording.kind, calm), ("", rightly)):
            if chosen.any():
                bags[kind or recording.kind, owner].append((each.terms, chosen))
    counts = Counter(kind for kind, _ in bags)
    signs = torch.tensor(
        [-1.0 if kind in (SCENE, DAILY_ACTIVITY, "calm") else 1 for kind, _ in bags]
    )
    shares = torch.tensor([(_NORMAL_WEIGHT if k == SCENE else 0.7) / counts[k] for k, _ in bags])
    pad = torch.nn.utils.rnn.pad_sequence
    terms, chosen_ = (
        pad(
            [torch.tensor(np.concatenate([part[i] for part in bag])) for bag in bags.values()], True
        )
        for i in range(2)
    )
    roots = torch.ones(len(TERMS), dtype=torch.float64, requires_grad=True)
    biases = torch.full((len(names),), -2.0, dtype=torch.float64, requires_grad=True)

    def weights() -> torch.Tensor:
        return torch.where(
            torch.tensor(free),
            roots[_PARAMETER_OF] ** 2 * torch.tensor(_SCALES),
            torch.tensor(known),
        )

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        logits = (terms @ weights() + biases).masked_fill(~chosen_, -torch.inf)
        highest = _SOFTNESS * (logits / _SOFTNESS).logsumexp(dim=(1, 2))
        ridge = (roots**4).sum() + ((biases - biases.mean()) ** 2).sum()
        total = (shares * functional.softplus(-signs * highest)).sum() + _RIDGE * ridge
        total.backward()  # type: ignore[no-untyped-call]
        return total

    optimiser = torch.optim.LBFGS([roots, biases], max_iter=200, line_search_fn="strong_wolfe")
    optimiser.step(loss)  # type: ignore[no-untyped-call]
    return weights().detach().numpy(), biases.detach().numpy()


def _calibrated(model: Model, moments: Sequence[Moments], weights: Array, biases: Array) -> Model:
    """Biases at which every event raises false alerts about equally seldom."""
    assert model.prompts
    first = _peaks_by_owner(moments, SCENE, weights, looked=False) + biases
    both = _peaks_by_owner(moments, SCENE, weights, looked=True) + biases
    final = biases - _alert_points(both)
    # People lie down on purpose, which few ordinary scenes show.
    fall = [event.name for event in model.prompts.descriptions.events].index("fall")
    activities = _peaks_by_owner(moments, DAILY_ACTIVITY, weights, looked=True)[:, fall]
    final[fall] = min(final[fall], -np.quantile(activities, 1 - FALSE_ACTIVITIES))
    if not weights[_LOOK]:
        params = model.params.model_copy(update={"second_look": None})
        return _with_numbers(
            replace(model, params=params), weights, offset=final - biases + logit(THRESHOLD)
        )
    points = _alert_points(first)
    gates = np.maximum(points - np.quantile(first, 1 - GATED_SCENES, axis=0), _LEAST_GATE)
    alone = biases - points
    return _with_numbers(
        model, weights, offset=logit(THRESHOLD) - points, gate=gates, second_look_bias=final - alone
    )


def _peaks_by_owner(moments: Sequence[Moments], kind: str, weights: Array, looked: bool) -> Array:
    """(scenes or videos, events): the highest logit of each, before its bias."""
    peaks = defaultdict(list)
    for each in moments:
        if each.recording.kind == kind:
            video = each.recording.video
            terms = each.terms if looked and weights[_LOOK] else each.every_segment
            peaks[video.group if kind == SCENE else video.path].append(
                (terms @ weights).max(axis=0)
            )
    return np.array([np.max(each, axis=0) for each in peaks.values()])


def _alert_points(peaks: Array) -> Array:
    """Each event's tail is moved to the same place. Then they are pooled, being few."""
    tails = np.sort(peaks, axis=0)[-_EVENT_TAIL:].mean(axis=0)
    tails = np.maximum(tails, np.median(tails) - _MAX_BOOST)
    return np.asarray(tails + _pooled_alert_point((peaks - tails).max(axis=1)))


def _pooled_alert_point(peaks: Array) -> float:
    """Where an exponential tail, fitted to the highest peaks, meets the budget."""
    base, *highest = np.sort(peaks)[-_POOLED_TAIL - 1 :]
    reach = math.log(_POOLED_TAIL / (len(peaks) * FALSE_SCENES))
    return float(base + (np.mean(highest) - base) * reach)


def _with_trained_head(model: Model, footage: Sequence[Recording]) -> Model:
    """MIL and PIDE on the footage that may train it, and on synthetic examples of the rest."""
    views = [(each.example.views[0], each.video.abnormal) for each in footage]
    bags = [Bag([head_inputs(model, view)], abnormal) for view, abnormal in views]
    calm = [view.values for view, abnormal in views if not abnormal]
    bags += synthetic_bags(calm, model, np.random.default_rng(0), _SYNTHETIC_PER_CLASS)
    recipe = Recipe(
        model.head.shape,
        steps=100,
        videos_per_class=32,
        learning_rate=0.0003,
        weight_decay=0,
        label_aware=True,
        dropout=0.3,
        prior_dropout=0.15,
        averaged_share=0.5,
    )
    record = {
        "preset": "starter",
        "seed": 0,
        "recipe": recipe.record(),
        "trained_on": sorted(each.example.digest for each in footage),
    }
    return replace(model, head=fit(bags, recipe), training=record)


def _with_head_term(moments: Moments, model: Model) -> Moments:
    inputs = head_inputs(model, moments.recording.example.views[0])
    correction = segment_logits(model.head, inputs) - _over_window(inputs[:, CLIP_WIDTH])
    terms, every_segment = moments.terms.copy(), moments.every_segment.copy()
    every_segment[..., _HEAD] = np.outer(correction, np.isin(BUILT_IN_EVENTS, HEAD_EVENTS))
    terms[..., _HEAD] = every_segment[moments.indices, :, _HEAD]
    return replace(moments, terms=terms, every_segment=every_segment)


def release(
    footage: Annotated[Path, typer.Argument(help="The folder that holds the footage folders.")],
    out: Annotated[Path, typer.Option(help="The model file to write.")] = STARTER_PATH,
) -> None:
    """Fit the starter model to all the development footage. benchmarks.day_one measures it."""
    recordings, model = list(read_footage(footage)), unfitted_model()
    with one_thread():
        moments = [find_moments(each, model) for each in recordings if each.kind != CLIP]
        head_footage = [each for each in recordings if each.folder in HEAD_FOLDERS]
        fit_starter(model, moments, head_footage).save(out)
    typer.echo(f"Wrote {out}")


if __name__ == "__main__":
    common.run(release)
