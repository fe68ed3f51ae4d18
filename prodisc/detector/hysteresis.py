"""Turns a camera's event scores into alerts, one per incident. It is handed the time."""

import math
from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from pydantic import Field, NonNegativeFloat

from prodisc.params import FORMAT_1, Params


class HysteresisParams(Params):
    release_logits: float = Field(ge=0, le=100)  # an alert begins to close this far under its start
    hold_seconds: NonNegativeFloat  # and closes after this long there
    settled_seconds: NonNegativeFloat  # the same event cannot happen again sooner
    look_back_seconds: NonNegativeFloat
    onset_seconds: NonNegativeFloat  # events that begin within this are one incident
    new_event_logits: float  # a new event must rise this far over anything that it reached lately


# Why an alert ended.
CALM, NEW_EVENT, BECAME_NORMAL = "calm", "new event", "became normal"

# For scores that come without their model.
DEFAULT_HYSTERESIS = HysteresisParams(**FORMAT_1["scoring"]["hysteresis"])


def logit(score: float) -> float:
    return math.log(score / (1 - score))


def sigmoid(value: float) -> float:
    return (1 + math.tanh(value / 2)) / 2


@dataclass
class Hysteresis:
    """Opens at the threshold; closes once the score has stayed well under it for a while."""

    threshold: float
    params: HysteresisParams = DEFAULT_HYSTERESIS
    is_open: bool = False
    _last_high: float = 0.0

    @property
    def release(self) -> float:
        """The score under which an open alert begins to close."""
        odds = self.threshold * math.exp(-self.params.release_logits)
        return odds / (odds + 1 - self.threshold)

    def step(self, time: float, score: float) -> bool:
        """Whether an alert is open after this score."""
        if score >= (self.release if self.is_open else self.threshold):
            self.is_open, self._last_high = True, time
        elif time - self._last_high >= self.params.hold_seconds:
            self.is_open = False
        return self.is_open


@dataclass
class _Event:
    hysteresis: Hysteresis
    history: deque[tuple[float, float]] = field(default_factory=deque)  # times and logits
    opened_at: float | None = None  # of its own alert
    moved_at: float = -math.inf  # when its motion last happened afresh
    restarted_at: float = -math.inf  # and last did so after a long quiet


class EventAlerts:
    """Each event has its own hysteresis and its own alert.

    Built-in events resemble each other, so one that rises with an open alert belongs to that
    incident and stays silent. A phrase always alerts by itself, and silences nothing.
    """

    def __init__(
        self, params: HysteresisParams, built_in: Collection[str], phrase_hold: float
    ) -> None:
        self._params, self._built_in = params, built_in
        self._phrase_params = params.model_copy(update={"hold_seconds": phrase_hold})
        self._events: dict[str, _Event] = {}

    @property
    def open(self) -> list[str]:
        return [name for name, event in self._events.items() if event.opened_at is not None]

    def close(self, name: str | None = None) -> None:
        """End this alert with the events that belong to its incident, or else all alerts."""
        for other, event in list(self._events.items()):
            is_joined = event.opened_at is None and {name, other} <= set(self._built_in)
            if name in (None, other) or is_joined:
                del self._events[other]

    def step(
        self,
        time: float,
        logits: Mapping[str, float],
        thresholds: Mapping[str, float],
        again: Collection[str] = (),
    ) -> tuple[list[str], dict[str, str]]:
        """The events whose alerts open now, and why others end. `again` have fresh motion."""
        ended = {name: CALM for name in self.open if name not in logits}
        self._events = {
            name: self._observe(name, time, value, thresholds[name], name in again)
            for name, value in logits.items()
        }
        is_joined = any(
            event.hysteresis.is_open and event.opened_at is None and name in self._built_in
            for name, event in self._events.items()
        )
        for name in self.open:
            event = self._events[name]
            if not (event.hysteresis.is_open or (is_joined and name in self._built_in)):
                event.opened_at, ended[name] = None, CALM
        opened = []
        for name in sorted(logits, key=lambda each: logit(thresholds[each]) - logits[each]):
            event = self._events[name]
            if sigmoid(logits[name]) >= thresholds[name] and self._is_new(name, time):
                if event.opened_at is not None:
                    ended[name] = NEW_EVENT
                event.opened_at = time
                opened.append(name)
        return opened, ended

    def _observe(
        self, name: str, time: float, value: float, threshold: float, again: bool
    ) -> _Event:
        params = self._params if name in self._built_in else self._phrase_params
        event = self._events.get(name) or _Event(Hysteresis(threshold, params))
        event.hysteresis.threshold = threshold
        event.hysteresis.step(time, sigmoid(value))
        event.history.append((time, value))
        while time - event.history[0][0] > self._params.look_back_seconds:
            event.history.popleft()
        if again:
            if time - event.moved_at >= self._params.settled_seconds:
                event.restarted_at = time
            event.moved_at = time
        return event

    def _is_new(self, name: str, time: float) -> bool:
        """Whether this event, which is over its threshold, is one that nobody has been told of."""
        event, params = self._events[name], self._params
        if name not in self._built_in:
            return event.opened_at is None
        if event.opened_at is not None:
            is_settled = time - event.opened_at >= params.settled_seconds
            is_repeated = time - event.restarted_at <= params.onset_seconds
            # Its own onset is left out: an event peaks there, and would hide what comes next.
            since = event.opened_at + params.onset_seconds
            return is_settled and (is_repeated or self._has_risen(event, since, time))
        others = [self._events[other] for other in self.open if other in self._built_in]
        if not others:
            return True
        latest = max(other.opened_at or 0 for other in others)
        if time - latest <= params.onset_seconds:
            return False
        lead = event.history[-1][1] - max(other.history[-1][1] for other in others)
        return lead >= params.new_event_logits or self._has_risen(event, latest, time)

    def _has_risen(self, event: _Event, since: float, time: float) -> bool:
        until = time - self._params.onset_seconds
        lately = (value for then, value in event.history if since <= then <= until)
        return event.history[-1][1] >= max(lately, default=math.inf) + self._params.new_event_logits
