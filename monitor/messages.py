"""The seam between the hub and a watcher: plain data, commands one way and messages the other."""

import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray

from monitor.health import Status
from prodisc.features import Box, FeatureSpec, Floats
from prodisc.settings import CameraSettings


class LookResult(StrEnum):
    """What came of a second look that was due."""

    TAKEN = "taken"
    OVERLOADED = "overloaded"
    LOADING = "loading"
    UNAVAILABLE = "unavailable"  # Its weights are missing, or its encoder fails.


class HandedAlert(NamedTuple):
    """An open alert, as the next watcher needs it."""

    threshold: float
    event: str
    rule: str | None = None


@dataclass(frozen=True)
class TimedFeatures:
    """A stretch of one camera's features, oldest first."""

    spec: FeatureSpec
    times: NDArray[np.float64]  # (segments,): the Unix time of each segment's end
    values: Floats = field(repr=False)  # (segments, spec.width)
    scores: Floats = field(repr=False)  # (segments,)
    looks: Mapping[int, Floats] = field(default_factory=dict, repr=False)  # by segment index


@dataclass(frozen=True)
class RefusedLogins:
    """Refused logins, free of passwords. Sent when they change, and handed to the next watcher."""

    data: bytes


@dataclass(frozen=True)
class LoadModel:
    """A watcher's first command. A later one ends open alerts and starts calibration afresh."""

    path: Path | None = field(compare=False)  # With `content`, it only names the model in errors.
    device: str = "auto"
    clip_weights: Path | None = None
    content: bytes = field(default=b"", repr=False)
    second_look_weights: Path | None = None


@dataclass(frozen=True)
class Tls:
    """Which certificates a camera may show."""

    verify: bool = True
    authorities: str = field(default="", repr=False)  # PEM; by default, those the system trusts


@dataclass(frozen=True)
class CameraCommand:
    camera: str


@dataclass(frozen=True)
class AddCamera(CameraCommand):
    """Everything that a watcher needs to start a camera, or to take it over from another."""

    source: str | Path = field(repr=False)  # an address with its login, or a video file
    settings: CameraSettings
    baseline: bytes | None = field(default=None, repr=False)
    open_alerts: Mapping[str, HandedAlert] = field(default_factory=dict)  # by id
    quarantined_for: float = 0.0  # seconds to leave it unopened, because it crashes watchers
    node_labels: Mapping[str, str] = field(default_factory=dict)  # that its node must have
    tls: Tls = field(default_factory=Tls)


@dataclass(frozen=True)
class ChangeLabels(CameraCommand):
    """For the pool, which moves the camera only if its node lacks these labels."""

    node_labels: Mapping[str, str]


@dataclass(frozen=True)
class DropCamera(CameraCommand):
    """Stop watching it, and send its baseline."""


@dataclass(frozen=True)
class ChangeSettings(CameraCommand):
    settings: CameraSettings


@dataclass(frozen=True)
class FeedbackCommand(CameraCommand):
    """A verdict on the alert `id`. A `BaselineUpdate` acknowledges it by its `command_id`."""

    id: str
    command_id: str = field(default_factory=lambda: str(uuid4()), compare=False, kw_only=True)


@dataclass(frozen=True)
class FalseAlarm(FeedbackCommand):
    """Learn that this alert was normal, and end it if it is still open."""

    features: TimedFeatures | None = None  # as stored with it; an open alert's own are used instead
    event: str | None = None


@dataclass(frozen=True)
class Retract(FeedbackCommand):
    """That alert was no false alarm after all."""


@dataclass(frozen=True)
class ForgetAlert(CameraCommand):
    """The hub has ended an alert that it handed over, so what the watcher sees now is new."""

    id: str


@dataclass(frozen=True)
class TakePreview(CameraCommand):
    """Answered by `Preview`, unless the camera has no picture now."""

    width: int = 480  # at most


@dataclass(frozen=True)
class CaptureMissed(CameraCommand):
    """It missed something just now. Answered by `MissedEvent`, then a `Clip` with this id."""

    id: str


@dataclass(frozen=True)
class Stop:
    """Send the cameras' baselines, and end."""


Command = LoadModel | RefusedLogins | CameraCommand | Stop


@dataclass(frozen=True)
class Started:
    """A new watcher, with no model and no cameras, awaits commands."""


@dataclass(frozen=True)
class WatcherHeartbeat:
    """The watcher is alive, and has hung if it says nothing more for this many seconds."""

    patience: float


@dataclass(frozen=True)
class WatcherLoad:
    """What the watcher has lately kept busy."""

    cores: float
    alerting: frozenset[str] = frozenset()  # cameras that must not be moved just now


