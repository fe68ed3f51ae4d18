"""A camera's last half minute of packets, from which clips are cut."""

import math
import threading
from collections import deque
from dataclasses import dataclass, field

from monitor.ingest.packets import Coding, Packet

KEPT_SECONDS = 35.0
MAX_BYTES = 32 * 2**20
_NEARLY_FULL = 0.8
_PACKET_OVERHEAD = 200  # bytes, so that tiny packets are bounded too


@dataclass
class _Group:
    """A keyframe and the packets that depend on it."""

    coding: Coding
    start: float
    packets: list[Packet] = field(default_factory=list)
    size: int = 0


class PacketBuffer:
    """One thread records and any may cut. Times are those of arrival, on the monotonic clock."""

    def __init__(self) -> None:
        self._groups: deque[_Group] = deque()
        self._size = 0
        self.held_from = math.inf  # A pending clip starts here, which may be longer ago.
        self._lock = threading.RLock()

    def record(self, coding: Coding, packet: Packet) -> None:
        groups = self._groups
        with self._lock:
            if packet.is_keyframe:
                groups.append(_Group(coding, packet.received))
            elif not groups or groups[-1].coding is not coding:
                return
            size = len(packet.data) + _PACKET_OVERHEAD
            groups[-1].packets.append(packet)
            groups[-1].size += size
            self._size += size
            oldest = min(packet.received - KEPT_SECONDS, self.held_from)
            while self._size > MAX_BYTES or (len(groups) > 1 and groups[1].start <= oldest):
                self._size -= groups.popleft().size

    def is_about_to_lose(self, moment: float) -> bool:
        """A very high bit rate fills the buffer in less time than a whole clip takes."""
        with self._lock:
            is_oldest_needed = len(self._groups) < 2 or self._groups[1].start > moment
            return is_oldest_needed and self._size > _NEARLY_FULL * MAX_BYTES

    def coding_at(self, moment: float) -> Coding | None:
        """That of the connection that saw `moment`."""
        with self._lock:
            begun = (group.coding for group in reversed(self._groups) if group.start <= moment)
            return next(begun, None)

    def cut(self, start: float, moment: float, end: float) -> tuple[Coding, list[Packet]] | None:
        """From the keyframe before `start` to `end`, within the connection that saw `moment`."""
        with self._lock:
            if not (coding := self.coding_at(moment)):
                return None
            groups = [group for group in self._groups if group.coding is coding]
            while len(groups) > 1 and groups[1].start <= start:
                del groups[0]
            packets = [each for group in groups for each in group.packets if each.received <= end]
        return (coding, packets) if packets[-1].received >= start else None
