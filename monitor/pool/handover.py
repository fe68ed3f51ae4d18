"""Keeps an open alert one alert when its camera changes watchers. It is handed the time."""

import math
from collections import deque
from dataclasses import dataclass, replace

from monitor import messages
from prodisc.detector.hysteresis import Hysteresis

CARRY_SECONDS = 60.0  # Past this, whatever a watcher sees is news.
WARM_SCORES = 10  # A new watcher's first scores come from a window that is still filling.
RECENT_CLIPS = 8


@dataclass
class _Open:
    opened: messages.AlertOpened  # as the hub heard it
    theirs: str | None  # its id in the present watcher; None until that one has seen the event
    carried_since: float = math.inf
    is_dismissed: bool = False  # The hub has ended it, and the watcher is about to.
    scores: int = 0
    crossing: Hysteresis | None = None


class Handover:
    """One camera's. An alert that the next watcher opens soon after a move is the same alert."""

    def __init__(self) -> None:
        self._open: _Open | None = None
        self._hub_ids: dict[str, str] = {}  # These outlast their alerts, as clips and verdicts do.
        self._taught_as: dict[str, str] = {}
        self._clipped: deque[str] = deque(maxlen=RECENT_CLIPS)

    @property
    def is_open(self) -> bool:
        return self._open is not None

    def moved(self, now: float) -> None:
        if (alert := self._open) and alert.theirs:
            self._open = None if alert.is_dismissed else _Open(alert.opened, None, now)

    def for_hub(self, message: messages.Message, now: float, wall: float) -> list[messages.Message]:
        """What the hub is to hear of a watcher's message."""
        alert = self._open
        match message:
            case messages.AlertOpened() if alert and not alert.theirs:
                alert.theirs, alert.carried_since = message.id, math.inf
                self._hub_ids[message.id] = alert.opened.id
                return []
            case messages.AlertOpened():
                self._open = _Open(replace(message, snapshot=None), message.id)
            case messages.AlertEnded() if alert and message.id == alert.opened.id:
                self._open = None
            case messages.AlertEnded() if alert and message.id == alert.theirs:
                return self._end(message.at, message.reason)
            case messages.Clip():
                id = self._hub_ids.get(message.id, message.id)
                if id in self._clipped:  # The first shows the onset.
                    return []
                self._clipped.append(id)
                return [replace(message, id=id)]
            case messages.Scored() if alert and not alert.theirs:
                if not _still_high(alert, now, message.score):
                    return [message, *self._end(wall, "calm")]
        return [message]

    def for_watcher(self, lesson: messages.FeedbackCommand) -> messages.FeedbackCommand:
        if isinstance(lesson, messages.Retract):
            return replace(lesson, id=self._taught_as.pop(lesson.id, lesson.id))
        if (alert := self._open) and lesson.id == alert.opened.id:
            alert.is_dismissed = True
            if alert.theirs:
                self._taught_as[lesson.id] = alert.theirs
                return replace(lesson, id=alert.theirs)
            self._open = None
        return lesson

    def tick(self, now: float, wall: float) -> list[messages.Message]:
        if self._open and now - self._open.carried_since >= CARRY_SECONDS:
            return self._end(wall, "watcher lost")
        return []

    def _end(self, wall: float, reason: str) -> list[messages.Message]:
        """With no rows, so that the hub keeps those of the onset."""
        assert self._open
        opened, self._open = self._open.opened, None
        rows = opened.rows
        none = replace(rows, times=rows.times[:0], values=rows.values[:0], scores=rows.scores[:0])
        return [messages.AlertEnded(opened.camera, opened.id, wall, reason, none)]


def _still_high(alert: _Open, now: float, score: float) -> bool:
    alert.scores += 1
    alert.crossing = alert.crossing or Hysteresis(alert.opened.threshold)
    return alert.crossing.step(now, 1.0 if alert.scores <= WARM_SCORES else score)
