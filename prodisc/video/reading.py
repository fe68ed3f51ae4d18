"""Frames from a video file, or from a folder of numbered pictures."""

import logging
import math
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition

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
_TS_SYNC_BYTE, _TS_PACKET_SIZES = 0x47, (188, 204)
_MAX_PIXEL_ASPECT = 8  # Beyond this it is a mistake in the header.

_log = logging.getLogger(__name__)

Frames = Iterator[tuple[float, av.VideoFrame]]


@dataclass(frozen=True)
class _Display:
    """How to show a frame. It rides in `frame.opaque`, since PyAV's frames can hold neither."""

    rotate: int = 0  # degrees clockwise, on top of the video's own rotation
    pixel_aspect: Fraction = Fraction(1)


def open_video(path: Path) -> InputContainer:
    """Open a file that has a video stream, or say why not."""
    try:
        container = av.open(path, options=_OPTIONS)
    except av.FFmpegError as error:
        cause = (
            "the file is empty" if path.is_file() and not path.stat().st_size else error.strerror
        )
        raise InputError(f"{path}: cannot be read as a video: {cause}") from None
    if container.streams.video and all(map(_is_cover, container.streams.video)):
        fault = "has no video, only cover art"
    elif not container.streams.video or not (decoder := video_stream(container).codec_context):
        fault = "has no video stream that can be decoded"
    elif decoder.width * decoder.height > MAX_PIXELS:
        fault = "its picture is too large: the limit is 8192 x 8192 pixels in all"
    else:
        decoder.options["max_pixels"] = str(MAX_PIXELS)  # The size may change on the way.
        return container
    container.close()
    raise InputError(f"{path}: {fault}")


def video_stream(container: InputContainer) -> av.VideoStream:
    return next(stream for stream in container.streams.video if not _is_cover(stream))


def read_frames(path: Path, seconds: float | None = None, rotate: int = 0) -> Frames:
    """Every frame with its time in seconds from the first, which never runs backwards.

    A folder's pictures are spread evenly over `seconds`, or else come at the default rate.
    """
    frames = _read_folder(path, seconds) if path.is_dir() else _read_file(path)
    return ((time, rotated(frame, rotate)) for time, frame in frames)


def probe(path: Path, seconds: float | None = None) -> float:
    """Check that a first frame can be read, and return the stated length, or 0 if there is none."""
    if path.is_dir():
        next(read_frames(path))
        return seconds or len(frame_files(path)) / DEFAULT_RATE
    with open_video(path) as container:
        next(_decode(path, container))
        return (container.duration or 0) / av.time_base


def picture_at(
    path: Path,
    time: float,
    seconds: float | None = None,
    rotate: int = 0,
    mask: Callable[[av.VideoFrame], av.VideoFrame] = lambda frame: frame,
) -> Pixels:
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
        for reached, frame in _timed(path, container, origin):  # noqa: B007 (it is the result)
            if reached >= time:
                break
        frame = mask(rotated(frame, rotate))
        return upright(frame.reformat(*true_size(frame), "rgb24"))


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


def rotated(frame: av.VideoFrame, degrees: int) -> av.VideoFrame:
    """Marks the frame to be turned clockwise wherever it is used. Its pixels stay as they are."""
    if degrees:
        frame.opaque = replace(_display(frame), rotate=degrees)
    return frame


def stretched(frame: av.VideoFrame, pixel_aspect: av.AVRational | None) -> av.VideoFrame:
    """Marks a frame whose pixels are not square, as those of analogue recorders are not."""
    ratio = Fraction(pixel_aspect.numerator, pixel_aspect.denominator) if pixel_aspect else 1
    if ratio != 1 and 1 / _MAX_PIXEL_ASPECT <= ratio <= _MAX_PIXEL_ASPECT:
        frame.opaque = replace(_display(frame), pixel_aspect=Fraction(ratio))
    return frame


def shown_like(copy: av.VideoFrame, frame: av.VideoFrame) -> av.VideoFrame:
    """Marks a new frame with the turn and the pixel shape of the one that it was made from."""
    copy.opaque = _Display(-90 * quarter_turns(frame), pixel_aspect(frame))
    return copy


