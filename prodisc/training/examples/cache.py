"""Keeps the rows of every video that was encoded, so that nothing is encoded twice."""

import hashlib
import logging
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from prodisc.encoder import NUMERICS_VERSION
from prodisc.encoder.weights import WEIGHTS_VARIABLE
from prodisc.errors import InputError
from prodisc.features import FeatureSpec
from prodisc.settings import Polygon
from prodisc.training.examples.example import Example
from prodisc.training.examples.stored import read_example, record_path, write_example
from prodisc.training.labels import Video
from prodisc.video.reading import frame_files

CACHE_VARIABLE = "PRODISC_CACHE"
FORMAT_VERSION = 1
KEEP_UNUSED_SECONDS = 30 * 24 * 3600

_log = logging.getLogger(__name__)


class FeatureCache:
    """The entries of one way of making rows. A video is known by its bytes, not by its name."""

    def __init__(
        self, spec: FeatureSpec, crops: bool, ignore: Sequence[Polygon], weights: Path | None
    ) -> None:
        root = Path(os.environ.get(CACHE_VARIABLE) or user_cache_path("prodisc"))
        self._folder = root / f"prodisc-rows-{FORMAT_VERSION}"
        self._spec, self._crops, self._writable = spec, crops, True
        self._recipe = (spec.fingerprint, NUMERICS_VERSION, _identity(weights), crops, [*ignore])

    def entry(self, video: Video) -> Path:
        """Where this video's rows are, or will be."""
        is_frames = video.path.is_dir()
        key = hashlib.sha256(repr((self._recipe, video.seconds if is_frames else None)).encode())
        try:
            for path in frame_files(video.path) if is_frames else [video.path]:
                with path.open("rb") as file:
                    key.update(hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise InputError(f"{video.path}: cannot be read: {error.strerror}") from None
        return self._folder / f"{key.hexdigest()[:32]}.npy"

    def read(self, entry: Path, video: Video) -> Example | None:
        """None for an entry that is missing or damaged, which is then made again."""
        files = [entry, record_path(entry)]
        if not all(map(os.path.exists, files)):
            return None
        with suppress(OSError):  # A read-only cache still serves.
            for path in files:
                os.utime(path)
        with suppress(InputError):
            return read_example(video, entry, self._crops)
        return None

    def write(self, entry: Path, example: Example) -> None:
        """A full or read-only disk costs the next run some time, but never this run's result."""
        if not self._writable:
            return
        try:
            write_example(entry, example, self._spec)
        except (InputError, OSError) as error:
            self._writable = False
            _log.warning("Features are not being cached (set %s): %s", CACHE_VARIABLE, error)

    def drop_unused(self) -> None:
        with suppress(OSError):  # Another run may be tidying too.
            for path in self._folder.iterdir():
                if time.time() - path.stat().st_mtime > KEEP_UNUSED_SECONDS:
                    path.unlink()


def _identity(weights: Path | None) -> tuple[str, int, int] | None:
    """Tells weights files apart without loading one. None stands for the published file."""
    named = weights or os.environ.get(WEIGHTS_VARIABLE)
    if not named:
        return None
    try:
        status = Path(named).stat()
    except OSError as error:
        raise InputError(f"{named}: cannot read CLIP weights: {error.strerror}") from None
    return os.path.realpath(named), status.st_size, status.st_mtime_ns
