"""Frames from a video file, or from a folder of numbered pictures."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from prodisc.errors import InputError
from prodisc.features import Pixels

PICTURE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff"})
DEFAULT_RATE = 25.0
MAX_PIXELS = 8192 * 8192

# A playlist dressed as a video must not make us open a network address.
_OPTIONS = {"protocol_whitelist": "file", "max_pixels": str(MAX_PIXELS), "pattern_type": "none"}
# These state their length and can seek to a keyframe. For the rest, FFmpeg only estimates.
_INDEXED_FORMATS = ("mov", "matroska", "avi")
# A longer step back in time is a new recording, joined on to the last.
_JITTER_SECONDS = 1.0
# How much earlier than its header says a whole file may end: the smaller of these.
_SHORTFALL_SECONDS, _SHORTFALL_SHARE = 2.0, 0.25
# Recorders start files between keyframes and lose the odd packet, and players pass over it.
_MAX_UNDECODABLE_SHARE = 0.1

_log = logging.getLogger(__name__)

Frames = Iterator[tuple[float, av.VideoFrame]]


def open_video(path: Path) -> InputContainer:
    """Open a file that has a video stream, or say why not."""
    try:
        container = av.open(path, options=_OPTIONS)
    except av.FFmpegError as error:
        cause = (
            "the file is empty" if path.is_file() and not path.stat().st_size else error.strerror
        )
        raise InputError(f"{path}: cannot be read as a video: {cause}") from None
    decoder = container.streams.video[0].codec_context if container.streams.video else None
    if decoder is None:
        fault = "has no video stream that can be decoded"
    elif decoder.width * decoder.height > MAX_PIXELS:
        fault = "its picture is too large: the limit is 8192 x 8192 pixels in all"
    else:
        decoder.options["max_pixels"] = str(MAX_PIXELS)  # The size may change on the way.
        return container
    container.close()
    raise InputError(f"{path}: {fault}")


def read_frames(path: Path, seconds: float | None = None) -> Frames:
    """Every frame with its time in seconds from the first, which never runs backwards.

    A folder's pictures are spread evenly over `seconds`, or else come at the default rate.
    """
    return _read_folder(path, seconds) if path.is_dir() else _read_file(path)


def probe(path: Path, seconds: float | None = None) -> float:
    """Check that a first frame can be read, and return the stated length, or 0 if there is none."""
    if path.is_dir():
        next(read_frames(path))
        return seconds or len(frame_files(path)) / DEFAULT_RATE
    with open_video(path) as container:
        next(_decode(path, container))
        return (container.duration or 0) / av.time_base


def picture_at(path: Path, time: float, seconds: float | None = None) -> Pixels:
    """The first picture at or after this time, or else the last one."""
    if path.is_dir():
        files = frame_files(path)
        index = round(time * (len(files) / seconds if seconds else DEFAULT_RATE))
        path, time = files[min(index, len(files) - 1)], 0.0
    with open_video(path) as container:
        origin = None
        if time and container.format.name.startswith(_INDEXED_FORMATS):
            origin = (container.start_time or 0) / av.time_base
            container.seek(int((origin + time) * av.time_base))
        for reached, frame in _timed(path, container, origin):
            if reached >= time:
                return upright(frame)
        return upright(frame)


def frame_rate(path: Path) -> float:
    with open_video(path) as container:
        return _rate(container)


def frame_files(folder: Path) -> list[Path]:
    """The numbered pictures in a folder, with 2.jpg before 10.jpg."""
    numbered = [
        ([int(number) for number in numbers], path)
        for path in folder.iterdir()
        if path.suffix.lower() in PICTURE_SUFFIXES
        and not path.name.startswith(".")
        and (numbers := re.findall(r"\d+", path.stem))
    ]
    return [path for _, path in sorted(numbered)]


def upright(frame: av.VideoFrame) -> Pixels:
    """The frame in RGB, turned as a player would show it."""
    turned = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
    return turned.astype(np.uint8, order="C")


def _read_folder(folder: Path, seconds: float | None) -> Frames:
    files = frame_files(folder)
    if not files:
        raise InputError(f"{folder}: is a folder without numbered pictures; name the videos in it")
    step = seconds / len(files) if seconds else 1 / DEFAULT_RATE
    for index, path in enumerate(files):
        with open_video(path) as container:
            yield index * step, next(_decode(path, container))


def _read_file(path: Path) -> Frames:
    with open_video(path) as container:
        yield from _timed(path, container)


def _timed(path: Path, container: InputContainer, origin: float | None = None) -> Frames:
    step = 1 / _rate(container)
    time = -step
    for frame in _decode(path, container):
        # AVI stores only the order of decoding, and raw streams store no times at all.
        ticks = frame.dts if container.format.name == "avi" else frame.pts
        if ticks is None or not frame.time_base:
            stamp = (origin or 0) + time + step
        else:
            stamp = float(ticks * frame.time_base)
        if origin is None or stamp - origin < time - _JITTER_SECONDS:
            origin = stamp - (time + step)
        time = max(time, stamp - origin, 0.0)
        yield time, frame


def _decode(path: Path, container: InputContainer) -> Iterator[av.VideoFrame]:
    """The frames of the first video stream. A file that breaks off is an error, not a short one."""
    video = container.streams.video[0]
    reached, decoded, undecodable = 0.0, 0, 0
    try:
        for packet in container.demux():
            if packet.time_base and (ticks := packet.pts or packet.dts) is not None:
                reached = max(reached, float((ticks + (packet.duration or 0)) * packet.time_base))
            try:
                frames = video.decode(packet) if packet.stream_index == video.index else []
            except av.InvalidDataError:
                undecodable += 1
            else:
                decoded += len(frames)
                yield from frames
    except av.FFmpegError as error:
        raise InputError(f"{path}: damaged at {reached:.1f} s: {error.strerror}") from None
    _check_length(path, container, reached)
    if undecodable > _MAX_UNDECODABLE_SHARE * (decoded + undecodable):
        raise InputError(f"{path}: damaged: {undecodable} frames cannot be decoded")
    if not decoded:
        raise InputError(f"{path}: has no frames")
    if undecodable:
        _log.warning("%s: passed over %d frames that cannot be decoded", path, undecodable)


def _check_length(path: Path, container: InputContainer, reached: float) -> None:
    if not container.format.name.startswith(_INDEXED_FORMATS):
        return
    video, stated = container.streams.video[0], (container.duration or 0) / av.time_base
    if container.format.name == "avi":  # FFmpeg shrinks the duration to fit what is left.
        stated = float(video.frames * (video.time_base or 0))
    allowed = max(min(_SHORTFALL_SECONDS, _SHORTFALL_SHARE * stated), 1 / _rate(container))
    if reached < stated - allowed:
        raise InputError(f"{path}: cut short: it ends at {reached:.1f} s of {stated:.1f} s")


def _rate(container: InputContainer) -> float:
    return float(container.streams.video[0].guessed_rate or DEFAULT_RATE)
