"""Adapts a working model to a site: a head that corrects the site's events, and no others.

The head is trained on top of the running model's scores, second looks included, so it learns only
what they get wrong. Each of the site's events then gets an offset, and the threshold stays.
"""

import copy
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from prodisc.datasets.examples import Example
from prodisc.detector.calibration import Calibration
from prodisc.detector.head import Head, causal_mean
from prodisc.detector.hysteresis import logit
from prodisc.detector.model import FORMAT_VERSION, Model
from prodisc.detector.scoring import ANOMALY, new_calibration, replay
from prodisc.evaluation.threshold import passed_peak
from prodisc.features import MOTION, Features, Floats
from prodisc.settings import CameraSettings
from prodisc.terminal import progress_bar
from prodisc.threads import one_thread
from prodisc.training.bags import Bag, on_disk, segment_logits
from prodisc.training.fit import fit
from prodisc.training.recipe import site_recipe
from prodisc.training.synthetic import SCENERY_SEGMENTS, synthetic_features

# With fewer real examples, an event stays as alert as it was to synthetic ones.
EXAMPLES_TO_LOWER = 5
# A head is surer of its training videos than new ones bear out, so half its correction counts.
HEAD_SHARE = 0.5
# An event that is the likeliest for a smaller share of the unnamed videos is a wrong guess.
_LEAST_SHARE = 0.2
_ROOM = 0.5  # logits to leave between the threshold and held-out videos, where they allow it
_LOWEST_CENTRE = -1.0  # The head must lift events under this: an offset would lift everything.
_SYNTHETIC_PER_EVENT = 8  # of each class; half to train on, and half to set the offset by
_SYNTHETIC_MARGIN = 1.0


@dataclass(frozen=True, eq=False)
class SiteVideo:
    """A labelled video or a verdict, as the running model saw it."""

    example: Example
    event: str  # what it shows, or was taken for; empty if it is calm, or if nobody said
    margins: Floats  # (segments, events): the running model's logits, less the threshold's
    inputs: Floats  # (segments, head inputs + 1); `adapt` fills in the last column

    @classmethod
    def of(
        cls,
        example: Example,
        model: Model,
        event: str = "",
        calibration: Calibration | None = None,
        threshold: float | None = None,
        lead_in: int = 0,
    ) -> "SiteVideo":
        """The first `lead_in` segments are scored, but the label is not about them."""
        threshold, features = threshold or model.threshold, example.views[0]
        calibration = calibration or new_calibration(model, CameraSettings())
        with one_thread():
            inputs, logits = replay(
                model, calibration, features.values, features.second_looks, threshold
            )
        margins = logits[lead_in:, : len(event_names(model))] - np.float32(logit(threshold))
        return cls(example, event, margins, np.pad(inputs[lead_in:], ((0, 0), (0, 1))))

    @property
    def abnormal(self) -> bool:
        return self.example.video.abnormal


def event_names(model: Model) -> list[str]:
    assert model.prompts, "only a model with prompts has events"
    return [event.key for event in model.prompts.descriptions.events]


def kept_on_disk(videos: Iterable[SiteVideo], scratch: Path | None) -> list[SiteVideo]:
    """Holds one video's features in memory at a time."""

    def parts(video: SiteVideo) -> tuple[tuple[SiteVideo, Features], list[Floats]]:
        features, nothing = video.example.views[0], np.empty(0, np.float32)
        rest = replace(video, example=replace(video.example, views=[]), inputs=nothing)
        return (rest, replace(features, values=nothing)), [features.values, video.inputs]

    return [
        replace(
            video,
            example=replace(video.example, views=[replace(features, values=values)]),
            inputs=inputs,
        )
        for (video, features), (values, inputs) in on_disk(map(parts, videos), scratch)
    ]


def with_events_guessed(videos: Sequence[SiteVideo], model: Model) -> list[SiteVideo]:
    """An abnormal video that nobody named gets the likeliest of the site's common events."""
    names = event_names(model)
    unnamed = {x: x.margins.max(axis=0) for x in videos if x.abnormal and not x.event}
    votes = Counter(names[peaks.argmax()] for peaks in unnamed.values())
    least = min(_LEAST_SHARE * len(unnamed), max(votes.values(), default=0))
    common = {name for name in votes if votes[name] >= least} | {each.event for each in videos}
    guesses = {
        each: names[np.where(np.isin(names, list(common)), peaks, -np.inf).argmax()]
        for each, peaks in unnamed.items()
    }
    return [replace(each, event=guesses.get(each, each.event)) for each in videos]


