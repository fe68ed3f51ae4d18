"""UCF-Crime and ShanghaiTech as they are published: videos, frame folders or features.

Mirrors arrange the folders in many ways, so files are matched to the official lists by name alone.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from prodisc.datasets.examples import open_array, open_features
from prodisc.datasets.labels import Span, Video, read_text, recordings, walk
from prodisc.errors import InputError
from prodisc.video.reading import frame_files, frame_rate

SNIPPET_FRAMES = 16
UCF_RATE = 30.0
SHANGHAI_RATE = 24.0

_UCF_NAME = re.compile(r"[A-Za-z_]+\d{3}_x264")
_UCF_LISTS = {"train": "anomaly_train.txt", "test": "anomaly_test.txt"}
# The ProDisc-VAD authors' lists, for either data set. The pickles beside them are never opened.
_PAPER_LISTS = {"train": "train_split_10crop.txt", "test": "test_split_10crop.txt"}
_CROP = re.compile(r"__?\d\.npy$")
_UCF_ANNOTATIONS = "temporal_anomaly_annotation"
# The scene, then three digits for a normal video or four for an abnormal one.
_SHANGHAI_NAME = re.compile(r"(?<!\d)(\d\d)_(\d{3,4})(?!\d)")
_SHANGHAI_MASKS = "test_frame_mask"


def find_published(root: Path) -> Callable[[str], list[Video]] | None:
    """What reads a split of the data set under `root`, if there is one."""
    files = [path for _, paths in walk(root) for path in paths]
    lists = [path for path in files if path.suffix.lower() in (".txt", ".list")]
    if any(path.name.lower() in _UCF_LISTS.values() for path in lists):
        return partial(_read_ucf, root, lists)
    papers = [path for path in lists if path.name.lower() in _PAPER_LISTS.values()]
    is_ucf = {bool(_UCF_NAME.search(read_text(path))) for path in papers}
    if len(is_ucf) > 1:
        raise InputError(f"{root}: has lists of UCF-Crime and of ShanghaiTech; give one's folder")
    if any(is_ucf):
        return partial(_read_ucf, root, lists, names=_PAPER_LISTS)
    masks = {path.stem: path for path in files if path.parent.name == _SHANGHAI_MASKS}
    return partial(_read_shanghai, root, lists, masks) if masks or papers else None


def _read_ucf(
    root: Path, lists: Sequence[Path], split: str, names: dict[str, str] = _UCF_LISTS
) -> list[Video]:
    listing = _first(root, lists, names[split])
    frames = _ucf_annotations(_first(root, lists, _UCF_ANNOTATIONS)) if split == "test" else {}
    videos = []
    for name, paths in _locate(root, _UCF_NAME, _names(listing, _UCF_NAME)).items():
        abnormal = not name.startswith("Normal")
        if abnormal and split == "test" and not frames.get(name):
            raise InputError(f"{listing}: {name} has no event in the temporal annotations")
        videos.append(_video(paths, abnormal, frames.get(name), name, UCF_RATE))
    return videos


def _ucf_annotations(path: Path) -> dict[str, list[Span]]:
    """Each line: the video, its class, then first and last frames from 1, or -1 for none."""
    frames = {}
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        if not line.strip():
            continue
        name, marks = _UCF_NAME.search(line), line.split()[2:]
        if not name or len(marks) % 2 or not all(re.fullmatch(r"-1|\d+", n) for n in marks):
            raise InputError(f"{path}, line {number}: expected a video, a class and frame pairs")
        pairs = zip(map(float, marks[::2]), map(float, marks[1::2]), strict=True)
        frames[name[0]] = [(max(first - 1, 0), last) for first, last in pairs if first >= 0]
    return frames


def _read_shanghai(
    root: Path, lists: Sequence[Path], masks: dict[str, Path], split: str
) -> list[Video]:
    videos = []
    names = _shanghai_split(root, lists, split) or sorted(masks)
    for name, paths in _locate(root, _SHANGHAI_NAME, names).items():
        scene, number = name.split("_")
        frames = _masked_frames(masks[name]) if name in masks else None
        abnormal = len(number) == 4 if frames is None else bool(frames)
        videos.append(_video(paths, abnormal, frames, f"scene {scene}", SHANGHAI_RATE))
    return videos


def _shanghai_split(root: Path, lists: Sequence[Path], split: str) -> list[str]:
    """The weakly supervised split. Without its lists, only the original test set can be read."""
    found = {
        path: names
        for path in lists
        if split in path.name.lower() and (names := _SHANGHAI_NAME.findall(read_text(path)))
    }
    if len({frozenset(names) for names in found.values()}) > 1:
        raise InputError(f"{root}: these {split} lists differ: {', '.join(map(str, found))}")
    if not found and split == "train":
        raise InputError(
            f"{root}: ShanghaiTech's own training videos are all normal. Add the lists of the "
            "weakly supervised split as train.txt and test.txt, one video's name a line"
        )
    return _names(next(iter(found)), _SHANGHAI_NAME) if found else []


def _masked_frames(path: Path) -> list[Span]:
    mask = open_array(path)
    if mask.ndim != 1:
        raise InputError(f"{path}: a frame mask has one value a frame, not shape {mask.shape}")
    edges = np.flatnonzero(np.diff(mask != 0, prepend=False, append=False))
    return [(float(start), float(end)) for start, end in edges.reshape(-1, 2)]


def _first(root: Path, lists: Sequence[Path], prefix: str) -> Path:
    for path in lists:
        if path.name.lower().startswith(prefix):
            return path
    raise InputError(f"{root}: looks like UCF-Crime, but lacks {prefix.title()}")


def _names(listing: Path, pattern: re.Pattern[str]) -> list[str]:
    names = []
    for number, line in enumerate(read_text(listing).splitlines(), start=1):
        if match := pattern.search(re.split(r"[/\\]", line)[-1]):
            names.append(match[0])
        elif line.strip():
            raise InputError(f"{listing}, line {number}: names no video of this data set")
    if not names:
        raise InputError(f"{listing}: lists no videos")
    return list(dict.fromkeys(names))  # A list may name each crop.


def _locate(root: Path, pattern: re.Pattern[str], names: Sequence[str]) -> dict[str, list[Path]]:
    """Each listed video's file, or the files of its crops."""
    found = defaultdict(list)
    for path in recordings(root):
        if (match := pattern.match(path.name)) and not path.parent.name.endswith("_mask"):
            found[match[0]].append(path)
    if missing := [name for name in names if name not in found]:
        raise InputError(
            f"{root}: lacks {len(missing)} of the {len(names)} listed videos, such as {missing[0]}"
        )
    return {name: _one_form(found[name]) for name in names}


def _one_form(paths: list[Path]) -> list[Path]:
    """Features before a video before frames. UCF-Crime holds some normal videos twice."""
    features = [path for path in paths if path.suffix == ".npy"]
    if not features:
        return [min(paths, key=Path.is_dir)]
    if len({_CROP.sub("", str(path)) for path in features}) > 1:
        raise InputError(
            f"{features[0]} and {features[-1]} are features of the same video; keep one kind"
        )
    return features


def _video(
    paths: list[Path], abnormal: bool, frames: Sequence[Span] | None, group: str, rate: float
) -> Video:
    path, seconds = paths[0], None
    if path.is_dir():
        seconds = len(frame_files(path)) / rate
    elif path.suffix == ".npy":
        seconds = len(open_features(path)) * SNIPPET_FRAMES / rate
    elif frames:
        rate = frame_rate(path)
    events = tuple((start / rate, end / rate) for start, end in frames or ())
    known = events if events or not abnormal else None
    return Video(path, abnormal, known, group, seconds, tuple(paths) if len(paths) > 1 else ())
