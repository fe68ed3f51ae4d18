"""What a monitor keeps for retraining: the rows behind each verdict, and samples of calm ones.

    DATA_DIR/training/running.safetensors       the model that the monitor runs
    DATA_DIR/training/verdicts/ALERT.rows       one stretch for each verdict
    DATA_DIR/training/calm/CAMERA/TIME.rows     a bounded sample of each camera

Every file is written whole and then renamed, so training can read while the monitor runs.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, ValidationError

from prodisc.errors import InputError
from prodisc.features import Floats
from prodisc.files import replacing
from prodisc.settings import CameraSettings

MAX_VERDICTS = 2000
MAX_CALM_PER_CAMERA = 32
MAX_CALM_AGE_SECONDS = 30 * 24 * 3600
MAX_ROWS = 240

_SUFFIX = ".rows"
_METADATA_KEY = "prodisc"

Verdict = Literal["real", "false", "missed", "calm"]


class Note(BaseModel):
    """What is known about a stretch. Times are Unix times."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    format_version: Literal[1] = 1
    camera: str
    verdict: Verdict
    start: float  # the verdict is about the rows from here on; earlier ones only lead in
    rows: str  # the fingerprint of their `FeatureSpec`
    settings: CameraSettings = CameraSettings()  # the camera's, at the time
    description: str = ""  # the alert's


@dataclass(frozen=True)
class Stretch:
    note: Note
    times: NDArray[np.float64]  # when each row's segment ended
    rows: Floats  # (segments, width)


class Archive:
    """The monitor writes it, and prodisc-train reads it. Writing raises OSError or InputError."""

    def __init__(self, data_dir: Path) -> None:
        self.folder = data_dir / "training"
        self.running_model = self.folder / "running.safetensors"

    def keep_running_model(self, content: bytes) -> None:
        with replacing(self.running_model) as draft:
            draft.write_bytes(content)

    def keep_verdict(self, alert: str, stretch: Stretch) -> None:
        """A later verdict on the same alert replaces this one. The oldest make room."""
        path = self._verdict_path(alert)
        _write(path, stretch)
        others = set(path.parent.glob(f"[!.]*{_SUFFIX}")) - {path}
        if len(others) >= MAX_VERDICTS:
            min(others, key=lambda each: each.stat().st_mtime).unlink()

    def withdraw_verdict(self, alert: str) -> None:
        self._verdict_path(alert).unlink(missing_ok=True)

    def keep_calm(self, stretch: Stretch) -> None:
        """The most crowded sample makes room, so that the rest spread over days and nights."""
        folder = self.folder / "calm" / _file_name(stretch.note.camera)
        now = round(stretch.note.start)
        _write(folder / f"{now:012}{_SUFFIX}", stretch)
        kept = {int(p.stem): p for p in folder.glob(f"*{_SUFFIX}") if p.stem.isdecimal()}
        for time in [time for time in kept if time < now - MAX_CALM_AGE_SECONDS]:
            kept.pop(time).unlink()
        if len(times := sorted(kept)) > MAX_CALM_PER_CAMERA:
            kept[times[np.diff(times).argmin() + 1]].unlink()

    def stretches(self) -> Iterator[tuple[Path, Stretch]]:
        """Each camera's calm samples in order of time, then all the verdicts."""
        for path in sorted(self.folder.rglob(f"[!.]*{_SUFFIX}")):
            try:
                yield path, _read(path)
            except FileNotFoundError:  # The monitor has just made room.
                continue

    def _verdict_path(self, alert: str) -> Path:
        return self.folder / "verdicts" / f"{_file_name(alert)}{_SUFFIX}"


def _write(path: Path, stretch: Stretch) -> None:
    """Of a long alert, the beginning is kept: that is what raised it."""
    lead_in = int(np.searchsorted(stretch.times, stretch.note.start))
    first = max(lead_in - MAX_ROWS // 2, 0)
    kept = slice(first, first + MAX_ROWS)
    arrays: dict[str, NDArray[np.floating]] = {
        "times": np.array(stretch.times[kept], np.float64),
        "rows": np.array(stretch.rows[kept], np.float16),
    }
    with replacing(path) as draft:
        metadata = {_METADATA_KEY: stretch.note.model_dump_json()}
        draft.write_bytes(safetensors.numpy.save(arrays, metadata))


def _read(path: Path) -> Stretch:
    try:
        with safetensors.safe_open(path, "np") as file:
            note = Note.model_validate_json((file.metadata() or {}).get(_METADATA_KEY, ""))
            return Stretch(note, file.get_tensor("times"), file.get_tensor("rows").astype("f4"))
    except (safetensors.SafetensorError, ValidationError):
        raise InputError(
            f"{path}: damaged, or from a newer ProDisc Monitor; delete it, or upgrade"
        ) from None


def _file_name(name: str) -> str:
    """A name may hold slashes, or differ from another only in case."""
    return hashlib.sha256(name.encode()).hexdigest()[:32]
