"""A monitor's verdicts and calm samples, as labelled videos."""

import copy
import logging
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from prodisc.datasets.examples import Example
from prodisc.datasets.labels import Video
from prodisc.detector.calibration import Calibration
from prodisc.detector.model import Model
from prodisc.detector.scoring import new_calibration
from prodisc.features import Features, Floats, stored_looks
from prodisc.settings import CameraSettings
from prodisc.training.site import SiteVideo, event_names, kept_on_disk, with_events_guessed
from prodisc.verdicts import Archive, FeedbackLabel, Note, Stretch

MAX_CALM_SAMPLES = 512
# What raised an alert began a little before it.
ONSET_SECONDS = 2.0
# A calm sample that begins this near to an event may hold a part of it.
EVENT_MARGIN_SECONDS = 180.0
_GROUP_SECONDS = (24 * 3600, 3600, 300, 1)

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class ReviewedVideo:
    verdict: FeedbackLabel
    threshold: float  # the camera's
    calibration: Calibration  # the camera's, as the stretch began
    lead_in: int  # segments
    video: SiteVideo

    @property
    def digest(self) -> str:
        example = self.video.example
        covered = Features.evenly(example.views[0].values[self.lead_in :])
        return replace(example, views=[covered]).digest

    def alerting(self, model: Model) -> str:
        """The event that this model would alert on, if any."""
        camera = _copy(self.calibration), self.threshold, self.lead_in
        peaks = SiteVideo.of(self.video.example, model, "", *camera).margins.max(axis=0)
        return event_names(model)[peaks.argmax()] if peaks.max() >= 0 else ""


def read_reviews(
    archive: Archive,
    model: Model,
    groups: int,
    weights: Path | None = None,
    scratch: Path | None = None,
) -> list[ReviewedVideo]:
    """All that `model` can learn from, in at least this many groups if there is enough of it."""
    notes = _usable({path: stretch.note for path, stretch in archive.stretches()}, model)
    group_of, cameras = _grouped(notes, groups), _CameraBaselines(model, weights)
    reviews: list[tuple[FeedbackLabel, float, Calibration, int]] = []

    def replayed() -> Iterator[SiteVideo]:
        for path, stretch in archive.stretches():
            note = stretch.note
            lead_in = int(np.sum(stretch.times < note.start - ONSET_SECONDS))
            if note != notes.get(path) or lead_in == len(stretch.times):
                continue
            video = Video(path, _is_event(note), None if _is_event(note) else (), group_of[path])
            looks = stored_looks(stretch.looks)
            features = replace(Features.evenly(stretch.features), second_looks=looks)
            threshold, calibration = note.settings.threshold or model.threshold, cameras.at(stretch)
            reviews.append((note.verdict, threshold, _copy(calibration), lead_in))
            example = Example(video, [features])
            seen = SiteVideo.of(example, model, "", calibration, threshold, lead_in)
            yield replace(seen, event=_event(note, seen.margins, model))

    videos = with_events_guessed(kept_on_disk(replayed(), scratch), model)
    return [ReviewedVideo(*each, video) for each, video in zip(reviews, videos, strict=True)]


def _event(note: Note, margins: Floats, model: Model) -> str:
    """The alert's, by its description. An earlier model's may be unknown to this one."""
    assert model.prompts
    if note.verdict in ("calm", "missed"):
        return ""
    events = model.prompts.descriptions.events
    likeliest = events[margins.max(axis=0).argmax()]
    return next((each for each in events if note.description in each.phrases), likeliest).key


def _usable(notes: Mapping[Path, Note], model: Model) -> dict[Path, Note]:
    fitting = {path: note for path, note in notes.items() if note.rows == model.spec.fingerprint}
    if others := len(notes) - len(fitting):
        _log.warning("Left out %d stretches that another kind of model recorded.", others)
    verdicts = {path: note for path, note in fitting.items() if note.verdict != "calm"}
    # The head has no say over watch phrases, and must not learn that "a person" is abnormal.
    own = {p: note for p, note in verdicts.items() if note.description not in note.settings.phrases}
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

    def at(self, stretch: Stretch) -> Calibration:
        """Ready for this stretch. Scoring a calm sample with it adds to the baseline."""
        note = stretch.note
        settings = CameraSettings(
            **note.settings.model_dump(include={"normal", "ignore", "privacy", "rotate"})
        )
        calibration = self._calibrations.get((note.camera, settings))
        if calibration is None:
            calibration = new_calibration(self._model, settings, self._weights)
            assert calibration, "only a model with prompts learns from verdicts"
            if note.verdict == "calm":  # The first sample is its own lead-in.
                for vector in stretch.features:
                    calibration.step(vector)
            self._calibrations[note.camera, settings] = calibration
        calibration.forget_recent()
        # Alerts are far rarer on the camera than they are here.
        return calibration if note.verdict == "calm" else _copy(calibration)


def _copy(calibration: Calibration) -> Calibration:
    """The copies share the vocabulary, which is large and learns nothing."""
    return copy.deepcopy(calibration, {id(calibration.vocabulary): calibration.vocabulary})
