"""What every kind of receiver has in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field

from monitor.config import Config, Receiver
from monitor.store import Alert

TIMEOUT_SECONDS = 10.0


@dataclass
class Notification:
    """One change of an alert, on its way to one receiver."""

    alert: Alert
    queued_at: float
    ticket: int = 0  # of the write that stores it
    rejected_at: float = math.inf  # for the first time
    # Where one URL has several recipients: a digest for each that needs no retry.
    delivered: set[str] = field(default_factory=set)


@dataclass
class SinkContext:
    """What a message needs besides its alert."""

    config: Config  # replaced at a reload
    snapshot: Callable[[str], bytes | None]  # by the alert's id


class DeliveryError(Exception):
    """The receiver is down or busy, so every message waits. The text holds no secret."""

    def __init__(self, cause: str, retry_after: float = 0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class RejectedError(DeliveryError):
    """The fault may lie with this very message, so those of other alerts go ahead."""


class Sink(ABC):
    """Speaks to one receiver, from one thread."""

    def __init__(self, receiver: Receiver, context: SinkContext) -> None:
        self._receiver, self._context = receiver, context
        self.firing: dict[str, Alert] = {}  # by id, in a sink that keeps repeating them
        self.refuses_pictures = False  # whether the latest had to be left out

    @abstractmethod
    def send(self, notification: Notification) -> None:
        """Returns once the receiver has it, or raises DeliveryError."""

    def refresh(self) -> None:  # noqa: B027 (most have nothing to do)
        """Called first, then twice a minute and after a reload. May raise DeliveryError."""

    def close(self) -> None:  # noqa: B027
        """Called last."""
