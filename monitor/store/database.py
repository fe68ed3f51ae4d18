"""One SQLite file, written by its own thread so that a lock or a full disk stops nobody."""

import logging
import os
import sqlite3
import threading
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from prodisc.errors import InputError

log = logging.getLogger(__name__)

APPLICATION_ID = int.from_bytes(b"PDsc")
LOCK_PATIENCE_SECONDS = 0.1
RETRY_SECONDS = 1.0
FLUSH_SECONDS = 2.0
MAX_UNWRITTEN = 200_000
MAX_PER_COMMIT = 1000
OLDEST_SQLITE = (3, 31, 0)  # the first with generated columns
_MAX_IDLE_LOG_BYTES = 4 * 2**20
_PASSING_FAULTS = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL", "SQLITE_IOERR")
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB")

Statement = tuple[str, Sequence[object]]


class Database:
    def __init__(self, path: Path, migrations: Sequence[str], is_precious: bool = True) -> None:
        """Migration N is the script that makes version N + 1. Refuses a file it cannot trust.

        A precious file is checked whole at the start, and each commit survives a power cut.
        """
        self._path, self._migrations, self._is_precious = path, migrations, is_precious
        self.fault: str | None = None  # why writes are waiting
        self._connection: sqlite3.Connection | None = None
        self._unwritten: list[Sequence[Statement]] = []
        self._queued = self.written = 0  # tickets
        self._is_closing = False
        self._changed = threading.Condition()
        _check_usable(path)
        try:
            self._connection = self._open()
        except sqlite3.Error as error:
            if error.sqlite_errorname.startswith(_DAMAGE):
                raise self._refusal(f"is damaged ({error})") from None
            if not error.sqlite_errorname.startswith(_PASSING_FAULTS):
                version = sqlite3.sqlite_version
                raise InputError(f"{path}: cannot be opened by SQLite {version}: {error}") from None
            self._report(str(error))
        self._thread = threading.Thread(target=self._run, name=path.name, daemon=True)
        self._thread.start()

    def write(self, *statements: Statement) -> int:
        """Commit all of these or none, soon and in order. Returns a ticket for `wait`."""
        with self._changed:
            if len(self._unwritten) < MAX_UNWRITTEN:
                self._unwritten.append(statements)
                self._queued += 1
                self._changed.notify_all()
                if len(self._unwritten) == MAX_UNWRITTEN:
                    log.error("%s: too much is waiting to be written; dropping more", self._path)
            return self._queued

    def wait(self, ticket: int | None = None) -> bool:
        """Until that write, or every write so far, is committed (True) or is held up (False)."""
        with self._changed:
            last = self._queued if ticket is None else ticket
            self._changed.wait_for(lambda: self.written >= last or self.fault, FLUSH_SECONDS)
            return self.written >= last and self._connection is not None

    def read(self, query: str, *parameters: object) -> list[Any]:
        with closing(sqlite3.connect(self._path)) as connection:
            return connection.execute(query, parameters).fetchall()

    def close(self) -> None:
        with self._changed:
            self._is_closing = True
            self._changed.notify_all()
        self._thread.join()
        if self._unwritten:
            log.error("%s: stopped with %d change(s) unwritten", self._path, len(self._unwritten))
        if self._connection:
            self._connection.close()

    def _open(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._path, LOCK_PATIENCE_SECONDS, check_same_thread=False)
        try:
            version = self._checked_version(connection)
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute(f"PRAGMA journal_size_limit = {_MAX_IDLE_LOG_BYTES}")
            connection.execute(f"PRAGMA synchronous = {'FULL' if self._is_precious else 'NORMAL'}")
            for number, script in enumerate(self._migrations[version:], version + 1):
                connection.executescript(
                    f"BEGIN IMMEDIATE; {script}; PRAGMA application_id = {APPLICATION_ID};"
                    f"PRAGMA user_version = {number}; COMMIT"
                )
        except BaseException:
            connection.close()
            raise
        return connection

    def _checked_version(self, connection: sqlite3.Connection) -> int:
        """Only reads, so that a file that is refused stays as it was."""
        [[owner]] = connection.execute("PRAGMA application_id")
        [[version]] = connection.execute("PRAGMA user_version")
        [[tables]] = connection.execute("SELECT count(*) FROM sqlite_master")
        if (tables or version) and owner != APPLICATION_ID:
            raise self._refusal("belongs to another program")
        if version > len(self._migrations):
            raise InputError(f"{self._path}: was written by a newer ProDisc Monitor; upgrade")
        if self._is_precious and connection.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
            raise self._refusal("is damaged")
        return int(version)

    def _refusal(self, cause: str) -> InputError:
        return InputError(f"{self._path}: {cause}; restore it, or move it away to start afresh")

    def _run(self) -> None:
        while True:
            with self._changed:
                if self.fault:
                    self._changed.wait_for(lambda: self._is_closing, RETRY_SECONDS)
                else:
                    self._changed.wait_for(lambda: self._unwritten or self._is_closing)
                batch, is_closing = self._unwritten[:MAX_PER_COMMIT], self._is_closing
            fault = self._commit(batch)
            with self._changed:
                self._report(fault)
                if not fault:
                    del self._unwritten[: len(batch)]
                    self.written += len(batch)
                self._changed.notify_all()
                if is_closing and (fault or not self._unwritten):
                    return

    def _commit(self, batch: Sequence[Sequence[Statement]]) -> str | None:
        try:
            self._connection = self._connection or self._open()
            with self._connection:
                for statements in batch:
                    for statement in statements:
                        self._connection.execute(*statement)
        except (sqlite3.Error, InputError) as error:
            return str(error)
        return None

    def _report(self, fault: str | None) -> None:
        if fault and not self.fault:
            log.error("%s: cannot be written (%s); changes wait in memory", self._path, fault)
        elif self.fault and not fault:
            log.info("%s: can be written again", self._path)
        self.fault = fault


def _check_usable(path: Path) -> None:
    """SQLite would report these as it reports damage."""
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        needed = ".".join(map(str, OLDEST_SQLITE))
        raise InputError(
            f"this Python has SQLite {sqlite3.sqlite_version}, and the monitor needs {needed} or "
            "newer; use another Python, such as conda-forge's, or the container"
        )
    for each in (path.parent, path, Path(f"{path}-wal"), Path(f"{path}-shm")):
        if each.exists() and not os.access(each, os.W_OK):
            raise InputError(f"{each}: is read-only for this user; check its owner, mode and mount")
