"""Keeps what each camera has learnt, across watchers and restarts."""

import hashlib
from pathlib import Path

from monitor.store.io_worker import IOWorker
from prodisc.files import replacing


class Learnt:
    """The bytes are the detector's own, and carry its format version."""

    def __init__(self, folder: Path, chores: IOWorker) -> None:
        self._folder, self._chores = folder, chores
        self._latest: dict[str, bytes] = {}  # so that a new watcher gets it on a full disk too

    def load(self, camera: str) -> bytes | None:
        try:
            return self._latest.get(camera) or self._path(camera).read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            self._chores.complain(f"read what camera {camera!r} had learnt", error)
            return None

    def save(self, camera: str, data: bytes) -> None:
        self._latest[camera] = data
        self._chores.add(f"keep what camera {camera!r} has learnt", lambda: self._write(camera))

    def _write(self, camera: str) -> None:
        with replacing(self._path(camera)) as draft:
            draft.write_bytes(self._latest[camera])

    def _path(self, camera: str) -> Path:
        # A name may hold slashes, or differ from another only in case.
        return self._folder / hashlib.sha256(camera.encode()).hexdigest()
