"""A camera's privacy masks over time, and the queue that paints them into clips."""

import math
import pickle
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import NamedTuple

import av

from monitor.ingest.transcode import MASKING_SECONDS, MaskJob
from monitor.processes import python_environment
from prodisc.settings import CameraSettings, Polygon, unturned

MAX_WAITING_CLIPS = 32
MAX_WAITING_BYTES = 128 * 2**20
STOP_SECONDS = 2.0  # A watcher is given little more to stop in.
_LINGER_SECONDS = 5.0  # A segment is dated by the frame after its last, which may come late.
_FORMER_MASK_SECONDS = 3600.0  # far longer than any packet is buffered or queued
_COMMAND = (sys.executable, "-P", "-m", "monitor.ingest.transcode")


class _Mask(NamedTuple):
    polygons: tuple[Polygon, ...]
    rotate: int  # of the picture that they were drawn on
    until: float = math.inf


class PrivacyMasks:
    """A new mask also hides what is already buffered, and a removed one what was seen under it."""

    def __init__(self) -> None:
        self._masks = [_Mask((), 0)]

    def change(self, settings: CameraSettings, now: float) -> bool:
        """Whether these settings hide other pixels than the last did."""
        *former, current = self._masks
        new = _Mask(settings.privacy, settings.rotate if settings.privacy else 0)
        if new != current:
            recent = [each for each in former if now - each.until < _FORMER_MASK_SECONDS]
            self._masks = [*recent, current._replace(until=now + _LINGER_SECONDS), new]
        return new != current

    def since(self, moment: float, like: av.VideoFrame) -> frozenset[Polygon]:
        """What to hide, unturned, in frames like this that arrived at `moment` or later."""
        return frozenset(
            polygon
            for mask in self._masks
            if mask.until >= moment
            for polygon in unturned(mask.polygons, round((like.rotation - mask.rotate) / 90))
        )


class MaskResult(NamedTuple):
    mp4: bytes = b""
    fault: str = ""  # why there is none


class _Waiting(NamedTuple):
    future: Future[MaskResult]
    size: int
    done: Callable[[MaskResult], None]


class ClipMasker:
    """One per watcher. It masks one clip at a time in a child process, through pipes alone.

    Call it from one thread. Results come in the order of their jobs, and only within `deliver`.
    """

    def __init__(self) -> None:
        self._worker = ThreadPoolExecutor(1, "clip masker")
        self._waiting: deque[_Waiting] = deque()

    def has_room(self, job: MaskJob, share: float = 1.0) -> bool:
        """Whether it fits into this share of the queue."""
        sizes = [_size(job), *(each.size for each in self._waiting if each.size)]
        return len(sizes) <= share * MAX_WAITING_CLIPS and sum(sizes) <= share * MAX_WAITING_BYTES

    def submit(self, job: MaskJob, done: Callable[[MaskResult], None]) -> None:
        self._waiting.append(_Waiting(self._worker.submit(_mask, job), _size(job), done))

    def refuse(self, done: Callable[[MaskResult], None]) -> None:
        """It waits its turn, because the clip's lead-in may be in the queue."""
        future: Future[MaskResult] = Future()
        future.set_result(MaskResult(fault="too many clips were waiting to be masked"))
        self._waiting.append(_Waiting(future, 0, done))

    def deliver(self) -> None:
        while self._waiting and self._waiting[0].future.done():
            first = self._waiting.popleft()
            first.done(first.future.result())

    def finish(self, seconds: float = STOP_SECONDS) -> None:
        """Deliver what can be masked in this time, and give up the rest."""
        deadline = time.monotonic() + seconds
        while self._waiting:
            future, _, done = self._waiting.popleft()
            if wait([future], max(0, deadline - time.monotonic())).done:
                done(future.result())
            else:
                future.cancel()
                done(MaskResult(fault="the monitor stopped before the clip was masked"))


def _size(job: MaskJob) -> int:
    return sum(len(packet.data) for packet in job.packets)


def _mask(job: MaskJob) -> MaskResult:
    try:
        mp4 = subprocess.run(
            _COMMAND,
            input=pickle.dumps(job),
            env=python_environment(),
            capture_output=True,
            timeout=MASKING_SECONDS,
            check=True,
        ).stdout
    except subprocess.TimeoutExpired:
        return MaskResult(fault=f"masking the clip took more than {MASKING_SECONDS:.0f} s")
    except subprocess.CalledProcessError as error:
        return MaskResult(fault=f"masking the clip failed with exit status {error.returncode}")
    except OSError as error:
        return MaskResult(fault=f"masking the clip could not start: {error.strerror}")
    return MaskResult(mp4, "" if mp4 else "the clip has no undamaged frame to mask")