def site_events(running: Model, videos: Sequence[SiteVideo]) -> list[str]:
    """Those of the videos, and those that the running head was trained for, which it replaces."""
    if running.params.calibration.pooled:  # In format 1, the head gives every event's score.
        return event_names(running)
    found = {*running.training.get("events", ()), *(each.event for each in videos)}
    return [name for name in event_names(running) if name in found]


def adapt(
    running: Model, videos: Sequence[SiteVideo], fold_of: Sequence[int], seed: int
) -> dict[int | None, Model]:
    """For each fold, a model that was trained and offset without it. None's is from them all."""
    site = _Site(running, site_events(running, videos), seed)
    pairs, heads = list(zip(videos, fold_of, strict=True)), {}
    with progress_bar("Training", len(set(fold_of)) + 1) as advance:
        for fold in (*sorted(set(fold_of)), None):
            heads[fold] = site.train([each for each, at in pairs if at != fold], advance)
    held_out = [(site.peaks(each, heads[at].head), at) for each, at in pairs]
    return {
        fold: site.model(trained, [peaks for peaks, at in held_out if at != fold])
        for fold, trained in heads.items()
    }


class _Trained(NamedTuple):
    head: Head
    least_offsets: dict[str, float]  # of the events that have too few examples to be lowered


class _Peaks(NamedTuple):
    """A video's highest margin for each of the site's events."""

    event: str  # empty for a normal video
    running: dict[str, float]
    new: dict[str, float]  # before the offset


