"""An alert, as it is stored, shown and sent."""

from dataclasses import dataclass, field
from enum import StrEnum
from uuid import uuid4

from pydantic import TypeAdapter

from monitor.config import Priority
from monitor.messages import LookResult
from prodisc.features import Box

# Reasons for an end that say nothing of whether the trouble is over.
STOPPED, CRASHED, REMOVED = "monitor stopped", "monitor crashed", "camera removed"


class Kind(StrEnum):
    ANOMALY = "anomaly"
    OFFLINE = "offline"  # an offline camera, or the summary of many
    CAPPED = "capped"  # the summary of a camera's alerts past its cap
    MISSED = "missed"  # an operator's word that something was missed; never sent
    TEST = "test"  # never stored


class Verdict(StrEnum):
    REAL = "real"
    FALSE = "false"


class Muted(StrEnum):
    """Why receivers were not told of an alert."""

    TRIAL = "trial"
    DISARMED = "disarmed"
    CAP = "cap"
    SUMMARY = "summary"


@dataclass(frozen=True)
class Alert:
    """Times are Unix times."""

    camera: str  # empty in a summary of many `cameras`
    kind: Kind
    started_at: float
    description: str = ""
    score: float | None = None  # at the start while firing; the highest once resolved
    threshold: float | None = None
    box: Box | None = None
    model: str | None = None  # its fingerprint
    cameras: tuple[str, ...] = ()
    ended_at: float | None = None
    reason: str | None = None  # why it ended
    muted: Muted | None = None
    verdict: Verdict | None = None
    clip_started_at: float | None = None
    clip_codec: str | None = None
    clip_id: str | None = None  # the later alert whose clip it shares
    clip_fault: str | None = None  # why its clip could not be masked
    event: str | None = None  # an anomaly's built-in event or phrase; version 0.1.0 stored none
    rule: str | None = None
    priority: Priority = Priority.NORMAL
    notify: tuple[str, ...] = ()  # its rule's receivers; with none, all
    second_look: LookResult | None = None  # None if it needed none
    id: str = field(default_factory=lambda: str(uuid4()))
    seq: int = field(default=0, compare=False)  # its place in the store, for paging

    @property
    def state(self) -> str:
        return "firing" if self.ended_at is None else "resolved"

    @property
    def caveat(self) -> str | None:
        """For people, if it opened without the second look that was due."""
        if self.second_look in (None, LookResult.TAKEN):
            return None
        return f"Not checked by the second look, which was {self.second_look}"

    def to_json(self) -> str:
        return _JSON.dump_json(self, exclude={"seq"}, exclude_none=True).decode()

    @staticmethod
    def from_json(text: str) -> "Alert":
        return _JSON.validate_json(text)


_JSON = TypeAdapter(Alert)
