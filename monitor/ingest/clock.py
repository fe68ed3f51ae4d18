"""Turns a camera's timestamps, which jump, wrap and run backwards, into a steady clock."""

import time

# A stamp may step this much further than the time between arrivals: frames come in bursts.
MAX_JUMP_SECONDS = 2.0
# However wrong the stamps' rate, the clock stays this close to the time of arrival.
MAX_DRIFT_SECONDS = 8.0


def unix_time(moment: float) -> float:
    """A moment on the monotonic clock, as the wall clock would now date it."""
    return time.time() - (time.monotonic() - moment)


class StreamClock:
    """Seconds from a camera's first frame, never backwards, across reconnections."""

    def __init__(self) -> None:
        self._time = 0.0
        self._first_received: float | None = None
        self._received = 0.0
        self._stamp: float | None = None

    def reconnected(self) -> None:
        """The next stamp has nothing to do with the last."""
        self._stamp = None

    def time(self, stamp: float, received: float) -> float:
        if self._first_received is None:
            self._first_received = self._received = received
        step = waited = received - self._received
        if self._stamp is not None and 0 < stamp - self._stamp <= waited + MAX_JUMP_SECONDS:
            step = stamp - self._stamp
        self._stamp, self._received = stamp, received
        elapsed = received - self._first_received
        self._time = min(
            max(self._time + step, elapsed - MAX_DRIFT_SECONDS), elapsed + MAX_DRIFT_SECONDS
        )
        return self._time
