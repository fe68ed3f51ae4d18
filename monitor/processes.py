"""What the monitor's processes ask of Linux: child processes, the `data_dir` lock and systemd."""

import ctypes
import fcntl
import math
import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from prodisc.errors import InputError

BEAT_SECONDS = 5.0
_PR_SET_PDEATHSIG = 1


def python_environment() -> dict[str, str]:
    """For a child that imports the same code as this process."""
    return os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}


def die_with_the_parent() -> None:
    """Called by the child. The kernel then ends it even if it has hung."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


@contextmanager
def claiming(data_dir: Path) -> Iterator[None]:
    """Make the folder and hold it. The kernel lets go when the process ends, however it ends."""
    try:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(data_dir, os.O_RDONLY)  # No file, so a full disk cannot stop us.
    except OSError as error:
        raise InputError(f"data_dir {data_dir}: cannot be written: {error.strerror}") from None
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"data_dir {data_dir}: another monitor is using it; "
                "stop that one, or give this one its own data_dir"
            ) from None
        except OSError as error:
            raise InputError(
                f"data_dir {data_dir}: cannot be locked ({error.strerror}); use a local disk"
            ) from None
        yield
    finally:
        os.close(descriptor)


class Watchdog:
    """Tells systemd that the monitor is alive. Does nothing under any other parent."""

    def __init__(self) -> None:
        self._address = os.environ.get("NOTIFY_SOCKET", "")
        self._beaten_at = -math.inf

    def beat(self, now: float) -> None:
        """Call often from the hub's loop, so that systemd restarts a hub that has hung."""
        if self._address and now - self._beaten_at >= BEAT_SECONDS:
            self._beaten_at = now
            is_abstract = self._address.startswith("@")
            address = "\0" + self._address[1:] if is_abstract else self._address
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
                link.sendto(b"READY=1\nWATCHDOG=1", socket.MSG_DONTWAIT, address)
