"""A monitor's verdicts and calm samples, as labelled videos."""

import copy
import logging
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from prodisc.datasets.examples import Example
from prodisc.datasets.labels import Video
from prodisc.detector.calibration import Calibration
from prodisc.detector.model import Model
from prodisc.detector.scoring import new_calibration
from prodisc.features import Features, Floats
from prodisc.settings import CameraSettings
from prodisc.training.bags import PreparedVideo
from prodisc.verdicts import Archive, FeedbackLabel, Note, Stretch

MAX_CALM_SAMPLES = 512
# What raised an alert began a little before it.
ONSET_SECONDS = 2.0
# A calm sample that begins this near to an event may hold a part of it.
EVENT_MARGIN_SECONDS = 180.0
_GROUP_SECONDS = (24 * 3600, 3600, 300, 1)

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ReviewedVideo:
    verdict: FeedbackLabel
    threshold: float  # the camera's
    prepared: PreparedVideo


def read_reviews(
    archive: Archive, model: Model, groups: int, weights: Path | None = None
) -> list[ReviewedVideo]:
    """All that `model` can learn from, in at least this many groups if there is enough of it."""
    notes = _usable({path: stretch.note for path, stretch in archive.stretches()}, model)
    group_of = _grouped(notes, groups)
    cameras = _CameraBaselines(model, weights)
    reviews = []
    for path, stretch in archive.stretches():
        note = stretch.note
        covered = stretch.times >= note.start - ONSET_SECONDS
        if note != notes.get(path) or not covered.any():
            continue
        video = Video(path, _is_event(note), None if _is_event(note) else (), group_of[path])
        example = Example(video, [Features.evenly(stretch.features[covered])])
        item = PreparedVideo.of(example, [cameras.head_inputs(stretch)[covered]], calibrated=True)
        threshold = note.settings.threshold or model.threshold
        reviews.append(ReviewedVideo(note.verdict, threshold, item))
    return reviews


def _usable(notes: Mapping[Path, Note], model: Model) -> dict[Path, Note]:
    fitting = {path: note for path, note in notes.items() if note.rows == model.spec.fingerprint}
    if others := len(notes) - len(fitting):
        _log.warning("Left out %d stretches that another kind of model recorded.", others)
    verdicts = {path: note for path, note in fitting.items() if note.verdict != "calm"}
    # The head has no say over watch phrases, and must not learn that "a person" is abnormal.
    own = {p: note for p, note in verdicts.items() if note.description not in note.settings.watch}
    if watched := len(verdicts) - len(own):
        _log.warning("Left out %d verdicts on alerts that a watch phrase raised.", watched)
    calm = list(_far_from_events(fitting))
    return own | dict(calm[:: math.ceil(len(calm) / MAX_CALM_SAMPLES) or 1])


def _far_from_events(notes: Mapping[Path, Note]) -> Iterator[tuple[Path, Note]]:
    events = list(filter(_is_event, notes.values()))
    for path, note in notes.items():
        if note.verdict == "calm" and not any(
            event.camera == note.camera and abs(event.start - note.start) < EVENT_MARGIN_SECONDS
            for event in events
        ):
            yield path, note


def _grouped(notes: Mapping[Path, Note], wanted: int) -> dict[Path, str]:
    """By camera and day, or by shorter times if the verdicts would fill too few groups."""
    for seconds in _GROUP_SECONDS:
        groups = {path: f"{note.camera} {note.start // seconds}" for path, note in notes.items()}
        if len({groups[path] for path, note in notes.items() if note.verdict != "calm"}) >= wanted:
            break
    return groups


def _is_event(note: Note) -> bool:
    return note.verdict in ("real", "missed")


class _CameraBaselines:
    """Stretches begin mid-stream, so each camera's baseline is rebuilt from its calm samples."""

    def __init__(self, model: Model, weights: Path | None) -> None:
        self._model, self._weights = model, weights
        self._calibrations: dict[tuple[str, CameraSettings], Calibration] = {}

    def head_inputs(self, stretch: Stretch) -> Floats:
        note = stretch.note
        settings = CameraSettings(
            **note.settings.model_dump(include={"normal", "ignore", "privacy", "rotate"})
        )
        calibration = self._calibrations.get((note.camera, settings))
        if calibration is None:
            calibration = new_calibration(self._model, settings, self._weights)
            assert calibration, "only a model with prompts learns from verdicts"
            if note.verdict == "calm":  # The first sample is its own lead-in.
                _replay(calibration, stretch.features)
            self._calibrations[note.camera, settings] = calibration
        if note.verdict != "calm":  # Alerts are far rarer on the camera than they are here.
            calibration = copy.deepcopy(calibration)
        return _replay(calibration, stretch.features)


def _replay(calibration: Calibration, features: Floats) -> Floats:
    calibration.forget_recent()
    return np.stack([calibration.step(vector).inputs for vector in features])
