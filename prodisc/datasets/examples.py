"""A labelled video with its features, and the .npy files that hold them.

Files are not trusted: nothing is unpickled, and nothing is read up front. Ours have a record
beside them of how the features were made, with a checksum of both.
"""

import hashlib
import io
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from prodisc.checksums import BLANK, is_intact, seal
from prodisc.datasets.labels import Video
from prodisc.errors import InputError
from prodisc.features import Features, FeatureSpec, Floats
from prodisc.files import replacing

CROPS = 10
MAX_WIDTH = 16384
# Five crops, ten, or the whole picture and ten.
_VIEW_COUNTS = (CROPS, CROPS + 1, CROPS // 2, 1)

# Far over any extractor's, and far under where a feature vector's squared length overflows.
MAX_VALUE = 1e9


@dataclass(frozen=True)
class Example:
    video: Video
    # The whole picture, then its ten crops if asked; or a .npy file's own crops.
    views: list[Features]
    seconds: float | None = None  # where the footage ends, which may be inside the last segment

    @classmethod
    def of(
        cls, video: Video, values: Floats, spans: NDArray[np.float64], seconds: float | None
    ) -> "Example":
        """From values of shape (segments, views, width)."""
        return cls(video, [Features(view, spans) for view in values.swapaxes(0, 1)], seconds)

    @property
    def values(self) -> Floats:
        """(segments, views, width)"""
        return np.stack([view.values for view in self.views], axis=1)

    @property
    def digest(self) -> str:
        """Recognises these features again, under any name, without telling what they show."""
        return hashlib.sha256(self.views[0].values.tobytes()).hexdigest()[:8]

    @property
    def scored_views(self) -> list[Features]:
        """The views whose scores are averaged: the whole picture alone, where there is one."""
        return self.views[:1] if len(self.views) == CROPS + 1 else self.views

    @property
    def spans(self) -> NDArray[np.float64]:
        """The footage that each feature vector covers: (segments, 2), in seconds."""
        return np.minimum(self.views[0].spans, self.seconds or np.inf)


def open_array(path: Path) -> NDArray[Any]:
    try:
        array: NDArray[Any] = np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    except (ValueError, OverflowError, TokenError) as error:
        raise InputError(f"{path}: not a .npy file of numbers, or cut short ({error})") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{path}: holds {array.dtype}, not numbers")
    return array


def open_features(path: Path, segments_first: bool = False) -> NDArray[Any]:
    """(rows, views, width). A first axis of ten is taken for crops, unless `segments_first`."""
    array = open_array(path)
    if array.size == 0:
        raise InputError(f"{path}: has no rows")
    if array.ndim == 2:
        array = array[:, None]
    elif array.ndim == 3 and not segments_first and len(array) == CROPS and array.shape[1] != CROPS:
        array = array.swapaxes(0, 1)
    if array.ndim != 3 or array.shape[1] not in _VIEW_COUNTS:
        raise InputError(
            f"{path}: has shape {array.shape}; expected (rows, width) or (rows, 10 crops, width)"
        )
    if array.shape[2] > MAX_WIDTH:
        raise InputError(f"{path}: rows are {array.shape[2]} wide; the limit is {MAX_WIDTH}")
    return array


class _Sidecar(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    format_version: Literal[1] = 1
    checksum: str = BLANK
    spec: FeatureSpec = Field(alias="rows")
    seconds: float | None
    spans: list[tuple[float, float]]


def record_path(path: Path) -> Path:
    return path.with_suffix(".rows.json")


def write_example(path: Path, example: Example, spec: FeatureSpec) -> None:
    """The record goes first, so that an interruption never leaves features without one."""
    record = _Sidecar(rows=spec, seconds=example.seconds, spans=example.views[0].spans.tolist())
    array = io.BytesIO()
    np.save(array, example.values if len(example.views) > 1 else example.views[0].values)
    with replacing(record_path(path)) as draft:
        draft.write_bytes(seal(record.model_dump_json(by_alias=True).encode(), array.getvalue()))
    with replacing(path) as draft:
        draft.write_bytes(array.getvalue())


def stored_spec(path: Path) -> FeatureSpec:
    """The kind of features in a file: what its record says, or else foreign."""
    if record := _read_record(path):
        if not record.spec.is_supported:
            raise InputError(f"{path}: extracted by another version; run prodisc-extract again")
        return record.spec
    return FeatureSpec(kind="foreign", width=open_features(path).shape[-1])


def check_fit(path: Path, spec: FeatureSpec) -> None:
    """A file with a record must be of this very kind; a bare one only of this width."""
    found = stored_spec(path)
    if found.width != spec.width or (found.kind != "foreign" and found != spec):
        raise InputError(
            f"{path}: these features do not fit: they are {found.width} wide ({found.kind}), "
            f"and the model's are {spec.width} wide ({spec.kind})"
        )


def read_example(video: Video, path: Path, crops: bool) -> Example:
    """The example of `video`, whose features are in `path`."""
    record = _read_record(path)
    parts = [_read_values(each, crops, ours=bool(record)) for each in video.crop_paths or [path]]
    if len({part.shape for part in parts}) > 1:
        raise InputError(f"{path}: the files of its crops differ in shape")
    values = np.concatenate(parts, axis=1) if len(parts) > 1 else parts[0]
    if record is None:
        return Example.of(video, values, Features.evenly(values, video.seconds).spans, None)
    if (len(record.spans), record.spec.width) != (len(values), values.shape[-1]):
        raise InputError(f"{path}: does not match its record, {record_path(path).name}")
    is_blank = record.checksum == BLANK and not values.any(axis=-1).all()  # from version 0.1.0
    if is_blank or not is_intact(record_path(path).read_bytes(), path.read_bytes()):
        raise InputError(f"{path}: damaged; run prodisc-extract again")
    return Example.of(video, values, np.array(record.spans), record.seconds)


def _read_values(path: Path, crops: bool, ours: bool) -> Floats:
    array = open_features(path, segments_first=ours)
    if array.shape[1] == CROPS + 1 and not crops:
        array = array[:, :1]
    with np.errstate(over="ignore"):
        values = np.array(array, np.float32)
    sound = np.abs(values).max(axis=(1, 2)) <= MAX_VALUE
    if not sound.all():
        raise InputError(
            f"{path}, row {sound.argmin() + 1}: holds NaN, infinity or a value over {MAX_VALUE:g}"
        )
    return values


def _read_record(path: Path) -> _Sidecar | None:
    try:
        return _Sidecar.model_validate_json(record_path(path).read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError:
        raise InputError(
            f"{record_path(path)}: damaged, or from another version; run prodisc-extract again"
        ) from None
