"""Second looks at a recording, taken when a scorer asks and cached beside its features.

Which segments need one depends on the model, so the video is read again for those not yet seen.
"""

import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import safetensors.numpy

from prodisc.checksums import is_intact, seal_tensors, tensor_metadata
from prodisc.encoder.backbone import VIT_L14
from prodisc.encoder.second_look import SecondLookEncoder
from prodisc.errors import InputError
from prodisc.features import Floats, SecondLooks, stored_looks
from prodisc.files import replacing
from prodisc.video.crops import CROP_VERSION
from prodisc.video.segments import Segment

_log = logging.getLogger(__name__)


@cache
def shared_encoder(device: str, weights: Path | None) -> SecondLookEncoder | None:
    """Weights that were named must load. Without a download, scoring goes on."""
    try:
        return SecondLookEncoder(device, weights)
    except InputError as error:
        if weights or os.environ.get(VIT_L14.variable):
            raise
        _log.warning("No second look, so alerts need a stricter first score: %s", error)
        return None


class VideoLooks:
    def __init__(
        self,
        entry: Path,
        segments: Callable[[], Iterator[Segment]],
        encoder: Callable[[], SecondLookEncoder | None],
    ) -> None:
        """`entry` is the video's in the feature cache."""
        self._entry, self._segments, self._encoder = entry, segments, encoder

    def __call__(self, index: int) -> Floats | None:
        path = self._entry.with_suffix(f".look{CROP_VERSION}-{index}")
        with suppress(OSError):
            if is_intact(data := path.read_bytes(), required=True):
                with suppress(OSError):  # A read-only cache still serves.
                    os.utime(path)
                return safetensors.numpy.load(data)["look"].astype(np.float32)
        if not (encoder := self._encoder()):
            return None
        look = encoder.encode(_reader.segment(self._entry, self._segments, index).second_look())
        with suppress(OSError, InputError), replacing(path) as draft:
            draft.write_bytes(seal_tensors(safetensors.numpy.save({"look": look.astype("f2")})))
        return look


def looks_path(features: Path) -> Path:
    return features.with_suffix(".looks.safetensors")


def write_looks(features: Path, looks: Mapping[int, Floats], digest: str) -> None:
    """Keeps them beside an extracted .npy file, whose features have this digest."""
    arrays = {str(index): look.astype("f2") for index, look in looks.items()}
    with replacing(looks_path(features)) as draft:
        draft.write_bytes(seal_tensors(safetensors.numpy.save(arrays), **_about(digest)))


def read_looks(features: Path, digest: str) -> SecondLooks | None:
    """None if there is no such file, as beside features from version 0.1.0."""
    try:
        data = looks_path(features).read_bytes()
    except FileNotFoundError:
        return None
    if not (
        is_intact(data, required=True) and _about(digest).items() <= tensor_metadata(data).items()
    ):
        raise InputError(
            f"{looks_path(features)}: damaged, or not made with {features.name} by this version; "
            "run prodisc-extract again"
        )
    arrays = safetensors.numpy.load(data)
    return stored_looks({int(at): arrays[at].astype(np.float32) for at in sorted(arrays, key=int)})


def _about(digest: str) -> dict[str, str]:
    return {"format_version": "1", "crop_version": str(CROP_VERSION), "features": digest}


class _Reader:
    """Only the latest video stays open, however many examples are kept."""

    def __init__(self) -> None:
        self._entry: Path | None = None
        self._segments: Iterator[tuple[int, Segment]] = iter(())
        self._index = 0

    def segment(self, entry: Path, read: Callable[[], Iterator[Segment]], index: int) -> Segment:
        if entry != self._entry or index <= self._index:
            self._entry, self._segments = entry, enumerate(read())
        self._index = index
        for reached, segment in self._segments:
            if reached == index:
                return segment
        raise InputError("the video has changed while it was being scored")


_reader = _Reader()
