"""Scores a camera's phrases on crops of what has come into view.

Every rule shares the crops. A thing keeps its score for as long as it is tracked, so an alert ends
when the thing has gone. Nothing here reads a clock, so a camera and its recording agree.
"""

import math
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from statistics import fmean

import cv2
import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from prodisc.detector.lexicon import LEXICON, Comparison, Lexicon, Query
from prodisc.detector.prompts import embed_phrases
from prodisc.detector.rules import AlertKey
from prodisc.encoder.backbone import GRID, PATCH, VIT_B16
from prodisc.encoder.second_look import SecondLookEncoder
from prodisc.features import PICTURE_SIZE, SEGMENT_SECONDS, Floats
from prodisc.params import Params
from prodisc.settings import CameraSettings, Fraction, Polygon
from prodisc.video.crops import crop_around
from prodisc.video.segments import Segment, under_masks
from prodisc.video.tracking import Look, Mask, Track, Tracker, TrackerParams

_Hsv = tuple[int, int, int]  # as OpenCV has them, but hue starts at magenta so that red is whole
_HUE_TURN, _HUES = 20, 180


class Colour(Params):
    low: _Hsv
    high: _Hsv
    share: PositiveFloat  # of a thing's pixels


class CropParams(Params):
    """Which thing is cropped next, and how."""

    grid: int = Field(gt=0, le=GRID)  # patches along a side
    margin: PositiveFloat
    smallest_share: Fraction  # of the picture's shorter side
    blur: Fraction  # of the crop's side
    per_second: PositiveFloat  # on average
    burst: PositiveInt  # a quiet camera saves up this many
    reserve: NonNegativeFloat  # of those, kept for things that have been followed for a while
    waits: tuple[PositiveFloat, ...] = Field(min_length=1)  # after a thing's first, second... crop
    still_wait: PositiveFloat
    doubtful: Fraction  # the urgency of a thing that is new, or cut off by the picture's edge
    wanted_colour: PositiveFloat  # and of one in a colour that a phrase names
    kept: PositiveInt  # a thing's score is the mean over this many of its latest crops


class PhraseParams(Params):
    tracker: TrackerParams
    crops: CropParams
    lexicon: Lexicon
    colours: dict[str, Colour]
    colour_weight: PositiveFloat
    templates: tuple[str, ...] = Field(min_length=1)
    logit_scale: PositiveFloat
    size_penalty: Fraction  # how far a side's advantage in having more prompts is taken off
    weight: PositiveFloat  # logits of score for each logit of lead
    absent: float  # the lead where nothing is in view
    zone_share: Fraction  # of a thing, or of a zone that is smaller, for it to be in the zone
    linger_seconds: NonNegativeFloat  # a score stands this long while things await their crops
    hold_seconds: NonNegativeFloat  # and an alert this long after its score has sunk


# fmt: off
PHRASE_PARAMS = PhraseParams(
    tracker=TrackerParams(
        change_share=0.55, change_bounds=(8, 32), black=10, background_rate=0.1, gap=5, min_area=30,
        max_tracks=16, moving_share=0.15, reach=0.3, growth=4, arrival_segments=3,
        likeness=0.85, ghost_outline=0.8, scenery_segments=600, resting_segments=4),
    crops=CropParams(
        grid=9, margin=1.15, smallest_share=0.12, blur=0.12, per_second=0.4, burst=4,
        reserve=2, waits=(1, 2, 4), still_wait=20, doubtful=0.5, wanted_colour=3, kept=2),
    colours={
        "red": Colour(low=(0, 90, 50), high=(28, 255, 255), share=0.1),
        "orange": Colour(low=(29, 140, 130), high=(40, 255, 255), share=0.1),
        "yellow": Colour(low=(41, 110, 130), high=(55, 255, 255), share=0.1),
        "green": Colour(low=(56, 90, 50), high=(105, 255, 255), share=0.15),
        "blue": Colour(low=(110, 110, 60), high=(150, 255, 255), share=0.15),
        "white": Colour(low=(0, 0, 190), high=(180, 50, 255), share=0.2),
        "grey": Colour(low=(0, 0, 80), high=(180, 40, 200), share=0.4),
        "black": Colour(low=(0, 0, 0), high=(180, 255, 55), share=0.4)},
    lexicon=LEXICON, colour_weight=3, templates=("a photo of {}",), logit_scale=100,
    size_penalty=0.5, weight=1.5, absent=-6, zone_share=0.25, linger_seconds=3, hold_seconds=2)
