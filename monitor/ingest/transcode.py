"""Writes an H.264 copy of the clip named by the one argument to standard output."""

import io
import os
import sys
from fractions import Fraction
from pathlib import Path

import av

from monitor.ingest.packets import TICKS_PER_SECOND
from monitor.processes import die_with_the_parent
from prodisc.video.reading import quarter_turns, read_frames, true_size

MAX_SIDE = 1280
_TICK = Fraction(1, TICKS_PER_SECOND)


def transcode(clip: Path) -> bytes:
    file, ticks = io.BytesIO(), -1
    with av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("h264", options={"preset": "veryfast"}, time_base=_TICK)
        for time, frame in read_frames(clip):
            if ticks < 0:
                sides = (side + side % 2 for side in true_size(frame, MAX_SIDE))
                stream.cctx.width, stream.cctx.height = sides
                stream.cctx.sample_aspect_ratio = 1
                stream.set_display_rotation(90 * quarter_turns(frame))
            ticks = max(ticks + 1, round(time * TICKS_PER_SECOND))
            frame.pts, frame.time_base = ticks, _TICK
            frame.pict_type = av.video.frame.PictureType.NONE
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()


if __name__ == "__main__":
    die_with_the_parent()
    os.nice(10)  # Cameras come first.
    sys.stdout.buffer.write(transcode(Path(sys.argv[1])))
