"""`scores.db`: each camera's highest score of every second, for a week."""

import sqlite3
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from monitor.store.alerts_db import Curve
from monitor.store.database import Database

KEPT_MINUTES = 7 * 24 * 60

# Oldest first. To change the schema add a script; never edit one.
MIGRATIONS = (
    """
    CREATE TABLE minutes (
        camera TEXT NOT NULL,
        slot INTEGER NOT NULL,  -- the minute's place in a ring, which bounds the table
        minute INTEGER NOT NULL,
        peaks BLOB NOT NULL,
        PRIMARY KEY (camera, slot)
    ) WITHOUT ROWID
    """,
)

_PEAK = np.dtype("<u2")  # 0 is a second with no score
_FULL_SCALE = 2**16 - 1
_NEXT_CAMERA = "SELECT min(camera) FROM minutes WHERE camera > ?"
_FORGET = """DELETE FROM minutes
    WHERE camera = ?1 AND (SELECT max(minute) FROM minutes WHERE camera = ?1) < ?2"""


@dataclass
class _Minute:
    number: int
    peaks: NDArray[np.uint16] = field(default_factory=lambda: np.zeros(60, _PEAK))


class Scores:
    """A minute overwrites the same minute of the week before, so no clock step empties it."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._current: dict[str, _Minute] = {}

    def add(self, camera: str, time: float, score: float) -> None:
        number, second = divmod(int(time), 60)
        minute = self._current.get(camera)
        if minute and minute.number == number + 1:
            second = 0  # It came late. Starting its minute again would erase the rest of that.
        elif minute is None or minute.number != number:
            self._write(camera)
            is_new = minute and minute.number < number  # Otherwise: a restart, or a clock step.
            minute = _Minute(number) if is_new else self._read(camera, number)
            self._current[camera] = minute
        minute.peaks[second] = max(round(score * _FULL_SCALE), 1, minute.peaks[second])

    def between(self, camera: str, since: float, until: float) -> Curve:
        """Seconds without a score are left out."""
        query = "SELECT minute, peaks FROM minutes WHERE camera = ? AND minute BETWEEN ? AND ?"
        current = self._current.get(camera)
        minutes = dict(self._database.read(query, camera, since // 60, until // 60))
        if current:
            minutes[current.number] = current.peaks.tobytes()
        numbers = sorted(minutes)
        peaks = np.frombuffer(b"".join(minutes[number] for number in numbers), _PEAK)
        times = (np.array(numbers, np.float64)[:, None] * 60 + np.arange(60)).ravel()
        wanted = (peaks > 0) & (times >= since) & (times <= until)
        return times[wanted], peaks[wanted].astype(np.float32) / np.float32(_FULL_SCALE)

    def flush(self) -> None:
        for camera in list(self._current):
            self._write(camera)

    def forget_removed(self, cameras: Container[str], now: float) -> None:
        """Drop each other camera's history, once it is all over a week old."""
        for camera in [name for name in list(self._current) if name not in cameras]:
            self._write(camera)
            del self._current[camera]
        camera = ""
        while camera := self._database.read(_NEXT_CAMERA, camera)[0][0]:
            if camera not in cameras:
                self._database.write((_FORGET, (camera, now // 60 - KEPT_MINUTES)))

    def _read(self, camera: str, number: int) -> _Minute:
        query = "SELECT peaks FROM minutes WHERE camera = ? AND slot = ? AND minute = ?"
        with suppress(sqlite3.Error):  # A first start on a full disk has no table.
            for [peaks] in self._database.read(query, camera, number % KEPT_MINUTES, number):
                return _Minute(number, np.frombuffer(peaks, _PEAK).copy())
        return _Minute(number)

    def _write(self, camera: str) -> None:
        if minute := self._current.get(camera):
            row = camera, minute.number % KEPT_MINUTES, minute.number, minute.peaks.tobytes()
            self._database.write(("REPLACE INTO minutes VALUES (?, ?, ?, ?)", row))
