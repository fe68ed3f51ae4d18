"""What every source shares: a camera's frames in real time, on a steady clock."""

import math
import threading
from collections import Counter, deque
from collections.abc import Generator
from dataclasses import dataclass
from typing import Literal

import av

from monitor.health import CameraHealth
from monitor.ingest.packet_buffer import PacketBuffer

MAX_DELAY_SECONDS = 3.0  # Decoding that falls further behind than this skips ahead.

Loss = Literal["dropped_segments", "damaged_frames", "reconnects"]


@dataclass(frozen=True, slots=True)
class Picture:
    time: float  # seconds from the camera's first frame
    frame: av.VideoFrame
    received: float  # on the monotonic clock
    after_gap: bool  # the frames before it were lost


class LossCounter:
    """Counts that any thread adds to, and one collects."""

    def __init__(self) -> None:
        self._added: deque[tuple[Loss, int]] = deque()

    def add(self, loss: Loss, count: int = 1) -> None:
        self._added.append((loss, count))

    def collect(self) -> dict[str, int]:
        counts: Counter[str] = Counter()
        while self._added:
            loss, count = self._added.popleft()
            counts[loss] += count
        return +counts


class Source:
    def __init__(self) -> None:
        self.codec = ""  # FFmpeg's name, once connected
        self.flaw = ""  # more about the last failure, such as what is wrong with a file
        self.health = CameraHealth()
        self.losses = LossCounter()
        self.packet_buffer = PacketBuffer()
        self.stopping = threading.Event()
        # Seconds since it last came back from a library. The watcher counts, and the source resets.
        self.busy_for = 0.0

    def pictures(self) -> Generator[Picture, None, None]:
        """One connection's pictures. Ends when `stopping` is set, or raises StreamError."""
        raise NotImplementedError

    def rest(self, seconds: float) -> bool:
        """Wait without seeming to hang, and say whether the source is to go on."""
        self.busy_for = -math.inf
        is_stopped = self.stopping.wait(seconds)
        self.busy_for = 0.0
        return not is_stopped