@dataclass(frozen=True)
class Ready:
    """A model is loaded, and the commands that came with it are carried out."""

    threshold: float
    fingerprint: str
    device: str


@dataclass(frozen=True)
class SecondLookState:
    """The second look's encoder has loaded, or has failed."""

    fault: str  # empty if it works
    host: str = field(default_factory=socket.gethostname)


@dataclass(frozen=True)
class Refused:
    """A command named bad input, or a camera gave some."""

    reason: str
    camera: str | None = None  # with none, it is about the model


@dataclass(frozen=True)
class Lost:
    """From a supervisor: its watcher is gone."""

    reason: str
    watcher: str = ""  # empty for the only watcher of a pool of one


@dataclass(frozen=True)
class Unassigned:
    """From the pool: the camera has left its watcher. The hub answers with a fresh `AddCamera`."""

    camera: str


@dataclass(frozen=True)
class Unplaced:
    """From the pool: no watcher can take the camera just now."""

    camera: str


@dataclass(frozen=True)
class CameraMessage:
    camera: str


@dataclass(frozen=True)
class Health(CameraMessage):
    status: Status


@dataclass(frozen=True)
class SettingsKept(CameraMessage):
    """After it refused an `AddCamera` or `ChangeSettings`: how the watcher has the camera now."""

    settings: CameraSettings | None  # None if it does not have it


@dataclass(frozen=True)
class Losses(CameraMessage):
    """Counts since the camera's last such message."""

    dropped_segments: int = 0
    damaged_frames: int = 0
    reconnects: int = 0
    while_loading: bool = False  # a model or phrases held scoring up, so this is no overload


@dataclass(frozen=True)
class Scored(CameraMessage):
    score: float
    latency: float  # seconds since the segment's last frame was received
    alert_scores: Mapping[str, float] = field(default_factory=dict)  # each open alert's own, by id
    look: LookResult | None = None  # if one was due


@dataclass(frozen=True)
class AlertOpened(CameraMessage):
    id: str  # a UUID, which its end and its clip carry too
    at: float  # Unix time
    score: float
    threshold: float
    description: str
    box: Box | None
    snapshot: bytes | None = field(repr=False)  # JPEG
    features: TimedFeatures  # the lead-in, up to the segment that opened it
    event: str | None = None  # the built-in event or the phrase
    rule: str | None = None
    second_look: LookResult | None = None  # None if it needed none


@dataclass(frozen=True)
class AlertResumed(CameraMessage):
    """The watcher sees the event of an alert that it was handed in `AddCamera`."""

    id: str


@dataclass(frozen=True)
class AlertEnded(CameraMessage):
    id: str
    at: float
    reason: str
    features: TimedFeatures | None  # from the lead-in on; None if another watcher saw the onset


@dataclass(frozen=True)
class Clip(CameraMessage):
    """The video around an alert, already masked. It may come before or after the alert's end."""

    id: str  # of the alert or the `CaptureMissed`
    started_at: float  # Unix time of its first frame
    seconds: float
    codec: str  # FFmpeg's name; only "h264" plays in every browser
    mp4: bytes = field(repr=False)
    shared_with: tuple[str, ...] = ()  # the earlier alerts that overlap this one


@dataclass(frozen=True)
class NoClip(CameraMessage):
    """In place of a `Clip` that could not be masked."""

    id: str
    reason: str
    is_lead_in_masked: bool  # If not, it was cut before the mask came, and must go too.


@dataclass(frozen=True)
class LeadIn(CameraMessage):
    """The clip so far, as an alert opens. It stands in if a crash prevents the whole one."""

    clip: Clip


@dataclass(frozen=True)
class Preview(CameraMessage):
    at: float
    jpeg: bytes = field(repr=False)


@dataclass(frozen=True)
class MissedEvent(CameraMessage):
    """The last half minute. With nothing seen in that time, there are no features and no clip."""

    id: str
    at: float
    snapshot: bytes | None = field(repr=False)
    features: TimedFeatures


@dataclass(frozen=True)
class CalmSample(CameraMessage):
    """Consecutive features, well away from any alert before and after: normal, for retraining."""

    features: TimedFeatures


@dataclass(frozen=True)
class BaselineUpdate(CameraMessage):
    data: bytes = field(repr=False)
    acknowledges: str | None = None  # the `command_id` of the feedback that it now includes


@dataclass(frozen=True)
class Taught(CameraMessage):
    """The alerts that a camera knows to be false, as it starts or after it has forgotten some."""

    false_alarms: tuple[str, ...]


_WatcherMessage = Started | WatcherHeartbeat | WatcherLoad | Ready | Refused | RefusedLogins
Message = _WatcherMessage | SecondLookState | CameraMessage | Lost | Unassigned | Unplaced
Send = Callable[[Message], None]
