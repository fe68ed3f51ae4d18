"""Reads `DATA`, and gives its features: from .npy files, the cache, or the encoder."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

from prodisc.datasets.encoding import FeatureCache, encode_videos, read_segments
from prodisc.datasets.examples import Example, check_fit, read_example, stored_spec
from prodisc.datasets.labels import Video, normal_folders, read_sorted, read_table
from prodisc.datasets.published import find_published
from prodisc.datasets.second_looks import VideoLooks, read_looks, shared_encoder
from prodisc.encoder.extractor import FeatureExtractor
from prodisc.errors import InputError
from prodisc.features import CAMERA_FEATURES, FeatureSpec
from prodisc.settings import Polygon
from prodisc.terminal import progress_bar
from prodisc.video.reading import probe

Split = Literal["train", "test"]

MAX_FAULTS_SHOWN = 20
# Published features drop the frames that do not fill a last snippet.
LATE_EVENT_SECONDS = 1.0


def read_data(data: Path, split: Split = "train") -> list[Video]:
    """The videos of `data`. The split matters only where `data` has splits."""
    if not data.exists():
        raise InputError(f"{data}: no such file or folder")
    if not data.is_dir():
        return read_table(data)
    if table := _named(data, "labels.csv") or _named(data, f"{split}.csv"):
        return read_table(table)
    if published := find_published(data):
        return published(split)
    if normal_folders(data):
        return read_sorted(data)
    raise InputError(
        f"{data}: has no labels.csv, no {split}.csv and no normal/ subfolder, "
        "and no list of UCF-Crime or ShanghaiTech"
    )


def has_splits(data: Path) -> bool:
    """Whether `data` sets some videos apart for testing."""
    if not data.is_dir() or _named(data, "labels.csv"):
        return False
    return bool(_named(data, "train.csv") or _named(data, "test.csv") or find_published(data))


def _named(folder: Path, name: str) -> Path | None:
    return next((path for path in sorted(folder.iterdir()) if path.name.lower() == name), None)


def infer_spec(videos: Sequence[Video]) -> FeatureSpec:
    """The spec of the stored features among `videos`, or else a camera's."""
    stored = next((video for video in videos if video.is_features), None)
    return stored_spec(stored.path) if stored else CAMERA_FEATURES


def stream_examples(
    videos: Sequence[Video],
    spec: FeatureSpec,
    crops: bool = False,
    *,
    ignore: Sequence[Polygon] = (),
    privacy: Sequence[Polygon] = (),
    rotate: int = 0,
    device: str = "auto",
    weights: Path | None = None,
    second_look_weights: Path | None = None,
) -> Iterator[Example]:
    """Each video's example, in order and one at a time. All the files are checked first."""
    if (ignore or privacy) and (crops or any(video.is_features for video in videos)):
        flag = "--ignore" if ignore else "--privacy"
        raise InputError(f"{flag} masks whole pictures, so it cannot apply to features or crops")
    if rotate and any(video.is_features for video in videos):
        raise InputError("--rotate turns pictures, so it cannot apply to features")
    cache = FeatureCache(spec, crops, ignore, weights, rotate, privacy)
    lengths: dict[Video, float] = {}  # of those that must be encoded

    def locate_features(video: Video) -> Path:
        if video.is_features:
            check_fit(video.path, spec)
            return video.path
        if spec.kind == "foreign":
            raise InputError(
                f"{video.path}: is not a .npy file. The model takes {spec.width}-wide features "
                "from another extractor, which cannot be made from video here"
            )
        entry = cache.entry(video)
        if cache.read(entry, video) is None:
            lengths[video] = probe(video.path, video.seconds)
        return entry

    entries = _check_all(videos, locate_features)
    fresh = [video for video in videos if video in lengths]
    cache.drop_unused()
    with progress_bar("Encoding" if fresh else "Reading", sum(lengths.values()) or None) as advance:
        encoded: Iterator[Example] = iter(())
        if fresh:
            extractor = FeatureExtractor(spec, device, weights)
            encoded = encode_videos(fresh, extractor, crops, ignore, advance, rotate, privacy)
        for video, entry in zip(videos, entries, strict=True):
            if video in lengths:
                example = next(encoded)
                cache.write(entry, example)
            else:
                example = read_example(video, entry, crops)
            _check_events(example)
            if spec.kind == "camera" and not video.is_features:
                segments = partial(read_segments, video, ignore, rotate, privacy)
                looks = VideoLooks(
                    entry, segments, partial(shared_encoder, device, second_look_weights)
                )
                example.views[0] = replace(example.views[0], second_looks=looks, segments=segments)
            elif spec.kind == "camera":
                stored = read_looks(video.path, example.digest)
                example.views[0] = replace(example.views[0], second_looks=stored)
            yield example


def _check_all(videos: Sequence[Video], check: Callable[[Video], Path]) -> list[Path]:
    """Names every bad file at once, before any long work starts."""
    results, faults = [], []
    with progress_bar("Checking", len(videos)) as advance:
        for video in videos:
            try:
                results.append(check(video))
            except InputError as error:
                faults.append(str(error))
            advance(1)
    if len(faults) > MAX_FAULTS_SHOWN:
        faults[MAX_FAULTS_SHOWN:] = [f"and {len(faults) - MAX_FAULTS_SHOWN} more"]
    if faults:
        raise InputError("\n".join(faults))
    return results


def _check_events(example: Example) -> None:
    video, length = example.video, example.spans[-1, 1]
    advice = "Events are in seconds"
    if video.is_features:
        advice += ", and pooled features need the video's length in a labels file's seconds column"
    for start, _ in video.events or ():
        if start > length + LATE_EVENT_SECONDS:
            raise InputError(
                f"{video.path}: ends at {length:.1f} s, before its event at {start:g} s. {advice}"
            )
