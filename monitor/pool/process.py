"""One watcher process, as the hub sees it."""

import logging
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing import Pipe

from monitor.messages import Command, Message, Ready, Send, WatcherHeartbeat
from monitor.processes import python_environment
from monitor.quarantine import CrashAttribution

START_SECONDS = 120.0
EXIT_SECONDS = 2.0

# Outside the `monitor` loggers, so that it is redacted: native code prints URLs.
_child_log = logging.getLogger("watcher")


def log_output(line: str) -> None:
    _child_log.warning("watcher: %s", line)


class Child:
    """Commands and messages cross a private socket, so no password is in an argument list."""

    def __init__(self, output: Callable[[str], None] = log_output) -> None:
        """`output` gets each line that it prints, passwords and all."""
        self.is_ready = False
        self.culprit: str | None = None  # the camera that brought it down
        self._inquest = CrashAttribution()
        self._patience, self._silence = START_SECONDS, 0.0
        self._has_hung = False
        self._ended = threading.Event()
        self._sending = threading.Lock()
        self._link, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "monitor.watcher", str(theirs.fileno())],
                env=python_environment(),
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

    def send(self, commands: Sequence[Command]) -> None:
        with self._sending, suppress(OSError):  # `relay` reports the death.
            self._link.send(list(commands))

    def relay(self, deliver: Send) -> str:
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
        self.culprit = self._inquest.culprit
        with self._sending:
            self._link.close()
        if self._has_hung:
            return "hung"
        return f"died of signal {-status}" if status < 0 else f"exited with {status}"

    def kill(self) -> None:
        self.process.kill()

    def _hear(self, message: Message, deliver: Send) -> None:
        self._silence = 0.0
        self.is_ready |= isinstance(message, Ready)
        if isinstance(message, WatcherHeartbeat):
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
                if text := self._inquest.read(line).rstrip():
                    output(text)
