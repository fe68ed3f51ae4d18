"""Labelled videos: from a labels file as people and spreadsheets write it, or sorted folders."""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from prodisc.errors import InputError
from prodisc.files import replacing
from prodisc.video.reading import PICTURE_SUFFIXES, frame_files

Span = tuple[float, float]

# Some published features come as one file for each crop of a video.
CROP_FILE = re.compile(r"__\d\.npy$")

MAX_BYTES = 64 * 2**20
MAX_LINES_ABOVE_HEADER = 20
COLUMNS = ("path", "label", "events", "group", "seconds")

_SEPARATORS = ",;\t|"
_OTHER_NAMES = {f"{name}s": name for name in ("path", "label", "group")} | {"event": "events"}
_LABELS = dict.fromkeys(("normal", "0", "no", "false"), False) | dict.fromkeys(
    ("abnormal", "anomaly", "anomalous", "1", "yes", "true"), True
)
_TIME = r"(?:\d{1,4}:){0,2}\d{1,9}(?:[.,]\d+)?(?:[eE]\+?0?\d)?"
# A mark that can only group thousands: a space, or one that the other mark follows.
_THOUSANDS = re.compile(r"(?<=\d)(?:\s(?=\d{3})|,(?=\d{3}\.)|\.(?=\d{3},))")
_AMBIGUOUS = "could mark decimals or thousands; use no mark for thousands,"
_SPACES_AFTER_QUOTE = re.compile(rf'" +(?=[{_SEPARATORS}]|$)')
_SPAN = re.compile(rf"({_TIME})\s*[-\N{{EN DASH}}\N{{EM DASH}}]\s*({_TIME})")

# Anything else counts as a video, so that one in a rare format is read or named, never skipped.
_COMPANIONS = PICTURE_SUFFIXES | {
    *(".csv", ".docx", ".html", ".json", ".list", ".log", ".mat", ".md", ".pdf", ".txt", ".xlsx"),
    *(".db", ".ini", ".srt", ".thm", ".vtt", ".xml", ".yaml", ".yml"),
    *(".py", ".safetensors", ".zip"),
}
_SYSTEM_PREFIXES = (".", "__MACOSX", "@eaDir")


@dataclass(frozen=True)
class Video:
    path: Path  # a video file, a folder of frames, or features in a .npy file
    abnormal: bool
    events: tuple[Span, ...] | None = None  # in seconds; None when nobody marked them
    group: str = ""  # videos of one group are never split between training and validation
    seconds: float | None = None  # the length, for features and frames, which do not record it
    crop_paths: tuple[Path, ...] = ()  # for features that come as one file per crop

    @property
    def is_features(self) -> bool:
        return self.path.suffix.lower() == ".npy"


def read_table(path: Path) -> list[Video]:
    """The videos that a labels file lists, each of which must exist."""
    videos = []
    lines: dict[str, int] = {}
    for line, cells, separator in _records(path):
        try:
            video = _video(path.parent, cells, decimal_comma=separator == ";")
        except ValueError as error:
            raise InputError(f"{path}, line {line}: {error}") from None
        first = lines.setdefault(os.path.realpath(video.path), line)
        if first != line:
            raise InputError(f"{path}, line {line}: {cells['path']} is on line {first} already")
        videos.append(video)
    if not videos:
        raise InputError(f"{path}: lists no videos")
    return videos


def write_table(path: Path, videos: Sequence[Video]) -> None:
    """Write a labels file for videos that lie under its folder."""
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(COLUMNS[:-1])
        for video in videos:
            name = video.path.relative_to(path.parent).as_posix()
            events = ";".join(f"{start:.3f}-{end:.3f}" for start, end in video.events or ())
            label = "abnormal" if video.abnormal else "normal"
            writer.writerow([inert(name), label, events, inert(video.group)])


def inert(name: str) -> str:
    """The same path, spelt so that no spreadsheet takes it for a formula."""
    return f"./{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: too large for a labels file (over {MAX_BYTES >> 20} MB)")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f'{path}: not a labels file in UTF-8; save it as "CSV UTF-8"') from None


