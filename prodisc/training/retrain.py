"""A new model from a monitor's verdicts, at the same threshold as the one that it runs.

Verdicts are a poor sample: all of their normal footage scored high, and most kinds of event never
came. Trained on them alone, a head misses everything else. So synthetic examples of every event
take part, and the new head's bias is raised until they score as they did before.
"""

import copy
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from prodisc.detector.head import Head
from prodisc.detector.hysteresis import logit
from prodisc.detector.model import FORMAT_VERSION, Model
from prodisc.errors import InputError
from prodisc.terminal import progress_bar
from prodisc.training.bags import Bag, segment_logits
from prodisc.training.crossval import assign_folds
from prodisc.training.estimate import Comparison, as_record, count_alerting
from prodisc.training.feedback import ReviewedVideo, read_reviews
from prodisc.training.fit import fit
from prodisc.training.recipe import site_recipe
from prodisc.training.synthetic import synthesise
from prodisc.verdicts import Archive

# In logits: how far all scores may come down, if every confirmed event keeps the margin.
MAX_EASING = 1.0
EVENT_MARGIN = 0.25
VERDICTS_FOR_FULL_EASING = 5
# With more, real events that resemble the false alarms begin to be lost.
_STEPS = 100
_EVENTS_TO_OVERRULE = 10
_SYNTHETIC_EVENTS = 64  # half to train on, and half to set the head's bias by


def retrain(
    archive: Archive, folds: int = 5, seed: int = 0, weights: Path | None = None
) -> tuple[Model, Comparison]:
    """The new model, and how it compares on the verdicts that the running one has not seen."""
    running = Model.load(archive.running_model)
    if not running.prompts:
        raise InputError(
            f"{archive.running_model}: the monitor runs a model of the paper preset, "
            "which learns only from labelled videos"
        )
    reviews = read_reviews(archive, running, folds, weights)
    trained_on = set(running.training.get("trained_on", ()))
    _check(archive, reviews, trained_on)

    fold_of = assign_folds([each.prepared.video for each in reviews], folds, seed)
    pairs = list(zip(reviews, fold_of, strict=True))
    heads = {}  # by the fold that each was trained without; None is the one that is saved
    with progress_bar("Training", len(set(fold_of)) + 1) as advance:
        for fold in (*set(fold_of), None):
            heads[fold] = _fine_tuned(running, [each for each, at in pairs if at != fold], seed)
            advance(1)

    fresh = [(each, fold) for each, fold in pairs if each.prepared.digest not in trained_on]
    held_out = [(each, fold, _margin(heads[fold], each)) for each, fold in fresh]

    def easing(without: int | None) -> float:
        return _easing([(each, margin) for each, fold, margin in held_out if fold != without])

    eased = {fold: easing(without=fold) for fold in heads}
    comparison = Comparison(
        new=count_alerting((each.verdict, margin - eased[at]) for each, at, margin in held_out),
        running=count_alerting((each.verdict, _margin(running.head, each)) for each, _ in fresh),
        threshold=running.threshold,
        easing=eased[None],
    )
    record = {
        "preset": "verdicts",
        "seed": seed,
        "start": running.fingerprint,
        "estimate": as_record(comparison),
        "trained_on": sorted(trained_on | {each.prepared.digest for each in reviews}),
    }
    head = _shifted(heads[None], -comparison.easing)
    return replace(running, head=head, training=record, format_version=FORMAT_VERSION), comparison


def _check(archive: Archive, reviews: Sequence[ReviewedVideo], trained_on: set[str]) -> None:
    if all(each.verdict == "calm" or each.prepared.digest in trained_on for each in reviews):
        raise InputError(
            f"{archive.folder}: has no verdict that is new to the running model. "
            'Mark some alerts as "real" or "false alarm" in the console'
        )
    if all(each.prepared.video.abnormal for each in reviews):
        raise InputError(
            f"{archive.folder}: has nothing normal to learn from yet. Mark a false alarm, or let "
            "the monitor run until a camera has been calm for some minutes"
        )


def _fine_tuned(running: Model, reviews: Sequence[ReviewedVideo], seed: int) -> Head:
    """Trained on these, and on average as alert as the running head to synthetic examples."""
    normal = [each.prepared for each in reviews if not each.prepared.video.abnormal]
    if not (normal and running.prompts):
        return running.head
    # A synthetic event on top of a false alarm would call that false alarm abnormal.
    calm = [each.prepared for each in reviews if each.verdict == "calm"]
    synthetic = synthesise(calm or normal, running, _SYNTHETIC_EVENTS, seed)
    reviewed = [each.prepared.bag for each in reviews if each.verdict != "calm"]
    bags = _half_and_half(reviewed, [*(item.bag for item in calm), *synthetic[::2]])
    # A head that sees the prior learns to overrule it. That silences false alarms, and the events
    # that resemble them too unless enough are confirmed.
    confirmed = min(1, (len(reviews) - len(normal)) / _EVENTS_TO_OVERRULE)
    recipe = site_recipe(running.head.shape, len(reviews))
    recipe = replace(recipe, steps=_STEPS, prior_dropout=1 - confirmed)
    # Training parts the classes at a logit of 0, and with the prior they part at the threshold.
    threshold = np.median([logit(each.threshold) for each in reviews])
    head = fit(bags, recipe, seed, _shifted(running.head, -confirmed * threshold))
    unseen = [bag for bag in synthetic[1::2] if bag.abnormal]
    return _shifted(head, np.mean([_peak(running.head, bag) - _peak(head, bag) for bag in unseen]))


def _half_and_half(reviewed: Sequence[Bag], others: Sequence[Bag]) -> list[Bag]:
    """All of them, with the reviewed ones repeated until they make up about half of their class."""
    reviewed_in, others_in = (Counter(bag.abnormal for bag in each) for each in (reviewed, others))
    repeats = {label: math.ceil(others_in[label] / count) for label, count in reviewed_in.items()}
    return [*others, *(bag for bag in reviewed for _ in range(repeats[bag.abnormal]))]


def _easing(held_out: Sequence[tuple[ReviewedVideo, float]]) -> float:
    """How far scores come down: false alarms must call for it, and real events allow it."""
    spare = [margin - EVENT_MARGIN for each, margin in held_out if each.verdict == "real"]
    evidence = min(len(spare), sum(each.verdict == "false" for each, _ in held_out))
    allowed = MAX_EASING * min(1, evidence / VERDICTS_FOR_FULL_EASING)
    return max(0.0, min([allowed, *spare]))


def _margin(head: Head, review: ReviewedVideo) -> float:
    """By how many logits it clears its camera's threshold."""
    return _peak(head, review.prepared.bag) - logit(review.threshold)


def _peak(head: Head, bag: Bag) -> float:
    return float(segment_logits(head, bag.views[0]).max())


def _shifted(head: Head, logits: float | np.floating) -> Head:
    head = copy.deepcopy(head)
    with torch.no_grad():
        head.output.bias.add_(float(logits))
    return head
