"""Videos that are labelled by the folder that they are in."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from prodisc.errors import InputError
from prodisc.training.labels.video import CROP_FILE, Video
from prodisc.video.reading import PICTURE_SUFFIXES, frame_files

# Anything else counts as a video, so that one in a rare format is read or named, never skipped.
_COMPANIONS = PICTURE_SUFFIXES | {
    *(".csv", ".docx", ".html", ".json", ".list", ".log", ".mat", ".md", ".pdf", ".txt", ".xlsx"),
    *(".db", ".ini", ".srt", ".thm", ".vtt", ".xml", ".yaml", ".yml"),
    *(".py", ".safetensors", ".zip"),
}
_SYSTEM_PREFIXES = (".", "__MACOSX", "@eaDir")


def normal_folders(root: Path) -> list[Path]:
    return [path for path in _entries(root) if path.is_dir() and path.name.lower() == "normal"]


def read_sorted(root: Path) -> list[Video]:
    """What is under normal/ is normal; what is under any other subfolder is abnormal."""
    normal = normal_folders(root)
    videos = []
    for path in recordings(root):
        folder = root / path.relative_to(root).parts[0]
        if not folder.is_dir():
            raise InputError(f"{path}: has no label; move it into normal/ or another subfolder")
        abnormal = folder not in normal
        if abnormal and re.match(r"normal(s|[^a-z].*)?$", folder.name.lower()):
            raise InputError(
                f"{folder}: would count as abnormal; move it inside normal/, or rename it"
            )
        group = CROP_FILE.sub("", str(path.relative_to(root)))
        videos.append(Video(path, abnormal, None if abnormal else (), group))
    if not videos:
        raise InputError(f"{root}: its subfolders hold no videos")
    return videos


def recordings(root: Path) -> Iterator[Path]:
    """Every video, features file and folder of frames under `root`, in a fixed order."""
    for folder, files in walk(root):
        found = [path for path in files if path.suffix.lower() not in _COMPANIONS]
        if found:
            yield from found
        elif folder != root and len(frame_files(folder)) > 1:
            yield folder


def walk(root: Path) -> Iterator[tuple[Path, list[Path]]]:
    """Each folder with its files. Links are followed, since big data sets are often linked in."""
    seen, pending = set(), [root]
    while pending:
        folder = pending.pop()
        if (real := os.path.realpath(folder)) in seen:
            continue
        seen.add(real)
        entries = _entries(folder)
        folders = {path for path in entries if path.is_dir()}
        pending += sorted(folders, reverse=True)
        yield folder, [path for path in entries if path not in folders]


def _entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith(_SYSTEM_PREFIXES))
