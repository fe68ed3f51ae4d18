"""Videos to rows. One thread decodes the next batch of segments while the encoder runs."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice
from typing import TypeVar

import av
import cv2
import numpy as np

from prodisc.encoder import KVCache
from prodisc.encoder.extractor import FeatureExtractor
from prodisc.features import PICTURE_SIZE, Floats
from prodisc.settings import Polygon
from prodisc.training.arrays import CROPS
from prodisc.training.examples.example import Example
from prodisc.training.labels import Span, Video
from prodisc.video.reading import read_frames, upright
from prodisc.video.segments import Segment, Segmenter

BATCH_PICTURES = 32
# The customary ten crops: the corners and centre of the picture at this size, and their mirrors.
_CROPPED_FROM = (340, 256)

T = TypeVar("T")


@dataclass(eq=False)
class _Recording:
    """A video on its way through the encoder."""

    video: Video
    seconds: float = 0.0
    spans: list[Span] = field(default_factory=list)
    rows: list[Floats] = field(default_factory=list)


# One segment in each of its views; an empty cut marks the end of the recording.
_Step = tuple[_Recording, Sequence[Segment]]


def encode_videos(
    videos: Sequence[Video],
    maker: FeatureExtractor,
    crops: bool,
    ignore: Sequence[Polygon],
    advance: Callable[[float], None],
) -> Iterator[Example]:
    """Each video's example, in order. Short videos share a batch; `advance` is told seconds."""
    views = CROPS + 1 if crops else 1
    steps = (step for video in videos for step in _cut(_Recording(video), views, ignore))
    memories: dict[_Recording, list[KVCache]] = defaultdict(
        lambda: [maker.encoder.new_memory() for _ in range(views)]
    )
    for batch in _batches_ahead(steps, BATCH_PICTURES // views):
        jobs = [job for each, cut in batch if cut for job in zip(memories[each], cut, strict=True)]
        rows = iter(maker.rows(jobs).reshape(-1, views, maker.spec.width) if jobs else ())
        for recording, cut in batch:
            if cut:
                recording.spans.append((cut[0].start, cut[0].end))
                recording.rows.append(next(rows))
                advance(cut[0].end - cut[0].start)
            else:
                del memories[recording]
                values, spans = np.array(recording.rows, np.float32), np.array(recording.spans)
                yield Example.of(recording.video, values, spans, recording.seconds or None)


def _cut(recording: _Recording, views: int, ignore: Sequence[Polygon]) -> Iterator[_Step]:
    segmenters = [Segmenter(ignore) for _ in range(views)]
    previous = 0.0
    for time, frame in read_frames(recording.video.path, recording.video.seconds):
        frames = [frame, *_ten_crops(frame)] if views > 1 else [frame]
        cuts = [each.push(time, view) for each, view in zip(segmenters, frames, strict=True)]
        yield from ((recording, cut) for cut in zip(*cuts, strict=True))
        recording.seconds = time + (time - previous)  # It lasts as long as the frame before it.
        previous = time
    for cut in zip(*(each.cut_all(()) for each in segmenters), strict=True):
        yield recording, cut
    yield recording, ()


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
