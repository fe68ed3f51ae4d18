"""Writes a data set's features and labels to a folder that can be trained on anywhere."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from prodisc.datasets.examples import Example, record_path, write_example
from prodisc.datasets.labels import Video, normal_folders, write_table
from prodisc.datasets.loading import has_splits, read_data
from prodisc.datasets.published import find_published
from prodisc.datasets.second_looks import looks_path, write_looks
from prodisc.detector.model import Model
from prodisc.detector.scoring import score_features
from prodisc.errors import InputError
from prodisc.features import Features, FeatureSpec, Floats

# Written before anything else, so that a folder is known for ours even after an interruption.
MARKER = ".prodisc-extract"

Tables = Mapping[str, Sequence[Video]]


def read_tables(data: Path) -> Tables:
    """The videos of each labels file that extraction will write."""
    if has_splits(data):
        return {"train.csv": read_data(data, "train"), "test.csv": read_data(data, "test")}
    return {"labels.csv": read_data(data)}


def plan(data: Path, tables: Tables, out: Path) -> dict[Video, Path]:
    """Where each video's features go. Refuses a folder where they would replace someone's files."""
    videos = [video for table in tables.values() for video in table]
    sources = {video: Path(os.path.normpath(video.path.absolute())) for video in videos}
    if stored := next((video for video in sources if video.is_features), None):
        raise InputError(f"{stored.path}: holds features already; train on it as it is")
    _check_apart(data, tables, out)
    base = os.path.commonpath([path.parent for path in sources.values()])
    targets = {video: out / f"{path.relative_to(base)}.npy" for video, path in sources.items()}
    for video, target in targets.items():
        if not _is_utf8(f"{target.relative_to(out)}{video.group}"):
            raise InputError(f"{video.path}: a labels file needs names in UTF-8; rename it")
    if not (out / MARKER).exists():
        records = [name(path) for path in targets.values() for name in (record_path, looks_path)]
        for path in (*(out / name for name in tables), *targets.values(), *records):
            if path.exists():
                raise InputError(f"{path}: would be replaced; extract to another folder")
    out.mkdir(parents=True, exist_ok=True)
    (out / MARKER).touch()
    return targets


def write_all(
    examples: Iterable[Example],
    spec: FeatureSpec,
    tables: Tables,
    targets: Mapping[Video, Path],
    out: Path,
) -> None:
    """The labels files come last, so none ever lists features that are not there."""
    starter = Model.load()
    for example in examples:
        if spec.kind == "camera":
            looks = _looks_taken(starter, example.views[0])
            write_looks(targets[example.video], looks, example.digest)
        write_example(targets[example.video], example, spec)
    for name, videos in tables.items():
        write_table(out / name, [replace(video, path=targets[video]) for video in videos])


def _looks_taken(model: Model, features: Features) -> dict[int, Floats]:
    """The second looks that this model asks for, which cannot be had without the pictures."""
    looks = {}

    def take(index: int) -> Floats | None:
        look = features.second_looks(index) if features.second_looks else None
        if look is not None:
            looks[index] = look
        return look

    score_features(model, replace(features, second_looks=take))
    return looks


def _check_apart(data: Path, tables: Tables, out: Path) -> None:
    """The output must neither replace the labels nor be read as a part of `data` next time."""
    is_inside = data.is_dir() and out.resolve().is_relative_to(data.resolve())
    if is_inside and (normal_folders(data) or find_published(data)):
        raise InputError(f"{out}: is inside {data}, where its files would be taken for more data")
    if data.resolve() in (path.resolve() for path in (out, *(out / name for name in tables))):
        raise InputError(f"{data}: its labels would be replaced; extract to another folder")


def _is_utf8(name: str) -> bool:
    return name == name.encode(errors="replace").decode()
