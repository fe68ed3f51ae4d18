"""Finds which camera crashed a watcher, and quarantines one that keeps doing so.

A crash in native code leaves only `faulthandler`'s report, which gives the thread's number. So
the watcher writes each thread's number and name to its output, where the hub reads both.
"""

import json
import math
import os
import re
import sys
import threading
from dataclasses import dataclass, replace
from pathlib import Path

from monitor.messages import AddCamera

THREAD_PREFIX = "camera "
STRIKES = 3
FORGIVEN_SECONDS = 600.0  # of running without a crash
QUARANTINE_SECONDS = 1800.0

_MARK = "\x1e"
_CRASHED_THREAD = re.compile(r"Current thread (0x[0-9a-f]+)")


def announce_threads() -> None:
    """In the watcher: each thread started from now on says who it is."""

    def announce(*_: object) -> None:
        sys.setprofile(None)
        _write(threading.get_ident(), threading.current_thread().name)

    threading.setprofile(announce)


def blame(camera: str) -> None:
    """In the watcher, just before it gives up."""
    _write(None, THREAD_PREFIX + camera)


def _write(thread: int | None, name: str) -> None:
    os.write(sys.stderr.fileno(), f"{_MARK}{json.dumps([thread, name])}\n".encode())


class CrashAttribution:
    """Reads one watcher's output."""

    def __init__(self) -> None:
        self._names: dict[int | None, str] = {}
        self._crashed: int | None = None

    @property
    def blamed_camera(self) -> str | None:
        name = self._names.get(self._crashed, "")
        return name.removeprefix(THREAD_PREFIX) if name.startswith(THREAD_PREFIX) else None

    def read(self, line: str) -> str:
        """What is left of the line for people."""
        if announced := re.search(rf'{_MARK}(\[(?:\d+|null), ".*"\])$', line):
            thread, name = json.loads(announced[1])
            self._names[thread] = name
            return line[: announced.start()]
        if crashed := _CRASHED_THREAD.match(line):
            self._crashed = int(crashed[1], 16)
        return line


@dataclass
class CrashHistory:
    """One camera's crashes: a state machine that is handed the time."""

    _strikes: int = 0
    _free_at: float = -math.inf

    def crashed(self, now: float) -> None:
        self._strikes = self._strikes + 1 if now - self._free_at < FORGIVEN_SECONDS else 1
        self._free_at = now + (QUARANTINE_SECONDS if self._strikes >= STRIKES else 0)

    def quarantined_for(self, now: float) -> float:
        return max(0.0, self._free_at - now)


class Quarantine:
    """All supervisors share one, so that a camera's history follows it from watcher to watcher."""

    def __init__(self) -> None:
        self._histories: dict[str, tuple[str | Path, CrashHistory]] = {}

    def applied_to(self, added: AddCamera, now: float) -> AddCamera:
        source, history = self._histories.get(added.camera, (None, CrashHistory()))
        if source != added.source:  # Another stream starts with a clean history.
            self._histories[added.camera] = (added.source, history := CrashHistory())
        return replace(added, quarantined_for=history.quarantined_for(now))

    def crashed(self, camera: str, now: float) -> None:
        if camera in self._histories:
            self._histories[camera][1].crashed(now)
