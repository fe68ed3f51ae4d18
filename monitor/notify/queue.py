"""Which of a receiver's messages to try next, and when: a state machine that is handed the time."""

import math
from dataclasses import dataclass

from monitor.backoff import Backoff
from monitor.notify.sink import DeliveryError, RejectedError
from monitor.store import Alert

RETRY_SECONDS = (0.5, 30.0)
REJECTED_SECONDS = 3 * 24 * 3600.0


@dataclass
class Notification:
    alert: Alert
    queued_at: float
    ticket: int = 0  # of the write that stores it
    rejected_at: float = math.inf  # for the first time

    def is_hopeless(self, now: float) -> bool:
        return now - self.rejected_at >= REJECTED_SECONDS


class Queue:
    """An alert's letters stay in order. One that is rejected holds up only its own alert's."""

    def __init__(self) -> None:
        self._fresh: dict[str, list[Notification]] = {}
        self._rejected: dict[str, list[Notification]] = {}
        self._count = 0
        self.retry_now()

    def __len__(self) -> int:
        return self._count

    def letters(self) -> list[Notification]:
        groups = [*self._rejected.values(), *self._fresh.values()]
        return [letter for group in groups for letter in group]

    def add(self, letter: Notification) -> None:
        id = letter.alert.id
        (self._rejected.get(id) or self._fresh.setdefault(id, [])).append(letter)
        self._count += 1

    def remove(self, letter: Notification) -> None:
        for groups in (self._fresh, self._rejected):
            if letter in (group := groups.get(letter.alert.id, [])):
                group.remove(letter)
                self._count -= 1
                if not group:
                    del groups[letter.alert.id]

    def oldest(self) -> Notification:
        return next(iter((self._rejected or self._fresh).values()))[0]

    def next(self) -> tuple[Notification | None, float]:
        """The letter to try, and the time from which to try it."""
        if self._fresh:
            return next(iter(self._fresh.values()))[0], self._retry_at if self._is_down else 0
        return self.oldest() if self._rejected else None, self._retry_at

    def retry_now(self) -> None:
        # A try may take long, and that is no sign of a steady receiver.
        self._backoff = Backoff(*RETRY_SECONDS, steady=math.inf)
        self._retry_at, self._is_down = -math.inf, False

    def failed(self, letter: Notification, error: DeliveryError, now: float) -> None:
        self._retry_at = now + max(self._backoff.failed(now), error.retry_after)
        self._is_down = not isinstance(error, RejectedError)
        id = letter.alert.id
        if not self._is_down and (
            group := self._fresh.pop(id, None) or self._rejected.pop(id, None)
        ):
            letter.rejected_at = min(letter.rejected_at, now)
            self._rejected[id] = group
