"""A new model from a monitor's verdicts, at the same threshold as the one that it runs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from prodisc.detector.model import Model
from prodisc.errors import InputError
from prodisc.training.crossval import assign_folds
from prodisc.training.estimate import ByEvent, Comparison, as_record, count_alerting, count_by_event
from prodisc.training.feedback import ReviewedVideo, read_reviews
from prodisc.training.site import adapt, event_names, site_events
from prodisc.verdicts import Archive


def retrain(
    archive: Archive,
    folds: int = 5,
    seed: int = 0,
    weights: Path | None = None,
    scratch: Path | None = None,
) -> tuple[Model, Comparison]:
    """The new model, and how it compares on the verdicts that the running one has not seen."""
    running = Model.load(archive.running_model)
    if not running.prompts:
        raise InputError(
            f"{archive.running_model}: the monitor runs a model of the paper preset, "
            "which learns only from labelled videos"
        )
    reviews = read_reviews(archive, running, folds, weights, scratch)
    trained_on = set(running.training.get("trained_on", ()))
    _check(archive, reviews, trained_on)

    videos = [each.video for each in reviews]
    fold_of = assign_folds([each.example.video for each in videos], folds, seed)
    models, events = adapt(running, videos, fold_of, seed), site_events(running, videos)
    fresh = {
        each: fold
        for each, fold in zip(reviews, fold_of, strict=True)
        if each.digest not in trained_on
    }
    before = [each.alerting(running) for each in fresh]
    after = [each.alerting(models[fold]) for each, fold in fresh.items()]
    verdicts = [each.verdict for each in fresh]
    shown = [each.video.event if each.video.abnormal else "" for each in fresh]
    comparison = Comparison(
        new=count_alerting(zip(verdicts, after, strict=True)),
        running=count_alerting(zip(verdicts, before, strict=True)),
        threshold=running.threshold,
        events=events,
        new_by_event=_by_event(running, shown, after),
        running_by_event=_by_event(running, shown, before),
    )
    record = {
        "preset": "verdicts",
        "seed": seed,
        "start": running.fingerprint,
        "events": events,
        "estimate": as_record(comparison),
        "trained_on": sorted(trained_on | {each.digest for each in reviews}),
    }
    return replace(models[None], training=record), comparison


def _by_event(model: Model, shown: Sequence[str], alerted: Sequence[str]) -> ByEvent:
    false = [alert for event, alert in zip(shown, alerted, strict=True) if not event]
    return count_by_event(event_names(model), shown, alerted, false)


def _check(archive: Archive, reviews: Sequence[ReviewedVideo], trained_on: set[str]) -> None:
    if all(each.verdict == "calm" or each.digest in trained_on for each in reviews):
        raise InputError(
            f"{archive.folder}: has no verdict that is new to the running model. "
            'Mark some alerts as "real" or "false alarm" in the console'
        )
    if all(each.video.abnormal for each in reviews):
        raise InputError(
            f"{archive.folder}: has nothing normal to learn from yet. Mark a false alarm, or let "
            "the monitor run until a camera has been calm for some minutes"
        )
