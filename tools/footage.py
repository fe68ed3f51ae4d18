"""The development footage, sorted by what happens in it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from prodisc.datasets.examples import Example
from prodisc.datasets.labels import Video
from prodisc.datasets.loading import read_data, stream_examples
from prodisc.features import CAMERA_FEATURES

CRIMES = ("fight", "robbery", "break-in", "vandalism")
SCENE, DAILY_ACTIVITY, CLIP = "scene", "daily activity", "clip"
# For each folder: what its abnormal videos show, and what its normal ones are.
FOLDERS = {
    "everyday": ("", SCENE),
    "quiet": ("", SCENE),
    "street": ("crash", SCENE),
    "incidents": ("crime", ""),
    "crimes": ("crime", ""),
    "fires": ("fire", ""),
    "crowd": ("panic", ""),
    "falls_lab": ("fall", DAILY_ACTIVITY),
    "falls_home": ("fall", DAILY_ACTIVITY),
    "fights": (CLIP, CLIP),
}
# Only these have terms that let them train weights that we distribute.
HEAD_FOLDERS = ("fights", "falls_home", "quiet")
_EVENTS_BY_FILE_NAME = {
    "accident": ("crash",),
    "arson": ("fire", "vandalism"),
    "explosion": ("fire",),
}
EARLY_SECONDS, LATE_SECONDS = 1.0, 3.0  # an alert this near to an event catches it


@dataclass(frozen=True, eq=False)
class Recording:
    folder: str
    example: Example
    is_ucf_test: bool  # UCF-Crime's test split is scored, but never fitted to

    @property
    def video(self) -> Video:
        return self.example.video

    @property
    def kind(self) -> str:
        return FOLDERS[self.folder][not self.video.abnormal]

    @property
    def events(self) -> tuple[str, ...]:
        """The built-in events that would rightly name it."""
        name = self.video.path.stem.lower()
        named = (events for word, events in _EVENTS_BY_FILE_NAME.items() if word in name)
        return next(named, CRIMES) if self.kind == "crime" else (self.kind,)

    @property
    def during(self) -> NDArray[np.bool_]:
        """The segments in which an alert would catch its event."""
        times = self.example.spans[:, 1]
        spans = self.video.events or ([(0, np.inf)] if self.video.abnormal else [])
        near = [(times >= a - EARLY_SECONDS) & (times <= b + LATE_SECONDS) for a, b in spans]
        return np.asarray(np.any([np.zeros(len(times), bool), *near], axis=0))

    @property
    def calm(self) -> NDArray[np.bool_]:
        """All of a normal video, or what comes before a marked event."""
        return np.asarray(np.cumsum(self.during) == 0)


def read_footage(root: Path, folders: Iterable[str] = FOLDERS) -> Iterator[Recording]:
    test_list = (root / "ucf_i3d" / "Anomaly_Test.txt").read_text(encoding="utf-8")
    test_split = {Path(line).name for line in test_list.split()}
    for folder in folders:
        for example in stream_examples(read_data(root / folder), CAMERA_FEATURES):
            yield Recording(folder, example, example.video.path.name in test_split)
