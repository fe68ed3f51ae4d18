"""What every kind of receiver has in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from monitor.config import Config, Receiver
from monitor.store import Alert

TIMEOUT_SECONDS = 10.0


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

    @abstractmethod
    def send(self, alert: Alert) -> None:
        """Returns once the receiver has it, or raises DeliveryError."""

    def refresh(self) -> None:  # noqa: B027 (most have nothing to do)
        """Called first, then twice a minute and after a reload. May raise DeliveryError."""

    def close(self) -> None:  # noqa: B027
        """Called last."""
