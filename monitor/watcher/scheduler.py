"""Segments waiting for the encoder: bounded for each camera, and served in turn."""

import threading
from collections import deque
from collections.abc import Hashable
from typing import Generic, TypeVar

MAX_WAITING = 6  # per camera, which bounds the delay at 3 s
URGENT_SHARE = 8  # Under overload an urgent camera gets this many turns to another's one.

Owner = TypeVar("Owner", bound=Hashable)
Item = TypeVar("Item")


class Scheduler(Generic[Owner, Item]):
    """Stride scheduling: each owner's next turn is due a step ahead, and urgent steps are short."""

    def __init__(self) -> None:
        self._queues: dict[Owner, deque[tuple[Item, float]]] = {}  # none is empty
        self._due: dict[Owner, float] = {}
        self._round = 0.0
        self._is_woken = False
        self._changed = threading.Condition()

    def put(self, owner: Owner, item: Item, is_urgent: bool = False) -> bool:
        """Whether the owner's oldest item was dropped to make room."""
        step = 1 / URGENT_SHARE if is_urgent else 1.0
        with self._changed:
            queue = self._queues.setdefault(owner, deque(maxlen=MAX_WAITING))
            was_full = len(queue) == MAX_WAITING
            queue.append((item, step))
            due = self._round + step
            self._due[owner] = min(due, self._due.get(owner, due))
            self._changed.notify()
        return was_full

    def take(self, limit: int, timeout: float) -> list[tuple[Owner, Item]]:
        """Up to `limit` items, each owner's in order."""
        batch: list[tuple[Owner, Item]] = []
        with self._changed:
            self._changed.wait_for(lambda: self._queues or self._is_woken, timeout)
            self._is_woken = False
            while self._queues and len(batch) < limit:
                owner = min(self._due, key=self._due.__getitem__)
                self._round, queue = self._due.pop(owner), self._queues[owner]
                batch.append((owner, queue.popleft()[0]))
                if queue:
                    self._due[owner] = self._round + queue[-1][1]
                else:
                    del self._queues[owner]
        return batch

    def wake(self) -> None:
        """Make `take` return now, even with nothing."""
        with self._changed:
            self._is_woken = True
            self._changed.notify()

    def discard(self, owner: Owner) -> None:
        with self._changed:
            self._queues.pop(owner, None)
            self._due.pop(owner, None)