# fmt: on


@cache
def _shared_encoder(device: str, weights: Path | None, grid: int) -> SecondLookEncoder:
    return SecondLookEncoder(device, weights, backbone=VIT_B16, grid=grid)


class _Matcher:
    """How far a crop is over what a query needs, in logits."""

    def __init__(self, query: Query, params: PhraseParams, weights: Path | None) -> None:
        self.colours, self._params = query.colours, params
        self._comparisons = [self._embedded(each, weights) for each in query.comparisons]

    def lead(self, look: Look) -> float:
        leads = [
            self._log_odds(wanted, look) - self._log_odds(rivals, look) - margin
            for wanted, rivals, margin in self._comparisons
        ]
        leads += [self._params.colour_weight * (look.colours[each] - 1) for each in self.colours]
        return min(leads)

    def _embedded(self, each: Comparison, weights: Path | None) -> tuple[Floats, Floats, float]:
        wanted, rivals = (embed_phrases(side, self._params.templates, weights) for side in each[:2])
        return wanted, rivals, each.margin

    def _log_odds(self, prompts: Floats, look: Look) -> float:
        total = np.logaddexp.reduce(self._params.logit_scale * (prompts @ look.embedding))
        return float(total) - self._params.size_penalty * math.log(len(prompts))


class PhraseScorer:
    """One per camera."""

    def __init__(self, params: PhraseParams, device: str, weights: Path | None) -> None:
        self._params, self._device, self._weights = params, device, weights
        self._matchers: dict[str, list[_Matcher]] = {}
        self._zones: dict[AlertKey, Polygon | None] = {}
        self._masks: dict[Polygon, Mask] = {}
        self.interrupt()

    def apply(self, settings: CameraSettings) -> None:
        """What is in view stays tracked, so a new phrase is scored at once."""
        params, phrases = self._params, settings.phrases
        queries = {
            each: params.lexicon.read(each, params.colours, settings.normal) for each in phrases
        }
        sides = (side for some in queries.values() for q in some for side in q.comparisons)
        prompts = [prompt for side in sides for prompt in (*side.wanted, *side.rivals)]
        embed_phrases(prompts, params.templates, self._weights)  # At once: each call loads a tower.
        if phrases:
            self._encoder = _shared_encoder(self._device, self._weights, params.crops.grid)
        else:
            self.interrupt()
        self._matchers = {
            phrase: [_Matcher(query, params, self._weights) for query in some]
            for phrase, some in queries.items()
        }
        self._zones = {AlertKey(None, each): None for each in settings.watch if each in phrases}
        for rule in settings.rules:
            self._zones |= {AlertKey(rule.name, e): rule.zone for e in rule.detect if e in phrases}
        self._masks = {
            zone: under_masks([zone], PICTURE_SIZE, 0) for zone in self._zones.values() if zone
        }
        for track in self._tracks:
            for look in track.looks:
                look.leads.clear()

    def interrupt(self) -> None:
        """The next picture is taken for the empty scene."""
        self._tracker: Tracker | None = None
        self._crops_left = float(self._params.crops.burst)
        self._last_seen: dict[AlertKey, tuple[float, float]] = {}  # the time, and the lead

    def dismiss(self, key: AlertKey) -> None:
        """The things that match now raise this alert no more."""
        self._last_seen.pop(key, None)
        for track in self._tracks if key in self._zones else ():
            if self._lead(key, track) > self._params.absent / 2:
                track.dismissed |= {key}

    def step(self, time: float, segment: Segment) -> dict[AlertKey, float]:
        """Each phrase's logit, where 0 is the model's threshold."""
        if not self._zones:
            return {}
        self._tracker = self._tracker or Tracker(self._params.tracker, segment.picture)
        self._tracker.step(segment.picture)
        inside = {zone: self._inside(zone) for zone in dict.fromkeys(self._zones.values())}
        watched = dict.fromkeys(track for tracks in inside.values() for track in tracks)
        self._crop_one(time, segment, list(watched))
        return {key: self._logit(time, key, inside[zone]) for key, zone in self._zones.items()}

    @property
    def _tracks(self) -> list[Track]:
        return [each for each in self._tracker.tracks if each.is_new_thing] if self._tracker else []

    def _inside(self, zone: Polygon | None) -> list[Track]:
        if not (zone and self._tracks):
            return self._tracks
        mask, share = self._masks[zone], self._params.zone_share
        area = int(np.count_nonzero(mask))
        return [
            track
            for track in self._tracks
            if np.count_nonzero(mask[track.window] & track.mask) > share * min(track.area, area)
        ]

    def _crop_one(self, time: float, segment: Segment, tracks: Sequence[Track]) -> None:
        params = self._params.crops
        self._crops_left = min(self._crops_left + params.per_second * SEGMENT_SECONDS, params.burst)
        due = [track for track in tracks if self._is_due(time, track)]
        if not due:
            return
        named = {name for some in self._matchers.values() for each in some for name in each.colours}
        track = max(due, key=lambda each: self._urgency(time, each, segment, named))
        self._crops_left -= 1
        size = params.grid * PATCH
        box = track.box / PICTURE_SIZE
        shape = params.margin, params.smallest_share, params.blur
        crop = crop_around(segment.full_picture(), box, size, *shape)
        colours = self._colours(segment, track, self._params.colours)
        look = Look(time, self._encoder.encode(crop[None])[0], colours)
        track.looks = [*track.looks, look][-params.kept :]
        track.looked_at += 1

    def _is_due(self, time: float, track: Track) -> bool:
        params = self._params.crops
        if self._crops_left < 1 + (params.reserve if track.moved_for <= 1 else 0):
            return False
        if track.looks:
            wait = params.waits[min(track.looked_at, len(params.waits)) - 1]
            is_settled = not track.is_moving and track.looked_at >= params.kept
            if time - track.looks[-1].time < (params.still_wait if is_settled else wait):
                return False
        return True

    def _urgency(self, time: float, track: Track, segment: Segment, named: set[str]) -> float:
        params = self._params.crops
        since = time - track.looks[-1].time if track.looks else math.inf
        waited = min(since, params.waits[-1])
        is_cut_off = track.box[:2].min() == 0 or track.box[2:].max() == PICTURE_SIZE
        has_colour = any(each >= 1 for each in self._colours(segment, track, named).values())
        doubt = params.doubtful ** (int(is_cut_off) + (track.moved_for <= 1))
        return math.sqrt(track.area) * waited * doubt * (params.wanted_colour if has_colour else 1)

    def _colours(self, segment: Segment, track: Track, names: Iterable[str]) -> dict[str, float]:
        """How much of each colour a thing shows, where 1 is enough."""
        pixels = cv2.cvtColor(segment.picture[track.window][track.mask][None], cv2.COLOR_RGB2HSV)
        pixels[..., 0] = (pixels[..., 0] + _HUE_TURN) % _HUES
        colours = {name: self._params.colours[name] for name in names}
        return {
            name: np.count_nonzero(cv2.inRange(pixels, each.low, each.high))
            / track.area
            / each.share
            for name, each in colours.items()
        }

    def _logit(self, time: float, key: AlertKey, tracks: Sequence[Track]) -> float:
        params = self._params
        lead = max([params.absent, *(self._lead(key, track) for track in tracks if track.looks)])
        if lead >= 0:
            self._last_seen[key] = time, lead
        elif key in self._last_seen:
            then, before = self._last_seen[key]
            if time - then <= params.linger_seconds and any(not each.looks for each in tracks):
                lead = before
            else:
                del self._last_seen[key]
        return params.weight * lead

    def _lead(self, key: AlertKey, track: Track) -> float:
        if not track.looks or key in track.dismissed:
            return self._params.absent
        for look in track.looks:
            if key.event not in look.leads:
                look.leads[key.event] = max(each.lead(look) for each in self._matchers[key.event])
        return fmean([look.leads[key.event] for look in track.looks])
