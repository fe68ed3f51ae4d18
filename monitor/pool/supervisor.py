"""Runs a watcher in another process, and replaces it when it dies or hangs."""

import logging
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import Pipe
from typing import Protocol

from monitor import messages
from monitor.backoff import Backoff
from monitor.processes import python_environment
from monitor.quarantine import CrashAttribution, Quarantine

START_SECONDS = 120.0
EXIT_SECONDS = 2.0
STOP_SECONDS = 5.0
RESTART_SECONDS = (0.5, 30.0)
STEADY_SECONDS = 120.0

# Outside the `monitor` loggers, so that it is redacted: native code prints URLs.
_child_log = logging.getLogger("watcher")


def log_output(line: str) -> None:
    _child_log.warning("watcher: %s", line)


class WatcherLink(Protocol):
    """One watcher's life, on this machine or another. `WatcherProcess` explains the calls."""

    is_ready: bool
    blamed_camera: str | None

    def send(self, commands: Sequence[messages.Command]) -> None: ...
    def relay(self, deliver: messages.Send) -> str: ...
    def kill(self) -> None: ...


class WatcherProcess:
    """Commands and messages cross a private socket, so no password is in an argument list."""

    def __init__(
        self, threads: int | None = None, output: Callable[[str], None] = log_output
    ) -> None:
        """`threads` limits its encoder. `output` gets each line it prints, passwords and all."""
        self.is_ready = False
        self.blamed_camera: str | None = None  # the camera that brought it down
        self._attribution = CrashAttribution()
        self._patience, self._silence = START_SECONDS, 0.0
        self._has_hung = False
        self._ended = threading.Event()
        self._sending = threading.Lock()
        self._link, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "monitor.watcher", str(theirs.fileno())],
                env=python_environment() | ({"OMP_NUM_THREADS": str(threads)} if threads else {}),
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                start_new_session=True,  # Ctrl-C is for the hub, which stops the watcher in order.
            )
        self._output = threading.Thread(target=self._read_output, args=[output], daemon=True)
        self._output.start()
        threading.Thread(target=self._guard, daemon=True).start()

    def send(self, commands: Sequence[messages.Command]) -> None:
        with self._sending, suppress(OSError):  # `relay` reports the death.
            self._link.send(list(commands))

    def relay(self, deliver: messages.Send) -> str:
        """Pass messages on until the child is gone, and say what became of it."""
        with suppress(EOFError, OSError):
            while True:
                self._hear(self._link.recv(), deliver)
        self._ended.set()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(EXIT_SECONDS)
        self.process.kill()
        status = self.process.wait()
        self._output.join(EXIT_SECONDS)
        self.blamed_camera = self._attribution.blamed_camera
        with self._sending:
            self._link.close()
        if self._has_hung:
            return "hung"
        return f"died of signal {-status}" if status < 0 else f"exited with {status}"

    def kill(self) -> None:
        self.process.kill()

    def _hear(self, message: messages.Message, deliver: messages.Send) -> None:
        self._silence = 0.0
        self.is_ready |= isinstance(message, messages.Ready)
        if isinstance(message, messages.WatcherHeartbeat):
            self._patience = message.patience
        else:
            deliver(message)

    def _guard(self) -> None:
        """Counts ticks, not the clock, so that a pause of the whole machine is not a hang."""
        while not self._ended.wait(1):
            self._silence += 1
            if self._silence > self._patience:
                self._has_hung = True
                self.process.kill()

    def _read_output(self, output: Callable[[str], None]) -> None:
        assert self.process.stdout
        with self.process.stdout as lines:
            for line in lines:
                if text := self._attribution.read(line).rstrip():
                    output(text)


class Supervisor:
    def __init__(
        self, deliver: messages.Send, quarantine: Quarantine, spawn: Callable[[], WatcherLink]
    ) -> None:
        """`deliver` is called on the supervisor's own thread."""
        self._deliver, self._quarantine, self._spawn = deliver, quarantine, spawn
        self._link: WatcherLink | None = None
        self._stopping = threading.Event()
        self._spawning = threading.Lock()
        self._writer = ThreadPoolExecutor(1)  # A hung watcher must not block the caller.
        self._thread = threading.Thread(target=self._run, name="supervisor", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def command(self, commands: Sequence[messages.Command]) -> None:
        """Commands to a watcher that has died are lost; its successor says `Started`."""
        if self._link and not self._stopping.is_set():
            now, quarantined = time.monotonic(), self._quarantine.applied_to
            batch = [
                quarantined(c, now) if isinstance(c, messages.AddCamera) else c for c in commands
            ]
            self._writer.submit(self._link.send, batch)

    def stop(self) -> None:
        """Returns once the watcher has ended, and its last messages are delivered."""
        self.command([messages.Stop()])
        with self._spawning:
            self._stopping.set()
        if self._link:
            self._thread.join(STOP_SECONDS if self._link.is_ready else 0)
            self._link.kill()
            self._thread.join(STOP_SECONDS)
        self._writer.shutdown(wait=False, cancel_futures=True)

    def _run(self) -> None:
        backoff = Backoff(*RESTART_SECONDS, STEADY_SECONDS)
        while True:
            try:
                with self._spawning:
                    if self._stopping.is_set():
                        return
                    self._link = link = self._spawn()
                reason = link.relay(self._deliver)
                if link.blamed_camera is not None:
                    self._quarantine.crashed(link.blamed_camera, time.monotonic())
                    reason += f" while reading camera {link.blamed_camera!r}"
            except OSError as error:
                reason = f"could not be started ({error.strerror})"
            if not self._stopping.is_set():
                self._deliver(messages.Lost(reason))
                self._stopping.wait(backoff.failed(time.monotonic()))
