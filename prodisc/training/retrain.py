"""A new model from a monitor's verdicts, at the same level as the one that it runs.

Verdicts are a poor sample: all of their normal footage scored high, and most kinds of event never
came. Trained on them alone, a head turns deaf to everything else. So imagined events of every kind
take part, and the new head is lifted until they score as they did before.
"""

import copy
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch

from prodisc.detector.head import Head
from prodisc.detector.hysteresis import logit
from prodisc.detector.model import Model
from prodisc.errors import InputError
from prodisc.training.bags import Bag, segment_logits
from prodisc.training.comparison import Comparison, count_alerting
from prodisc.training.corpus import imagine
from prodisc.training.crossval import assign_folds
from prodisc.training.fit import fit
from prodisc.training.progress import progress_bar
from prodisc.training.recipe import site_recipe
from prodisc.training.reviews import Review, read_reviews
from prodisc.verdicts import Archive

# In logits: how far all scores may come down, if every confirmed event keeps the margin.
MAX_EASING = 1.0
EVENT_MARGIN = 0.25
VERDICTS_FOR_FULL_EASING = 5
# With more, real events that resemble the false alarms begin to be lost.
_STEPS = 100
_EVENTS_TO_OVERRULE = 10
_IMAGINED_EVENTS = 64  # half to train on, and half to lift the head by


def retrain(
    archive: Archive, folds: int = 5, seed: int = 0, weights: Path | None = None
) -> tuple[Model, Comparison]:
    """The new model, and how it compares on the verdicts that the running one has not learnt."""
    running = Model.load(archive.running_model)
    if not running.prompts:
        raise InputError(
            f"{archive.running_model}: the monitor runs a model of the paper preset, "
            "which learns only from labelled videos"
        )
    reviews = read_reviews(archive, running, running.prompts, folds, weights)
    learnt = set(running.training.get("trained_on", ()))
    _check(archive, reviews, learnt)

    fold_of = assign_folds([each.lesson.video for each in reviews], folds, seed)
    pairs = list(zip(reviews, fold_of, strict=True))
    heads = {}  # by the fold that each was trained without; None is the one that is saved
    with progress_bar("Training", len(set(fold_of)) + 1) as advance:
        for fold in (*set(fold_of), None):
            heads[fold] = _taught(running, [each for each, at in pairs if at != fold], seed)
            advance(1)

    fresh = [(each, fold) for each, fold in pairs if each.lesson.digest not in learnt]
    held_out = [(each, fold, _margin(heads[fold], each)) for each, fold in fresh]

    def easing(without: int | None) -> float:
        return _easing([(each, margin) for each, fold, margin in held_out if fold != without])

    eased = {fold: easing(without=fold) for fold in heads}
    comparison = Comparison(
        new=count_alerting((each.verdict, margin - eased[at]) for each, at, margin in held_out),
        running=count_alerting((each.verdict, _margin(running.head, each)) for each, _ in fresh),
        level=running.level,
        easing=eased[None],
    )
    record = {
        "preset": "verdicts",
        "seed": seed,
        "start": running.fingerprint,
        "estimate": asdict(comparison),
        "trained_on": sorted(learnt | {each.lesson.digest for each in reviews}),
    }
    head = _lifted(heads[None], -comparison.easing)
    return Model(head, running.rows, running.level, running.prompts, record), comparison


def _check(archive: Archive, reviews: Sequence[Review], learnt: set[str]) -> None:
    if all(each.verdict == "calm" or each.lesson.digest in learnt for each in reviews):
        raise InputError(
            f"{archive.folder}: has no verdict that is new to the running model. "
            'Mark some alerts as "real" or "false alarm" in the console'
        )
    if all(each.lesson.video.abnormal for each in reviews):
        raise InputError(
            f"{archive.folder}: has nothing normal to learn from yet. Mark a false alarm, or let "
            "the monitor run until a camera has been calm for some minutes"
        )


def _taught(running: Model, reviews: Sequence[Review], seed: int) -> Head:
    """Trained on these, and on average as alert as the running head to imagined events."""
    normal = [each.lesson for each in reviews if not each.lesson.video.abnormal]
    if not (normal and running.prompts):
        return running.head
    # An event imagined on top of a false alarm would call that false alarm abnormal.
    calm = [each.lesson for each in reviews if each.verdict == "calm"]
    imagined = imagine(calm or normal, running.prompts, _IMAGINED_EVENTS, seed)
    judged = [each.lesson.bag for each in reviews if each.verdict != "calm"]
    bags = _half_and_half(judged, [*(lesson.bag for lesson in calm), *imagined[::2]])
    # A head that sees the prior learns to overrule it. That silences false alarms, and the events
    # that resemble them too unless enough are confirmed.
    confirmed = min(1, (len(reviews) - len(normal)) / _EVENTS_TO_OVERRULE)
    recipe = site_recipe(running.head.shape, len(reviews))
    recipe = replace(recipe, steps=_STEPS, prior_dropout=1 - confirmed)
    # Training parts the classes at a logit of 0, and with the prior they part at the level.
    level = np.median([logit(each.level) for each in reviews])
    head = fit(bags, recipe, seed, _lifted(running.head, -confirmed * level))
    unseen = [bag for bag in imagined[1::2] if bag.abnormal]
    return _lifted(head, np.mean([_peak(running.head, bag) - _peak(head, bag) for bag in unseen]))


def _half_and_half(judged: Sequence[Bag], others: Sequence[Bag]) -> list[Bag]:
    """All of them, with the judged ones repeated until they make up about half of their class."""
    judged_in, others_in = (Counter(bag.abnormal for bag in bags) for bags in (judged, others))
    repeats = {label: math.ceil(others_in[label] / count) for label, count in judged_in.items()}
    return [*others, *(bag for bag in judged for _ in range(repeats[bag.abnormal]))]


def _easing(held_out: Sequence[tuple[Review, float]]) -> float:
    """How far scores come down: false alarms must call for it, and real events allow it."""
    spare = [margin - EVENT_MARGIN for each, margin in held_out if each.verdict == "real"]
    evidence = min(len(spare), sum(each.verdict == "false" for each, _ in held_out))
    allowed = MAX_EASING * min(1, evidence / VERDICTS_FOR_FULL_EASING)
    return max(0.0, min([allowed, *spare]))


def _margin(head: Head, review: Review) -> float:
    """By how many logits it clears its camera's level."""
    return _peak(head, review.lesson.bag) - logit(review.level)


def _peak(head: Head, bag: Bag) -> float:
    return float(segment_logits(head, bag.views[0]).max())


def _lifted(head: Head, logits: float | np.floating) -> Head:
    head = copy.deepcopy(head)
    with torch.no_grad():
        head.output.bias.add_(float(logits))
    return head
