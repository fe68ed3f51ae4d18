"""Takes second looks on a thread of its own, so that no camera waits for another's."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from monitor.messages import LookResult
from prodisc.encoder.passes import use_one_core
from prodisc.encoder.second_look import SecondLookEncoder
from prodisc.features import Floats, Pixels

THREAD_NAME = "second look"
MAX_WAITING = 16  # A camera asks for one at a time.
DEADLINE_SECONDS = 5.0  # from a segment's last frame, so this bounds the delay of an alert
RETRY_SECONDS = 300.0  # between attempts to load the weights


@dataclass(eq=False)
class Look:
    pictures: Callable[[], Pixels]
    urgency: float
    received: float  # its segment's last frame, on the monotonic clock
    embeddings: Floats | None = None
    result: LookResult | None = None  # None while it is awaited


class SecondLookWorker:
    """Loads the encoder, then serves the most urgent look first. No call to it blocks."""

    def __init__(self, device: str, weights: Path | None, wake: Callable[[], None]) -> None:
        """`wake` is called from the worker's thread whenever a look is done."""
        self.device, self.weights, self._wake = device, weights, wake
        self.fault: str | None = None  # why looks are unavailable; empty once they work
        self._encoder: SecondLookEncoder | None = None
        self._waiting: list[Look] = []
        self._is_closed = False
        self._changed = threading.Condition()
        threading.Thread(target=self._run, name=THREAD_NAME, daemon=True).start()

    def submit(self, look: Look) -> None:
        with self._changed:
            if not self._encoder:
                look.result = LookResult.UNAVAILABLE if self.fault else LookResult.LOADING
                return
            self._waiting.append(look)
            if len(self._waiting) > MAX_WAITING:
                self.give_up(min(self._waiting, key=lambda each: each.urgency))
            self._changed.notify()

    def is_settled(self, look: Look, now: float) -> bool:
        """Whether it has its result. Past the deadline, even one under way is given up."""
        if now - look.received >= DEADLINE_SECONDS:
            self.give_up(look)
        return look.result is not None

    def give_up(self, look: Look) -> None:
        self._settle(look, LookResult.OVERLOADED)

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()

    def _settle(self, look: Look, result: LookResult, embeddings: Floats | None = None) -> None:
        with self._changed:
            if look in self._waiting:
                self._waiting.remove(look)
            if look.result is None:
                look.embeddings, look.result = embeddings, result

    def _run(self) -> None:
        use_one_core()
        while not (self._encoder or self._is_closed):
            try:
                self._encoder, self.fault = SecondLookEncoder(self.device, self.weights), ""
            except Exception as error:  # Also a GPU that is out of memory.
                self.fault = str(error) or type(error).__name__
                with self._changed:
                    self._changed.wait_for(lambda: self._is_closed, RETRY_SECONDS)
        while self._encoder and (look := self._next()):
            try:
                self._settle(look, LookResult.TAKEN, self._encoder.encode(look.pictures()))
                self.fault = ""
            except Exception as error:  # The first stage must go on alerting.
                self.fault = str(error) or type(error).__name__
                self._settle(look, LookResult.UNAVAILABLE)
            self._wake()

    def _next(self) -> Look | None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._is_closed)
            if self._is_closed:
                return None
            look = max(self._waiting, key=lambda each: each.urgency)
            self._waiting.remove(look)
            return look
