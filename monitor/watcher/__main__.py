"""A watcher as the hub's child process. The one argument is the descriptor of their socket."""

import ctypes
import faulthandler
import os
import resource
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue

from monitor.messages import Command, Started
from monitor.processes import die_with_the_parent
from monitor.quarantine import announce_threads, blame

TRIM_SECONDS = 20.0


def main() -> None:
    # A service manager signals the whole group, and the hub still needs our last messages.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    die_with_the_parent()
    with suppress(ValueError):  # The usual 1,024 descriptors are too few for a large site.
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    faulthandler.enable(all_threads=True)
    announce_threads()
    link = Connection(int(sys.argv[1]))
    commands: SimpleQueue[list[Command]] = SimpleQueue()
    threading.Thread(target=_receive, args=[link.recv, commands.put], daemon=True).start()
    threading.Thread(target=_return_freed_memory, daemon=True).start()
    link.send(Started())
    # These take seconds, in which the hub may die.
    from monitor.watcher.camera import CameraFaultError
    from monitor.watcher.watcher import Watcher

    watcher = Watcher(link.send)
    try:
        watcher.obey(commands.get())
        while watcher.is_running:
            watcher.step()
            for _ in range(commands.qsize()):  # However many more come, scoring gets its turn.
                watcher.obey(commands.get())
    except CameraFaultError as error:
        print(error, file=sys.stderr, flush=True)
        blame(error.camera)
        os._exit(1)


def _receive(read: Callable[[], list[Command]], deliver: Callable[[list[Command]], None]) -> None:
    with suppress(EOFError, OSError):
        while True:
            deliver(read())
    os._exit(1)  # The hub is gone.


def _return_freed_memory() -> None:
    """glibc would keep all that the model's loading and the largest batch ever needed."""
    while trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        time.sleep(TRIM_SECONDS)
        trim(0)


if __name__ == "__main__":
    # An ordinary exit would tear libraries down under threads that are still inside them.
    try:
        main()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
