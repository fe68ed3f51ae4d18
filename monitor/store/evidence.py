"""Each alert's snapshot, clip and features: files with an age limit and a disk budget."""

import errno
import math
import os
import re
import shutil
import threading
from collections import Counter, deque
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from monitor.store.io_worker import IOWorker
from prodisc.files import replacing

MAX_UNWRITTEN_BYTES = 256 * 2**20
RECENT_SNAPSHOTS = 64  # stay in memory, so that messages have pictures on a full disk too
UNFITTED_FEATURES = 64  # wait in memory for room, so that their verdicts can still teach
# Left free for the alerts themselves: the smaller of these.
RESERVE_BYTES, RESERVE_SHARE = 200 * 2**20, 0.1

DOUBT_SECONDS = 24 * 3600.0
_SMALLEST_STEP_SECONDS = 1.0


class Piece(StrEnum):
    """The value ends the file's name."""

    PLAYABLE = "h264.mp4"  # a browser's copy of a clip in another codec
    CLIP = "mp4"
    LEAD_IN = "lead-in"  # a clip's beginning, until the whole one comes
    SNAPSHOT = "jpg"
    FEATURES = "rows"


_VIDEOS = (Piece.PLAYABLE, Piece.CLIP, Piece.LEAD_IN)
_OUR_FILE = re.compile(
    rf"(?P<draft>\.\d+\.)?prodisc-(?P<id>[\da-f]{{8}}(-[\da-f]{{4}}){{3}}-[\da-f]{{12}})"
    rf"\.(?P<piece>{'|'.join(map(re.escape, Piece))})"
)


@dataclass(frozen=True)
class Limits:
    seconds: float
    bytes: float


class _File(NamedTuple):
    stamp: float
    size: int


