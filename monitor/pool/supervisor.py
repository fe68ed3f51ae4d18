"""Runs a watcher in another process, and replaces it when it dies or hangs."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

from monitor import messages
from monitor.backoff import Backoff
from monitor.pool.precautions import Precautions
from monitor.pool.process import Child

STOP_SECONDS = 5.0
RESTART_SECONDS = (0.5, 30.0)
STEADY_SECONDS = 120.0


class Link(Protocol):
    """One watcher's life, on this machine or another. `Child` explains the calls."""

    is_ready: bool
    culprit: str | None

    def send(self, commands: Sequence[messages.Command]) -> None: ...
    def relay(self, deliver: messages.Send) -> str: ...
    def kill(self) -> None: ...


class Supervisor:
    def __init__(
        self, deliver: messages.Send, precautions: Precautions, spawn: Callable[[], Link] = Child
    ) -> None:
        """`deliver` is called on the supervisor's own thread."""
        self._deliver, self._precautions, self._spawn = deliver, precautions, spawn
        self._child: Link | None = None
        self._stopping = threading.Event()
        self._spawning = threading.Lock()
        self._writer = ThreadPoolExecutor(1)  # A hung child must not block the caller.
        self._thread = threading.Thread(target=self._run, name="supervisor", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def command(self, commands: Sequence[messages.Command]) -> None:
        """Commands to a watcher that has died are lost; its successor says `Started`."""
        if self._child and not self._stopping.is_set():
            self._writer.submit(self._child.send, list(map(self._precautions.vetted, commands)))

    def stop(self) -> None:
        """Returns once the watcher has ended, and its last messages are delivered."""
        self.command([messages.Stop()])
        with self._spawning:
            self._stopping.set()
        if self._child:
            self._thread.join(STOP_SECONDS if self._child.is_ready else 0)
            self._child.kill()
            self._thread.join(STOP_SECONDS)
        self._writer.shutdown(wait=False, cancel_futures=True)

    def _run(self) -> None:
        backoff = Backoff(*RESTART_SECONDS, STEADY_SECONDS)
        while True:
            try:
                with self._spawning:
                    if self._stopping.is_set():
                        return
                    child = self._spawn()
                    if logins := self._precautions.logins:
                        child.send([logins])
                    self._child = child
                reason = child.relay(self._receive)
                if child.culprit is not None:
                    self._precautions.crashed(child.culprit)
                    reason += f" while reading camera {child.culprit!r}"
            except OSError as error:
                reason = f"could not be started ({error.strerror})"
            if not self._stopping.is_set():
                self._deliver(messages.Lost(reason))
                self._stopping.wait(backoff.failed(time.monotonic()))

    def _receive(self, message: messages.Message) -> None:
        if isinstance(message, messages.RefusedLogins):
            self._precautions.keep(message)
        self._deliver(message)
