"""What a monitor keeps for retraining: the features behind each verdict, and calm samples.

    DATA_DIR/training/running.safetensors       the model that the monitor runs
    DATA_DIR/training/verdicts/ALERT.rows       one stretch for each verdict
    DATA_DIR/training/calm/CAMERA/TIME.rows     a bounded sample of each camera

Every file is written whole and then renamed, so training can read while the monitor runs.
An alert's evidence holds its features in the same `.rows` format.
"""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeVar

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from prodisc.checksums import is_intact, seal_tensors, tensor_metadata
from prodisc.errors import InputError
from prodisc.features import Floats
from prodisc.files import replacing
from prodisc.settings import CameraSettings

MAX_VERDICTS = 2000
MAX_CALM_PER_CAMERA = 32
MAX_CALM_AGE_SECONDS = 30 * 24 * 3600
MAX_SEGMENTS = 240

_SUFFIX = ".rows"
_METADATA_KEY = "prodisc"
_Header = TypeVar("_Header", bound=BaseModel)

FeedbackLabel = Literal["real", "false", "missed", "calm"]


class Note(BaseModel):
    """What is known about a stretch. Times are Unix times."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    format_version: Literal[1] = 1
    camera: str
    verdict: FeedbackLabel
    start: float  # the verdict is about the segments from here on; earlier ones only lead in
    rows: str  # the fingerprint of the `FeatureSpec`, under its stored name
    settings: CameraSettings = CameraSettings()  # the camera's, at the time
    description: str = ""  # the alert's


@dataclass(frozen=True)
class Stretch:
    note: Note
    times: NDArray[np.float64]  # when each segment ended
    features: Floats  # (segments, width)
    looks: Mapping[int, Floats] = field(default_factory=dict)  # second looks, by segment index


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

    def verdict(self, alert: str) -> Stretch | None:
        """None if it is gone or damaged."""
        try:
            return _read(self._verdict_path(alert))
        except (FileNotFoundError, InputError):
            return None

    def withdraw_verdict(self, alert: str) -> None:
        self._verdict_path(alert).unlink(missing_ok=True)

    def keep_calm(self, stretch: Stretch) -> None:
        """The most crowded sample makes room, so that the rest spread over days and nights."""
        folder = self.folder / "calm" / _file_name(stretch.note.camera)
        now = round(stretch.note.start)
        _write(folder / f"{now:012}{_SUFFIX}", stretch)
        kept = _drop_expired(folder, now)
        if len(times := sorted(kept)) > MAX_CALM_PER_CAMERA:
            kept[times[np.diff(times).argmin() + 1]].unlink()

    def expire_calm(self, now: float) -> None:
        """Also those of cameras that add no more."""
        for folder in self.folder.glob("calm/*"):
            _drop_expired(folder, now)

    def stretches(self) -> Iterator[tuple[Path, Stretch]]:
        """Each camera's calm samples in order of time, then all the verdicts."""
        for path in sorted(self.folder.rglob(f"[!.]*{_SUFFIX}")):
            try:
                yield path, _read(path)
            except FileNotFoundError:  # The monitor has just made room.
                continue

    def _verdict_path(self, alert: str) -> Path:
        return self.folder / "verdicts" / f"{_file_name(alert)}{_SUFFIX}"


def encode_features(
    header: BaseModel,
    times: NDArray[np.float64],
    features: NDArray[np.floating],
    scores: Floats | None = None,
    looks: Mapping[int, Floats] | None = None,
) -> bytes:
    """A `.rows` file: safetensors with one entry a segment, the header as JSON and a checksum."""
    given: dict[str, NDArray[np.number] | None] = {
        "times": times,
        "rows": features,
        "scores": scores,
    }
    if looks:
        given["looked_at"] = np.array(list(looks), np.int32)
        given["looks"] = np.array(list(looks.values()), np.float16)
    arrays = {key: np.ascontiguousarray(each) for key, each in given.items() if each is not None}
    return seal_tensors(safetensors.numpy.save(arrays, {_METADATA_KEY: header.model_dump_json()}))


def decode_features(
    data: bytes, header: type[_Header]
) -> tuple[_Header, NDArray[np.float64], Floats, Floats | None, dict[int, Floats]]:
    """What `encode_features` was given. Raises ValueError if the file is damaged or too new."""
    try:
        arrays = safetensors.numpy.load(data)
        if not (is_intact(data) and all(np.isfinite(each).all() for each in arrays.values())):
            raise ValueError("a damaged .rows file")
        if "about" in arrays:  # An alert's evidence, in format 1.
            text, features = arrays["about"].tobytes().decode(), arrays["values"]
        else:
            text, features = tensor_metadata(data)[_METADATA_KEY], arrays["rows"]
        about = header.model_validate_json(text)
        taken = zip(arrays.get("looked_at", ()), arrays.get("looks", ()), strict=True)
        looks = {int(index): look.astype(np.float32) for index, look in taken}
        return about, arrays["times"], features.astype(np.float32), arrays.get("scores"), looks
    except (safetensors.SafetensorError, KeyError) as error:
        raise ValueError("not a whole .rows file") from error


def _drop_expired(folder: Path, now: float) -> dict[int, Path]:
    """Returns the camera's other calm samples, by time."""
    kept = {int(p.stem): p for p in folder.glob(f"*{_SUFFIX}") if p.stem.isdecimal()}
    for time in [time for time in kept if time < now - MAX_CALM_AGE_SECONDS]:
        kept.pop(time).unlink()
    return kept


def _write(path: Path, stretch: Stretch) -> None:
    """Of a long alert, the beginning is kept: that is what raised it."""
    lead_in = int(np.searchsorted(stretch.times, stretch.note.start))
    first = max(lead_in - MAX_SEGMENTS // 2, 0)
    kept = slice(first, first + MAX_SEGMENTS)
    times = stretch.times[kept].astype(np.float64)
    features = stretch.features[kept].astype(np.float16)
    looks = {at - first: look for at, look in stretch.looks.items() if 0 <= at - first < len(times)}
    with replacing(path) as draft:
        draft.write_bytes(encode_features(stretch.note, times, features, looks=looks))


def _read(path: Path) -> Stretch:
    try:
        note, times, features, _, looks = decode_features(path.read_bytes(), Note)
    except ValueError:
        raise InputError(
            f"{path}: damaged, or from a newer ProDisc Monitor; delete it, or upgrade"
        ) from None
    return Stretch(note, times, features, looks)


def _file_name(name: str) -> str:
    """A name may hold slashes, or differ from another only in case."""
    return hashlib.sha256(name.encode()).hexdigest()[:32]