class EvidenceFiles:
    """Any thread may save and read. Files with other names are never touched."""

    def __init__(self, folder: Path, io: IOWorker, limits: Limits, now: float) -> None:
        self._folder, self._io, self.limits = folder, io, limits
        self.stamp = now  # for new files
        self._files: dict[Piece, dict[str, _File]] = {piece: {} for piece in Piece}  # oldest first
        self._sizes: Counter[Piece] = Counter()
        self._unwritten: dict[tuple[str, Piece], bytes] = {}
        self._recent: dict[str, tuple[float, bytes]] = {}  # snapshots, with their stamps
        self._unfitted: dict[str, bytes] = {}  # features
        self._lock = threading.Lock()
        self._take_stock()
        for id in list(self._files[Piece.LEAD_IN]):  # left by a crash
            self._finish_clip(id)

    @property
    def size(self) -> int:
        return sum(self._sizes[piece] for piece in Piece)

    def save(self, id: str, piece: Piece, data: bytes) -> None:
        with self._lock:
            if piece is Piece.SNAPSHOT:
                self._recent[id] = self.stamp, data
                if len(self._recent) > RECENT_SNAPSHOTS:
                    del self._recent[next(iter(self._recent))]
            if sum(map(len, self._unwritten.values())) > MAX_UNWRITTEN_BYTES:
                self._io.complain("keep evidence", "the disk is too slow")
                return
            self._unwritten[id, piece] = data
        self._io.add("keep evidence", lambda: self._write(id, piece, data))

    def finish_clip(self, id: str, shared: str | None = None) -> None:
        """No more will come. The lead-in becomes the clip, unless the whole one was kept.

        `shared` is the alert that the whole one was saved under, if it is another.
        """
        self._io.add("keep evidence", lambda: self._finish_clip(id, shared))

    def discard(self, id: str, piece: Piece) -> None:
        self._io.add(
            "delete evidence", lambda: id in self._files[piece] and self._delete(id, piece)
        )

    def path(self, id: str, piece: Piece) -> Path | None:
        path = self._path(id, piece)
        return path if id in self._files[piece] and path.exists() else None

    def read(self, id: str, piece: Piece) -> bytes | None:
        if data := self._unwritten.get((id, piece)):
            return data
        if piece is Piece.FEATURES and (data := self._unfitted.get(id)):
            return data
        if piece is Piece.SNAPSHOT and (recent := self._recent.get(id)):
            return recent[1]
        try:
            return path.read_bytes() if (path := self.path(id, piece)) else None
        except OSError:
            return None

    def sweep(self, now: float, horizon: float) -> None:
        """Delete what is too old, and what the budget or the disk has no room for."""
        oldest = now - self.limits.seconds
        with self._lock:
            self._recent = {id: kept for id, kept in self._recent.items() if kept[0] >= oldest}
        for piece, files in self._files.items():
            for id, file in list(files.items()):
                if file.stamp < oldest:
                    self._delete(id, piece)
                elif file.stamp > horizon:  # From the future, it would outstay the limit.
                    files[id] = _File(horizon, file.size)
                    os.utime(self._path(id, piece), (horizon, horizon))
        self._make_room(0)
        for id, data in list(self._unfitted.items()):
            self._write(id, Piece.FEATURES, data)

    def _finish_clip(self, id: str, shared: str | None = None) -> None:
        if id not in self._files[Piece.LEAD_IN]:
            return
        if not self._files[Piece.CLIP].keys() & {id, shared}:
            self._path(id, Piece.LEAD_IN).rename(self._path(id, Piece.CLIP))
            file = self._files[Piece.CLIP][id] = self._files[Piece.LEAD_IN][id]
            self._sizes[Piece.CLIP] += file.size
        self._delete(id, Piece.LEAD_IN)

    def _take_stock(self) -> None:
        found = []
        for entry in os.scandir(self._folder) if self._folder.is_dir() else ():
            name = _OUR_FILE.fullmatch(entry.name)
            if name and entry.is_file(follow_symlinks=False):
                if name["draft"]:  # left by a crash
                    Path(entry).unlink()
                else:
                    status = entry.stat()
                    file = _File(status.st_mtime, status.st_size)
                    found.append((file, name["id"], Piece(name["piece"])))
        for file, id, piece in sorted(found):
            self._files[piece][id] = file
            self._sizes[piece] += file.size

    def _write(self, id: str, piece: Piece, data: bytes) -> None:
        if piece is Piece.FEATURES:
            self._unfitted = dict([*self._unfitted.items(), (id, data)][-UNFITTED_FEATURES:])
        try:
            # An alert's pieces age together, however late one is made.
            stamps = [files[id].stamp for files in self._files.values() if id in files]
            stamp = min(stamps, default=self.stamp)
            if len(data) > self.limits.bytes:
                raise OSError(errno.EFBIG, "it is larger than the whole of `keep_gb`")
            if lacking := self._make_room(len(data)):
                if piece in _VIDEOS:
                    raise OSError(errno.ENOSPC, "the disk is nearly full")
                self._free(min(lacking, len(data)), piece)
            with replacing(self._path(id, piece)) as draft:
                draft.write_bytes(data)
                os.utime(draft, (stamp, stamp))
            self._sizes[piece] += len(data) - self._files[piece].get(id, _File(0, 0)).size
            self._files[piece][id] = _File(stamp, len(data))
            if piece is Piece.FEATURES:
                del self._unfitted[id]
        finally:
            with self._lock:
                if self._unwritten.get((id, piece)) is data:
                    del self._unwritten[id, piece]

    def _make_room(self, size: int) -> int:
        """Returns the bytes that the disk still lacks once every clip is gone."""
        while self.size and self.size + size > self.limits.bytes:
            self._free(1, max(Piece, key=lambda piece: self._sizes[piece]))
        self._folder.mkdir(exist_ok=True)
        disk = shutil.disk_usage(self._folder)
        lacking = int(min(RESERVE_BYTES, RESERVE_SHARE * disk.total)) + size - disk.free
        for piece in _VIDEOS:
            lacking -= self._free(lacking, piece)
        return max(lacking, 0)

    def _free(self, wanted: int, piece: Piece) -> int:
        freed, files = 0, self._files[piece]
        while freed < wanted and files:
            freed += self._delete(next(iter(files)), piece)
        return freed

    def _delete(self, id: str, piece: Piece) -> int:
        self._path(id, piece).unlink(missing_ok=True)
        size = self._files[piece].pop(id).size
        self._sizes[piece] -= size
        return size

    def _path(self, id: str, piece: Piece) -> Path:
        return self._folder / f"prodisc-{id}.{piece}"


class RetentionClock:
    """Believes a step of the wall clock only once it has held for a day. It is handed the time.

    Until then the time is somewhere between `earliest` and `latest`: stamp new things with the
    latest and judge their age by the earliest.
    """

    def __init__(self, now: float, wall: float) -> None:
        self._started_at = self._now = now
        self._offset = wall - now
        self._former: deque[tuple[float, float]] = deque()  # when each offset was given up

    def observe(self, now: float, wall: float) -> None:
        if not math.isclose(wall - now, self._offset, rel_tol=0, abs_tol=_SMALLEST_STEP_SECONDS):
            self._former.append((now, self._offset))
            self._offset = wall - now
        self._now = now
        while self._former and now - self._former[0][0] > DOUBT_SECONDS:
            self._former.popleft()

    @property
    def earliest(self) -> float:
        return self._now + min(self._offsets())

    @property
    def latest(self) -> float:
        return self._now + max(self._offsets())

    @property
    def horizon(self) -> float:
        """A stamp past this came from a wrong clock. A machine may boot into the past, so wait."""
        return self.latest if self._now - self._started_at > DOUBT_SECONDS else math.inf

    def _offsets(self) -> list[float]:
        return [self._offset, *(offset for _, offset in self._former)]
