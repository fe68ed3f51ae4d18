"""Re-encodes a clip to standard output: the named file, or a `MaskJob` on standard input."""

import io
import os
import pickle
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av

from monitor.ingest.decoding import DamageError, Decoder
from monitor.ingest.packets import TICKS_PER_SECOND, Coding, Packet
from monitor.processes import die_with_the_parent
from prodisc.settings import Polygon
from prodisc.video.privacy import painted
from prodisc.video.reading import Frames, quarter_turns, read_frames, true_size

MAX_SIDE = 1280
MASKING_SECONDS = 120.0
_TICK = Fraction(1, TICKS_PER_SECOND)


@dataclass(frozen=True)
class MaskJob:
    coding: Coding
    packets: list[Packet]  # stamped with seconds from the first
    polygons: frozenset[Polygon]  # unturned
    size: tuple[int, int]
    turns: int


def transcode(clip: Path) -> bytes:
    frames = read_frames(clip)
    first = next(frames)
    return _encode(chain([first], frames), true_size(first[1], MAX_SIDE), quarter_turns(first[1]))


def _masked_frames(job: MaskJob) -> Frames:
    """Damaged frames are left out, since their blocks may have strayed from under the mask."""
    decoder, deadline = Decoder(job.coding), time.monotonic() + MASKING_SECONDS
    for packet in job.packets:
        with suppress(DamageError):
            for stamp, frame in decoder.decode(packet, deadline):
                yield stamp, painted(frame, [*job.polygons])


def _encode(frames: Frames, size: tuple[int, int], turns: int) -> bytes:
    """H.264 in MP4, or no bytes if there are no frames."""
    file, ticks = io.BytesIO(), -1
    with av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("h264", options={"preset": "veryfast"}, time_base=_TICK)
        stream.cctx.width, stream.cctx.height = (side + side % 2 for side in size)
        stream.cctx.sample_aspect_ratio = 1
        stream.set_display_rotation(90 * turns)
        for seconds, frame in frames:
            ticks = max(ticks + 1, round(seconds * TICKS_PER_SECOND))
            frame.pts, frame.time_base = ticks, _TICK
            frame.pict_type = av.video.frame.PictureType.NONE
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue() if ticks >= 0 else b""


if __name__ == "__main__":
    die_with_the_parent()
    os.nice(10)  # Cameras come first.
    if sys.argv[1:]:
        mp4 = transcode(Path(sys.argv[1]))
    else:
        job = pickle.load(sys.stdin.buffer)
        mp4 = _encode(_masked_frames(job), job.size, job.turns)
    sys.stdout.buffer.write(mp4)
