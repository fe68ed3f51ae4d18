"""A camera's rules: each has its own scores, threshold and alerts, so none hides another."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from prodisc.detector.hysteresis import EventAlerts, HysteresisParams, sigmoid
from prodisc.detector.second_look import Confirmation
from prodisc.features import Patches
from prodisc.settings import BUILT_IN_EVENTS, CameraSettings, Polygon
from prodisc.video.segments import under_masks

RULE_ENDED = "rule ended"  # Why an alert ended: its rule or its event is no longer in force.
_ELSEWHERE = -50.0  # the logit of what happens outside a rule's zone


class AlertKey(NamedTuple):
    """What an alert is for. A camera has at most one open alert for each key."""

    rule: str | None  # None for `watch`, and for a built-in event that no rule covers
    event: str  # the built-in event or the phrase


@dataclass(frozen=True)
class RuleScore:
    """An alert that has both `ended` and `opened` is of something that has happened again."""

    score: float
    threshold: float
    description: str  # the closest phrase; empty for a model without prompts
    is_open: bool  # after this segment
    opened: bool
    ended: str | None  # the reason


@dataclass(frozen=True)
class SegmentScore:
    """One segment's scores. The properties sum them up by event or phrase, over all rules."""

    by_rule: dict[AlertKey, RuleScore]
    second_look: Confirmation  # of the built-in events

    @property
    def events(self) -> dict[str, float]:
        highest: dict[str, float] = {}
        for (_, event), each in self.by_rule.items():
            highest[event] = max(highest.get(event, 0), each.score)
        return highest

    @property
    def open(self) -> list[str]:
        return list({key.event: None for key, each in self.by_rule.items() if each.is_open})

    @property
    def opened(self) -> dict[str, str]:
        return {key.event: each.description for key, each in self.by_rule.items() if each.opened}

    @property
    def ended(self) -> dict[str, str]:
        return {key.event: each.ended for key, each in self.by_rule.items() if each.ended}

    @property
    def score(self) -> float:
        return max((each.score for each in self.by_rule.values()), default=0)

    @property
    def alert(self) -> bool:
        return bool(self.open)


class _Watched(NamedTuple):
    events: Sequence[str]
    zone: Polygon | None
    threshold: float
    alerts: EventAlerts


class RuleAlerts:
    """The alerts of every rule, and those that no rule covers, which are kept under None.

    Built-in events resemble each other, so None follows them all and stays silent on those that a
    rule covers. Otherwise a fall that went to its rule would go to everyone else as a fight.
    """

    switched_off: list[str]
    lowest_threshold: float  # of any built-in event

    def __init__(
        self, params: HysteresisParams, built_in: Sequence[str], phrase_hold: float
    ) -> None:
        self._built_in = built_in
        self._new_alerts = partial(EventAlerts, params, built_in, phrase_hold)
        self._rules: dict[str | None, _Watched] = {}
        self._logits: dict[AlertKey, float] = {}
        self._open: dict[AlertKey, float] = {}  # with the threshold that each opened at
        self._opened: set[AlertKey] = set()
        self._ended: dict[AlertKey, tuple[str, float]] = {}  # the reason, and that threshold

    @property
    def open(self) -> list[AlertKey]:
        return list(self._open)

    @property
    def has_opened(self) -> bool:
        return bool(self._opened)

    def apply(self, settings: CameraSettings, threshold: float) -> None:
        """`threshold` is the camera's. A rule is known by its name, and keeps its alerts."""
        self.switched_off = [each for each in BUILT_IN_EVENTS if each not in settings.events]
        before, self._rules = self._rules, {}

        def add(name: str | None, detect: Sequence[str], zone: Polygon | None, own: float) -> None:
            events = [each for each in dict.fromkeys(detect) if each not in self.switched_off]
            kept = before.get(name)
            alerts = kept.alerts if kept else self._new_alerts()
            self._rules[name] = _Watched(events, zone, own, alerts)

        add(None, (*self._built_in, *settings.watch), None, threshold)
        for rule in settings.rules:
            add(rule.name, rule.detect, rule.zone, rule.threshold or threshold)
        self.lowest_threshold = min(
            (each.threshold for each in self._rules.values() if {*each.events} & {*self._built_in}),
            default=threshold,
        )
        for key in self.open:
            if key.rule not in self._rules or key.event not in self._rules[key.rule].events:
                self.close(key, RULE_ENDED)

    def step(
        self,
        time: float,
        logits: Mapping[str, float],
        again: Collection[str],
        roi: Patches | None,
        located: Mapping[AlertKey, float],
    ) -> None:
        """An event is taken to be in the `roi`, where something last moved. The logits that are
        `located` were found within their own rule's zone, and replace the others."""
        here = {name: _touches(rule.zone, roi) for name, rule in self._rules.items()}
        covered = {
            event
            for name, rule in self._rules.items()
            for event in rule.events
            if name and here[name] and event in self._built_in
        }
        self._logits, self._opened = {}, set()
        for name, rule in self._rules.items():
            # A zone decides where an alert may open. A fall does not end as a passer-by moves on.
            own = {
                event: logits[event] if here[name] or (name, event) in self._open else _ELSEWHERE
                for event in rule.events
                if event in logits
            }
            own |= {key.event: value for key, value in located.items() if key.rule == name}
            self._logits |= {AlertKey(name, event): value for event, value in own.items()}
            opened, ended = rule.alerts.step(time, own, dict.fromkeys(own, rule.threshold), again)
            for event, reason in ended.items():
                self._end(AlertKey(name, event), reason)
            for event in opened:
                if name or event not in covered:
                    self._open[AlertKey(name, event)] = rule.threshold
                    self._opened.add(AlertKey(name, event))

    def report(self, descriptions: Mapping[str, str]) -> dict[AlertKey, RuleScore]:
        """The latest step's scores, with every alert that has ended since the last report."""
        ended, self._ended = self._ended, {}
        scores = {key: RuleScore(0, at, "", False, False, why) for key, (why, at) in ended.items()}
        for key, value in self._logits.items():
            scores[key] = RuleScore(
                sigmoid(value),
                self._rules[key.rule].threshold,
                descriptions.get(key.event, key.event),
                key in self._open,
                key in self._opened,
                ended[key][0] if key in ended else None,
            )
        return scores

    def close(self, key: AlertKey, reason: str | None = None) -> None:
        """Only an end that has a reason is reported."""
        if key.rule in self._rules:
            self._rules[key.rule].alerts.close(key.event)
        self._end(key, reason)

    def interrupt(self) -> None:
        for rule in self._rules.values():
            rule.alerts.close()
        self._open.clear()
        self._ended.clear()

    def _end(self, key: AlertKey, reason: str | None) -> None:
        if (threshold := self._open.pop(key, None)) and reason:
            self._ended[key] = reason, threshold


def _touches(zone: Polygon | None, roi: Patches | None) -> bool:
    return not zone or (roi is not None and bool(roi[under_masks([zone], len(roi), 0)].any()))
