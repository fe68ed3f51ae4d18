"""Rules: what to alert on, where and when, and who is told."""

import fnmatch
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from difflib import get_close_matches
from enum import StrEnum
from functools import cache, partial
from typing import Annotated, Protocol, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

from monitor.config.document import Place, shown
from monitor.config.values import PlainName, Section, Weekly
from prodisc.settings import BUILT_IN_EVENTS, MAX_PHRASES, Phrase, Polygon, Threshold

MAX_RULES_IN_FILE = 1000
MAX_PATTERNS = 16  # in one rule, since each is tried on every camera
MAX_ZONES = 64
_NAMES_SHOWN = 8
_LIKENESS_TO_AN_EVENT = 0.75

_Item = TypeVar("_Item")
Mistake = tuple[Place, str]


class Priority(StrEnum):
    LOW = "low"
    NORMAL = "normal"
    HIGH = "high"


def unknown(kind: str, name: str, known: Collection[str]) -> str:
    if close := get_close_matches(name, known, n=1) or get_close_matches(name.lower(), known, n=1):
        advice = f"did you mean `{close[0]}`?"
    elif known:
        names = [*known][:_NAMES_SHOWN]
        advice = f"choose from {', '.join(names)}{', ...' if len(known) > len(names) else ''}"
    else:
        advice = f"no {kind} has a name"
    return f"unknown {kind} `{shown(name)}`; {advice}"


def _one_of(kind: str, known: Collection[str], value: object) -> object:
    if isinstance(value, str) and value not in known:
        raise ValueError(unknown(kind, value, known))
    return value


def _no_misspelt_event(phrase: str) -> str:
    """As a phrase, `falls` would be accepted, and the real falls would go to someone else."""
    close = get_close_matches(phrase.lower(), BUILT_IN_EVENTS, 1, _LIKENESS_TO_AN_EVENT)
    if close and phrase != close[0]:
        raise ValueError(
            f"`{phrase}` is not a built-in event; did you mean `{close[0]}`? "
            "If it is a phrase of your own, write it in more words"
        )
    return phrase


KnownEvent = BeforeValidator(partial(_one_of, "event", BUILT_IN_EVENTS))
OneOrMore = Annotated[
    tuple[_Item, ...],
    Field(min_length=1),
    BeforeValidator(lambda value: (value,) if isinstance(value, str) else value),
]


class SiteRule(Section):
    """A rule as the file has it. A watcher gets only what it needs of those in force."""

    name: PlainName = Field(description="For messages, metrics and the console.")
    detect: OneOrMore[Annotated[Phrase, AfterValidator(_no_misspelt_event)]] = Field(
        description="Built-in events or phrases."
    )
    cameras: OneOrMore[str] | None = Field(default=None, description="Names or patterns.")
    zone: str | None = Field(default=None, description="One of each camera's `zones`.")
    when: Weekly | None = Field(default=None, description="By default, always.")
    threshold: Threshold | None = Field(default=None, description="By default, the camera's.")
    priority: Annotated[Priority, BeforeValidator(partial(_one_of, "priority", [*Priority]))] = (
        Field(default=Priority.NORMAL, description="How urgently receivers show it.")
    )
    notify: OneOrMore[str] | None = Field(default=None, description="By default, every receiver.")


class RuledCamera(Protocol):
    @property
    def events(self) -> Sequence[str]: ...
    @property
    def zones(self) -> Mapping[str, Polygon]: ...
    @property
    def time_zone(self) -> object: ...


class RuleAssignment:
    """Finds each camera's rules, and every name in a rule that leads nowhere."""

    def __init__(self, cameras: Mapping[str, RuledCamera], receivers: Collection[str]) -> None:
        self.by_camera: dict[str, list[SiteRule]] = {name: [] for name in cameras}
        self._cameras, self._receivers = cameras, receivers
        self._matching = cache(partial(fnmatch.filter, list(cameras)))

    def assign(self, rules: Sequence[SiteRule]) -> Iterator[Mistake]:
        names = set()
        for number, rule in enumerate(rules):
            if rule.name in names:
                yield ("rules", number, "name"), f"another rule is called `{rule.name}`"
            names.add(rule.name)
            for place, cause in self._assign(rule):
                yield ("rules", number, *place), cause

    def _assign(self, rule: SiteRule) -> Iterator[Mistake]:
        if len(rule.detect) > MAX_PHRASES:
            yield ("detect",), f"has more than the limit of {MAX_PHRASES} items"
        for index, name in enumerate(rule.notify or ()):
            if name not in self._receivers:
                yield ("notify", index), unknown("receiver", name, self._receivers)
        if sum(map(self._is_pattern, rule.cameras or ())) > MAX_PATTERNS:
            yield ("cameras",), f"has more than the limit of {MAX_PATTERNS} patterns"
            return
        for index, name in enumerate(rule.cameras or ()):
            if not self._named(name):
                yield ("cameras", index), unknown("camera", name, self._cameras)
        chosen = self._chosen(rule)
        if rule.zone and not (chosen or rule.cameras):
            zones = {zone for camera in self._cameras.values() for zone in camera.zones}
            yield ("zone",), unknown("zone", rule.zone, sorted(zones))
        looking = [name for name in chosen if self._looks_for(name, rule)]
        for name in chosen:
            is_expected = not looking or name in (rule.cameras or ())
            if mistake := self._misfit(name, rule, is_expected):
                yield mistake
                return
        for name in looking:
            self.by_camera[name].append(rule)

    def _misfit(self, name: str, rule: SiteRule, is_expected: bool) -> Mistake | None:
        camera = self._cameras[name]
        if not self._looks_for(name, rule):
            cause = f"camera `{name}` leaves `{rule.detect[0]}` out of its `events`"
            return (("detect",), cause) if is_expected else None
        if rule.zone and rule.zone not in camera.zones:
            return ("zone",), f"on camera `{name}`, {unknown('zone', rule.zone, camera.zones)}"
        if rule.when and not camera.time_zone:
            return ("when",), "is a schedule, so add `time_zone`, such as Europe/Berlin"
        return None

    def _chosen(self, rule: SiteRule) -> list[str]:
        if rule.cameras:
            return list({name: None for each in rule.cameras for name in self._named(each)})
        return [name for name, c in self._cameras.items() if not rule.zone or rule.zone in c.zones]

    def _named(self, name: str) -> Sequence[str]:
        if self._is_pattern(name):
            return self._matching(name)
        return [name] if name in self._cameras else []

    def _is_pattern(self, name: str) -> bool:
        return name not in self._cameras and bool(re.search(r"[*?\[]", name))

    def _looks_for(self, name: str, rule: SiteRule) -> bool:
        events = self._cameras[name].events
        return any(each in events or each not in BUILT_IN_EVENTS for each in rule.detect)
