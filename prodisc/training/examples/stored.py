"""Examples in .npy files. Ours have a record beside them of how and when each row was made."""

from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from prodisc.errors import InputError
from prodisc.features import CAMERA_FEATURES, CLIP_FEATURES, Features, FeatureSpec, Floats
from prodisc.files import replacing
from prodisc.training.arrays import CROPS, open_features
from prodisc.training.examples.example import Example
from prodisc.training.labels import Video

# Far over any extractor's, and far under where a row's squared length overflows.
MAX_VALUE = 1e9


class _Record(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    format_version: Literal[1] = 1
    rows: FeatureSpec
    seconds: float | None
    spans: list[tuple[float, float]]


def record_path(path: Path) -> Path:
    return path.with_suffix(".rows.json")


def write_example(path: Path, example: Example, spec: FeatureSpec) -> None:
    """The record goes first, so that an interruption never leaves rows without one."""
    record = _Record(rows=spec, seconds=example.seconds, spans=example.views[0].spans.tolist())
    with replacing(record_path(path)) as draft:
        draft.write_text(record.model_dump_json(), encoding="utf-8")
    with replacing(path) as draft, draft.open("wb") as file:
        np.save(file, example.values if len(example.views) > 1 else example.views[0].values)


def stored_spec(path: Path) -> FeatureSpec:
    """The kind of rows in a file: what its record says, or else foreign."""
    if record := _read_record(path):
        if record.rows.kind != "foreign" and record.rows not in (CAMERA_FEATURES, CLIP_FEATURES):
            raise InputError(f"{path}: extracted by another version; run prodisc-extract again")
        return record.rows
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
    """The example of `video`, whose rows are in `path`."""
    record = _read_record(path)
    parts = [_read_values(each, crops, ours=bool(record)) for each in video.crop_paths or [path]]
    if len({part.shape for part in parts}) > 1:
        raise InputError(f"{path}: the files of its crops differ in shape")
    values = np.concatenate(parts, axis=1) if len(parts) > 1 else parts[0]
    if record is None:
        return Example.of(video, values, Features.evenly(values, video.seconds).spans, None)
    if (len(record.spans), record.rows.width) != (len(values), values.shape[-1]):
        raise InputError(f"{path}: does not match its record, {record_path(path).name}")
    return Example.of(video, values, np.array(record.spans), record.seconds)


def _read_values(path: Path, crops: bool, ours: bool) -> Floats:
    array = open_features(path, rows_first=ours)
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


def _read_record(path: Path) -> _Record | None:
    try:
        return _Record.model_validate_json(record_path(path).read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError:
        raise InputError(
            f"{record_path(path)}: damaged, or from another version; run prodisc-extract again"
        ) from None
