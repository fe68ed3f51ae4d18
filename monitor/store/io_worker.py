"""File work on a thread of its own, so that a slow or full disk holds up no alert."""

import logging
import math
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from prodisc.errors import InputError

log = logging.getLogger(__name__)

COMPLAINT_SECONDS = 60.0


class IOWorker:
    """Tasks are done one at a time, in order."""

    def __init__(self) -> None:
        self._worker = ThreadPoolExecutor(1, "io")
        self._failed_at = self._complained_at = -math.inf

    @property
    def failed_lately(self) -> bool:
        return time.monotonic() - self._failed_at < COMPLAINT_SECONDS

    def add(self, what: str, task: Callable[[], object]) -> None:
        """`what` completes "cannot ..." in the log."""
        self._worker.submit(self._do, what, task)

    def complain(self, what: str, why: object) -> None:
        self._failed_at = time.monotonic()
        if self._failed_at - self._complained_at >= COMPLAINT_SECONDS:
            self._complained_at = self._failed_at
            log.error("cannot %s: %s", what, why)

    def wait(self) -> None:
        self._worker.submit(lambda: None).result()

    def close(self) -> None:
        self._worker.shutdown()

    def _do(self, what: str, task: Callable[[], object]) -> None:
        try:
            task()
        except (OSError, InputError, sqlite3.Error) as error:
            self.complain(what, error)
        except Exception:
            log.exception("cannot %s", what)  # The executor would swallow it.