class _Site:
    def __init__(self, running: Model, events: Sequence[str], seed: int) -> None:
        assert running.prompts
        self._running, self._prompts, self._seed = running, running.prompts, seed
        self._is_pooled = running.params.calibration.pooled
        self._share = 1 if self._is_pooled else HEAD_SHARE
        names, known = event_names(running), running.prompts.descriptions.events
        self._shares = np.array([event.head_share for event in known], np.float32)
        self._columns = {name: [names.index(name)] for name in events}
        if self._is_pooled:
            self._columns = {ANOMALY: list(range(len(names)))}

    def train(self, videos: Sequence[SiteVideo], advance: Callable[[float], None]) -> _Trained:
        running, normal = self._running, [each for each in videos if not each.abnormal]
        is_continued = self._is_pooled or running.training.get("events")
        start = running.head if is_continued else None
        examples = Counter(map(self._event, videos))
        rare = [each for each in self._columns if examples[each] < EXAMPLES_TO_LOWER]
        if self._is_pooled:  # No site has examples of all that its one score stands for.
            rare = [ANOMALY]
        if not normal:
            advance(1)
            return _Trained(start or Head(running.head.shape), dict.fromkeys(rare, 0))
        centre = self._centre(videos)
        for video in videos:
            self._fill_in(video, -centre)
        synthetic = self._synthesise(normal, rare)
        bags = _half_and_half(videos, synthetic[::2])
        recipe = site_recipe(running.head.shape, len(videos))
        head = fit(bags, recipe, self._seed, start, lambda: advance(1 / recipe.steps))
        unseen = [self.peaks(each, head) for each in synthetic[1::2]]
        losses = {
            name: [each.running[name] - each.new[name] for each in unseen if each.event == name]
            for name in rare
        }
        return _Trained(head, {name: float(np.mean(each)) for name, each in losses.items()})

    def peaks(self, video: SiteVideo, head: Head) -> _Peaks:
        new = self._plain(video) + self._share * self._correction(video, head)[:, None]
        running_peaks, new_peaks = (
            {name: float(margins[:, columns].max()) for name, columns in self._columns.items()}
            for margins in (video.margins, new)
        )
        return _Peaks(self._event(video), running_peaks, new_peaks)

    def model(self, trained: _Trained, held_out: Sequence[_Peaks]) -> Model:
        head, offsets = trained.head, {}
        for name in self._columns:
            least = trained.least_offsets.get(name, -math.inf)
            has_examples = any(each.event == name for each in held_out)
            if has_examples:
                offsets[name] = max(least, _offset(name, held_out))
            else:
                offsets[name] = trained.least_offsets.get(name, 0)
        new = replace(self._running, format_version=FORMAT_VERSION)
        if self._is_pooled:
            head = copy.deepcopy(head)
            with torch.no_grad():
                head.output.bias.add_(offsets[ANOMALY])
            return replace(new, head=head)
        events = tuple(
            event.model_copy(
                update={
                    "head_share": self._share * (event.key in offsets),
                    "offset": event.offset + offsets.get(event.key, 0),
                }
            )
            for event in self._prompts.descriptions.events
        )
        descriptions = self._prompts.descriptions.model_copy(update={"events": events})
        return replace(new, head=head, prompts=replace(self._prompts, descriptions=descriptions))

    def _centre(self, videos: Sequence[SiteVideo]) -> float:
        """The margin that parts the classes without the head. Moving it is the offset's job."""
        peaks = np.array([self._own_margins(each).max() for each in videos])
        abnormal = np.array([each.abnormal for each in videos])
        if not abnormal.any():
            return 0.0
        centre = (np.quantile(peaks[abnormal], 0.25) + np.quantile(peaks[~abnormal], 0.75)) / 2
        return max(float(centre), _LOWEST_CENTRE)

    def _fill_in(self, video: SiteVideo, lift: float) -> None:
        """What to add to the head's logit, so that it corrects the video's own margins."""
        video.inputs[:, -1] = self._own_margins(video) + lift - self._prior(video)

    def _own_margins(self, video: SiteVideo) -> Floats:
        """Those of its event, or for a normal video the highest of the site's."""
        own = self._columns.get(self._event(video))
        columns = own or [index for each in self._columns.values() for index in each]
        return np.asarray(self._plain(video)[:, columns].max(axis=1))

    def _event(self, video: SiteVideo) -> str:
        return "" if not video.abnormal else ANOMALY if self._is_pooled else video.event

    def _plain(self, video: SiteVideo) -> Floats:
        """Its margins without the running head."""
        correction = self._correction(video, self._running.head)
        return np.asarray(video.margins - np.outer(correction, self._shares))

    def _correction(self, video: SiteVideo, head: Head) -> Floats:
        return segment_logits(head, video.inputs[:, :-1]) - self._prior(video)

    def _prior(self, video: SiteVideo) -> Floats:
        shape = self._running.head.shape
        priors = torch.tensor(video.inputs[None, :, shape.width])
        return causal_mean(priors, shape.window, shape.fade)[0].numpy()

    def _synthesise(self, normal: Sequence[SiteVideo], events: Collection[str]) -> list[SiteVideo]:
        """These events in the site's scenes, or false alarms teach that they never happen."""
        # A synthetic event on top of a false alarm would call that false alarm abnormal.
        calm = [each for each in normal if not each.event] or normal
        scenery = [each.example.views[0].values[:SCENERY_SEGMENTS] for each in calm]
        # They move as the false alarms did, or motion alone would give those away.
        mistaken = [each for each in normal if each.event] or normal
        motion = np.vstack(
            [each.example.views[0].values[-SCENERY_SEGMENTS:, MOTION] for each in mistaken]
        )
        motion = motion[motion.any(axis=1)] if motion.any() else motion
        random, videos = np.random.default_rng(self._seed), []
        for name in events:
            count, only = _SYNTHETIC_PER_EVENT * len(self._columns[name]), self._columns[name]
            for features, abnormal in synthetic_features(
                scenery, self._prompts, random, count, only
            ):
                turned = features.values[len(features.values) // 2 :]
                turned[:, MOTION] = random.choice(motion, len(turned))
                example = Example(replace(calm[0].example.video, abnormal=abnormal), [features])
                videos.append(video := SiteVideo.of(example, self._running, name))
                # They have no second look, so take them for events that just alert.
                lift = _SYNTHETIC_MARGIN - float(video.margins[:, only].max())
                self._fill_in(video, lift if abnormal else 0)
        return videos


def _half_and_half(videos: Sequence[SiteVideo], synthetic: Sequence[SiteVideo]) -> list[Bag]:
    """All of them, with events and false alarms repeated until they are half of their class."""
    telling = [each for each in videos if each.event]
    others = [*(each for each in videos if not each.event), *synthetic]
    telling_in, others_in = (Counter(each.abnormal for each in part) for part in (telling, others))
    repeats = {label: math.ceil(others_in[label] / n) or 1 for label, n in telling_in.items()}
    repeated = (each for each in telling for _ in range(repeats[each.abnormal]))
    return [Bag([each.inputs], each.abnormal) for each in (*others, *repeated)]


def _offset(event: str, held_out: Sequence[_Peaks]) -> float:
    """The least that lets normal videos pass, unless that catches fewer than the running model."""
    normal = [each.new[event] for each in held_out if not each.event]
    own = [each for each in held_out if each.event == event]
    peaks = sorted((each.new[event] for each in own), reverse=True)
    passed = passed_peak(normal) if normal else -math.inf
    caught_before = sum(each.running[event] >= 0 for each in own)
    caught = max(caught_before, sum(peak > passed for peak in peaks))
    if not caught:
        return -max(passed + _ROOM, 0)
    lowest = peaks[caught - 1]
    below = max((peak for peak in normal if peak < lowest), default=-math.inf)
    room = min(_ROOM, (lowest - below) / 2)
    return -float(np.clip(0, below + room, lowest - room))
