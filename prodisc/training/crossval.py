"""Folds by group, and the threshold that their held-out scores suggest."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from prodisc.datasets.labels import Video
from prodisc.errors import InputError
from prodisc.evaluation.scored import ScoredVideo
from prodisc.evaluation.threshold import suggest_threshold

# With fewer, some fold would be trained without that class.
MIN_GROUPS_PER_CLASS = 2


def check_trainable(videos: Sequence[Video]) -> None:
    """Refuses labels that cannot give both a model and an estimate, before any long work."""
    classes = {
        "normal": [video for video in videos if not video.abnormal],
        "abnormal": [video for video in videos if video.abnormal],
    }
    counts = " and ".join(f"{len(members)} {name}" for name, members in classes.items())
    if not all(classes.values()):
        raise InputError(f"only one class: {counts} videos. Training needs both")
    if min(map(len, classes.values())) < MIN_GROUPS_PER_CLASS:
        raise InputError(
            f"too few videos: {counts}. Training needs at least {MIN_GROUPS_PER_CLASS} of each"
        )
    for name, members in classes.items():
        if len(set(map(_group, members))) < MIN_GROUPS_PER_CLASS:
            raise InputError(
                f"all {name} videos are in a single group, {_group(members[0])!r}, or are copies "
                "of one that is, so none can be held out to test the model. If they come from one "
                "camera, give each day or incident its own group, or leave the group column empty"
            )


def with_copies_grouped(videos: Sequence[Video], digests: Sequence[str]) -> list[Video]:
    """Joins groups that hold the same recording, so that none is tested on its own copy."""
    groups = list(map(_group, videos))
    originals: dict[str, int] = {}
    for index, digest in enumerate(digests):
        old, new = groups[index], groups[originals.setdefault(digest, index)]
        if old != new:
            groups = [new if group == old else group for group in groups]
    return [replace(video, group=group) for video, group in zip(videos, groups, strict=True)]


def assign_folds(videos: Sequence[Video], folds: int, seed: int) -> list[int]:
    """Each video's fold. No group is split, and every fold leaves both classes to train on."""
    labels = defaultdict(list)
    for video in videos:
        labels[_group(video)].append(video.abnormal)
    names = sorted(labels)
    np.random.default_rng(seed).shuffle(names)
    # Normal, mixed, then abnormal groups: those with either class are dealt out in one run.
    names.sort(key=lambda name: (any(labels[name]), all(labels[name]), len(labels[name])))
    fold_of = {name: turn % folds for turn, name in enumerate(names)}
    return [fold_of[_group(video)] for video in videos]


def with_honest_alerts(results: Sequence[ScoredVideo], fold_of: Sequence[int]) -> list[ScoredVideo]:
    """Each fold's alerts, at the threshold that the other folds suggest."""
    pairs = list(zip(results, fold_of, strict=True))
    thresholds = {
        fold: suggest_threshold([result for result, other in pairs if other != fold])
        for fold in set(fold_of)
    }
    return [result.at_threshold(thresholds[fold]) for result, fold in pairs]


def _group(video: Video) -> str:
    return video.group or str(video.path)
