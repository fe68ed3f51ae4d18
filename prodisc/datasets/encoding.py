"""Videos to features, with a cache so that nothing is encoded twice.

One thread decodes the next batch of segments while the encoder runs.
"""

import hashlib
import logging
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import TypeVar

import av
import cv2
import numpy as np
from platformdirs import user_cache_path

from prodisc.datasets.examples import CROPS, Example, read_example, record_path, write_example
from prodisc.datasets.labels import Span, Video
from prodisc.encoder import NUMERICS_VERSION, KVCache
from prodisc.encoder.backbone import VIT_B16
from prodisc.encoder.extractor import FeatureExtractor
from prodisc.errors import InputError
from prodisc.features import PICTURE_SIZE, FeatureSpec, Floats, Pixels
from prodisc.settings import Polygon
from prodisc.video.reading import frame_files, read_frames, upright
from prodisc.video.segments import Segment, Segmenter

CACHE_VARIABLE = "PRODISC_CACHE"
FORMAT_VERSION = 1
KEEP_UNUSED_SECONDS = 30 * 24 * 3600

_log = logging.getLogger(__name__)

BATCH_PICTURES = 32
# The customary ten crops: the corners and centre of the picture at this size, and their mirrors.
_CROPPED_FROM = (340, 256)

T = TypeVar("T")


class FeatureCache:
    """The entries of one way of making features. A video is known by its bytes, not by its name."""

    def __init__(
        self,
        spec: FeatureSpec,
        crops: bool,
        ignore: Sequence[Polygon],
        weights: Path | None,
        rotate: int = 0,
        privacy: Sequence[Polygon] = (),
    ) -> None:
        root = Path(os.environ.get(CACHE_VARIABLE) or user_cache_path("prodisc"))
        self._folder = root / f"prodisc-rows-{FORMAT_VERSION}"
        self._spec, self._crops, self._writable = spec, crops, True
        turned = [rotate] if rotate else []  # So that entries from 0.1.0 are still found.
        self._recipe = (
            spec.fingerprint,
            NUMERICS_VERSION,
            _identity(weights),
            crops,
            [*ignore],
            *turned,
            *privacy,
        )

    def entry(self, video: Video) -> Path:
        """Where this video's features are, or will be."""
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
    named = weights or os.environ.get(VIT_B16.variable)
    if not named:
        return None
    try:
        status = Path(named).stat()
    except OSError as error:
        raise InputError(f"{named}: cannot read CLIP weights: {error.strerror}") from None
    return os.path.realpath(named), status.st_size, status.st_mtime_ns


@dataclass(eq=False)
class _Recording:
    """A video on its way through the encoder."""

    video: Video
    rotate: int
    privacy: Sequence[Polygon]
    seconds: float = 0.0
    spans: list[Span] = field(default_factory=list)
    features: list[Floats] = field(default_factory=list)


# One segment in each of its views; an empty cut marks the end of the recording.
_Step = tuple[_Recording, Sequence[Segment]]


def encode_videos(
    videos: Sequence[Video],
    extractor: FeatureExtractor,
    crops: bool,
    ignore: Sequence[Polygon],
    advance: Callable[[float], None],
    rotate: int = 0,
    privacy: Sequence[Polygon] = (),
) -> Iterator[Example]:
    """Each video's example, in order. Short videos share a batch; `advance` is told seconds."""
    views, width = CROPS + 1 if crops else 1, extractor.spec.width
    steps = (
        step for video in videos for step in _cut(_Recording(video, rotate, privacy), views, ignore)
    )
    kv_caches: dict[_Recording, list[KVCache]] = defaultdict(
        lambda: [extractor.encoder.new_memory() for _ in range(views)]
    )
    for batch in _batches_ahead(steps, BATCH_PICTURES // views):
        todo = [one for each, cut in batch if cut for one in zip(kv_caches[each], cut, strict=True)]
        vectors = iter(extractor.extract(todo).reshape(-1, views, width) if todo else ())
        for recording, cut in batch:
            if cut:
                recording.spans.append((cut[0].start, cut[0].end))
                recording.features.append(next(vectors))
                advance(cut[0].end - cut[0].start)
            else:
                del kv_caches[recording]
                values, spans = np.array(recording.features, np.float32), np.array(recording.spans)
                yield Example.of(recording.video, values, spans, recording.seconds or None)


def read_segments(
    video: Video, ignore: Sequence[Polygon], rotate: int = 0, privacy: Sequence[Polygon] = ()
) -> Iterator[Segment]:
    return Segmenter(ignore, privacy).cut_all(read_frames(video.path, video.seconds, rotate))


def _cut(recording: _Recording, views: int, ignore: Sequence[Polygon]) -> Iterator[_Step]:
    segmenters = [Segmenter(ignore, recording.privacy) for _ in range(views)]
    previous = 0.0
    for now, frame in read_frames(recording.video.path, recording.video.seconds, recording.rotate):
        frames = [frame, *_ten_crops(frame)] if views > 1 else [frame]
        cuts = [each.push(now, view) for each, view in zip(segmenters, frames, strict=True)]
        for cut in zip(*cuts, strict=True):  # A batch must not keep its whole frames alive.
            yield recording, [replace(each, full_picture=_no_pictures) for each in cut]
        recording.seconds = now + (now - previous)  # It lasts as long as the one before.
        previous = now
    for cut in zip(*(each.cut_all(()) for each in segmenters), strict=True):
        yield recording, cut
    yield recording, ()


def _no_pictures() -> Pixels:
    raise AssertionError("a second look reads its segment again")


def _ten_crops(frame: av.VideoFrame) -> list[av.VideoFrame]:
    picture = cv2.resize(upright(frame), _CROPPED_FROM, interpolation=cv2.INTER_AREA)
    right, low = (side - PICTURE_SIZE for side in _CROPPED_FROM)
    corners = [(0, 0), (right, 0), (0, low), (right, low), (right // 2, low // 2)]
    crops = [picture[y : y + PICTURE_SIZE, x : x + PICTURE_SIZE] for x, y in corners]
    crops += [crop[:, ::-1] for crop in crops]
    return [av.VideoFrame.from_ndarray(crop.astype(np.uint8, order="C"), "rgb24") for crop in crops]


def _batches_ahead(items: Iterator[T], size: int) -> Iterator[list[T]]:
    """Batches, each gathered in a thread while the one before it is in use."""
    with ThreadPoolExecutor(1, "decode") as pool:
        upcoming = pool.submit(list, islice(items, size))
        while batch := upcoming.result():
            upcoming = pool.submit(list, islice(items, size))
            yield batch