def quarter_turns(frame: av.VideoFrame) -> int:
    """Anticlockwise, to stand it upright."""
    return round((frame.rotation - _display(frame).rotate) / 90) % 4


def pixel_aspect(frame: av.VideoFrame) -> Fraction:
    return _display(frame).pixel_aspect


def true_size(frame: av.VideoFrame, longest: float = math.inf) -> tuple[int, int]:
    """Its width and height in square pixels, before any turn, with no side over `longest`."""
    width, height = float(frame.width * pixel_aspect(frame)), frame.height
    scale = min(1, longest / max(width, height))
    return max(1, round(width * scale)), max(1, round(height * scale))


def upright(frame: av.VideoFrame) -> Pixels:
    """The frame in RGB, turned as a player would show it."""
    turned = np.rot90(frame.to_ndarray(format="rgb24"), quarter_turns(frame))
    return turned.astype(np.uint8, order="C")


def _display(frame: av.VideoFrame) -> _Display:
    return frame.opaque if isinstance(frame.opaque, _Display) else _Display()


def _is_cover(stream: av.VideoStream) -> bool:
    return bool(stream.disposition & Disposition.attached_pic)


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
    video = video_stream(container)
    reached, decoded, undecodable, ends_broken = 0.0, 0, 0, False
    try:
        for packet in container.demux():
            if packet.time_base and (ticks := packet.pts or packet.dts) is not None:
                reached = max(reached, float((ticks + (packet.duration or 0)) * packet.time_base))
            if packet.stream_index != video.index:
                continue
            # The empty packet at the end only flushes the last frames out.
            ends_broken = packet.is_corrupt if packet.size else ends_broken
            try:
                frames = video.decode(packet)
            except av.InvalidDataError:
                undecodable, ends_broken = undecodable + 1, True
            else:
                decoded += len(frames)
                ends_broken |= any(frame.is_corrupt for frame in frames)
                yield from (stretched(frame, video.sample_aspect_ratio) for frame in frames)
    except av.FFmpegError as error:
        raise InputError(f"{path}: damaged at {reached:.1f} s: {error.strerror}") from None
    if container.format.name.startswith(_INDEXED_FORMATS):
        _check_length(path, container, reached)
    elif decoded:
        _check_end(path, container, ends_broken)
    if undecodable > _MAX_UNDECODABLE_SHARE * (decoded + undecodable):
        raise InputError(f"{path}: damaged: {undecodable} frames cannot be decoded")
    if not decoded:
        raise InputError(f"{path}: has no frames")
    if undecodable:
        _log.warning("%s: passed over %d frames that cannot be decoded", path, undecodable)


def _check_length(path: Path, container: InputContainer, reached: float) -> None:
    video, stated = video_stream(container), (container.duration or 0) / av.time_base
    if container.format.name == "avi":  # FFmpeg shrinks the duration to fit what is left.
        stated = float(video.frames * (video.time_base or 0))
    allowed = max(min(_SHORTFALL_SECONDS, _SHORTFALL_SHARE * stated), 1 / _rate(container))
    if reached < stated - allowed:
        raise InputError(f"{path}: cut short: it ends at {reached:.1f} s of {stated:.1f} s")


def _check_end(path: Path, container: InputContainer, ends_broken: bool) -> None:
    """Other formats state no length, but a cut all but always falls inside a frame."""
    if ends_broken or (container.format.name == "mpegts" and _is_torn(path)):
        raise InputError(
            f"{path}: cut short: it breaks off inside a frame. "
            "To use what there is, copy it with: ffmpeg -i FILE -c copy NEW.mkv"
        )


def _is_torn(path: Path) -> bool:
    """Whether a transport stream ends inside a packet. Recorders may pad theirs with zeros."""
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - max(_TS_PACKET_SIZES)))
        tail = file.read().rjust(max(_TS_PACKET_SIZES), b"\0")
    return any(tail) and all(tail[-size] != _TS_SYNC_BYTE for size in _TS_PACKET_SIZES)


def _rate(container: InputContainer) -> float:
    return float(video_stream(container).guessed_rate or DEFAULT_RATE)