def _records(path: Path) -> Iterator[tuple[int, dict[str, str], str]]:
    """Each row that is not empty: its line, its cells by column, and the file's separator."""
    text = io.StringIO(read_text(path))
    above, columns, separator = _find_header(path, text)
    # Strict, or a quote that is never closed swallows the rows after it.
    unpadded = (_SPACES_AFTER_QUOTE.sub('"', each) for each in text)
    reader = csv.reader(unpadded, delimiter=separator, skipinitialspace=True, strict=True)
    line = above
    try:
        for row in reader:
            line, cells = above + reader.line_num, [cell.strip() for cell in row]
            if any(cells[len(columns) :]):
                raise InputError(
                    f"{path}, line {line}: has more cells than the header; "
                    f"put quotes around a cell that holds {separator!r}"
                )
            if any(cells) and _column_names(cells) != columns:
                yield line, dict(zip(columns, cells, strict=False)), separator
    except csv.Error as error:
        raise InputError(f"{path}, line {line + 1}: check its quotes ({error})") from None


def _find_header(path: Path, text: io.StringIO) -> tuple[int, list[str], str]:
    """Read past any title to the header: its line, its columns and its separator."""
    for line, content in enumerate(islice(text, MAX_LINES_ABOVE_HEADER + 1), start=1):
        for separator in _SEPARATORS:
            columns = _column_names(content.split(separator))
            if "path" in columns and "label" in columns:
                if twice := [name for name in COLUMNS if columns.count(name) > 1]:
                    raise InputError(f"{path}, line {line}: has two {twice[0]} columns")
                return line, columns, separator
    raise InputError(f"{path}: needs a header line with the columns path and label")


def _column_names(cells: Sequence[str]) -> list[str]:
    names = (cell.strip().strip("\"'").strip().lower() for cell in cells)
    return [_OTHER_NAMES.get(name, name) for name in names]


def _video(folder: Path, cells: dict[str, str], decimal_comma: bool) -> Video:
    name, label, events, group, length = (cells.get(column, "") for column in COLUMNS)
    if not name:
        raise ValueError("the path is empty")
    if label.lower() not in _LABELS:
        raise ValueError(f"the label is {label!r}; write normal or abnormal")
    abnormal = _LABELS[label.lower()]
    spans = sorted(_span(part.strip(), decimal_comma) for part in events.split(";") if part.strip())
    if spans and not abnormal:
        raise ValueError("a normal video cannot have events; clear them, or label it abnormal")
    if decimal_comma and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", length):
        raise ValueError(f"the point in {length!r} {_AMBIGUOUS} and a comma for decimals")
    seconds = _seconds(length, decimal_comma) if length else None
    if seconds == 0:
        raise ValueError("seconds must be more than 0")
    path = _existing(folder, name)
    group = group or CROP_FILE.sub("", os.path.relpath(path, folder))
    return Video(path, abnormal, tuple(spans) if spans or not abnormal else None, group, seconds)


def _existing(folder: Path, name: str) -> Path:
    """The file, also where Windows spelt its slashes or macOS its accents."""
    slashed = name.replace("\\", "/")
    for spelling in (name, *(unicodedata.normalize(form, slashed) for form in ("NFC", "NFD"))):
        if os.path.exists(folder / spelling):  # noqa: PTH110 (Path.exists raises on a long name)
            return folder / spelling
    raise ValueError(f"no such file: {folder / name}")


def _span(text: str, decimal_comma: bool) -> Span:
    match = _SPAN.fullmatch(text)
    if not match:
        raise ValueError(
            f"the event {text!r} is not start-end in seconds, such as 8.0-10.5;31-36 "
            "(if a spreadsheet made it a date, format the column as text)"
        )
    start, end = (_seconds(time, decimal_comma) for time in match.groups())
    if end <= start:
        raise ValueError(f"the event {text!r} must end after it starts")
    return start, end


def _seconds(text: str, decimal_comma: bool) -> float:
    """Seconds, or [hours:]minutes:seconds as a player shows them."""
    text = _THOUSANDS.sub("", text)
    if not re.fullmatch(_TIME, text):
        raise ValueError(f"{text!r} is not a number of seconds")
    if not decimal_comma and re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise ValueError(f"the comma in {text!r} {_AMBIGUOUS} and a point for decimals")
    parts = reversed(text.replace(",", ".").split(":"))
    return sum(float(part) * 60.0**place for place, part in enumerate(parts))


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
