"""Cameras for the capacity benchmark: real footage over RTSP from MediaMTX, on loopback.

As a module, this is the publisher: `python -m benchmarks.streams URL VIDEO OFFSET ...`.
"""

import heapq
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count, zip_longest
from pathlib import Path

import av

from prodisc.files import replacing

KEYFRAME_SECONDS = 2
_H264 = "-c:v libx264 -preset superfast -bf 0 -sc_threshold 0"
_H265 = "-c:v libx265 -preset ultrafast -x265-params bframes=0:scenecut=0:open-gop=0:log-level=none"
# Width and height, frames per second, bit rate and codec.
FORMATS = {
    "360p": ("640:360", 15, "500k", _H264),
    "1080p": ("1920:1080", 25, "4M", _H264),
    "1080p-h265": ("1920:1080", 25, "4M", _H265),
}
BUSY_SECONDS = 30  # of each video
# The busy cameras' folders, and one camera in how many is busy. Nothing was tuned on crimes.
_BUSY = ("street", "crowd", "crimes")
MIXES = {"busy": (_BUSY, 1), "mixed": (_BUSY, 4), "unseen": (("crimes",), 1)}
_GOLDEN = 0.618034  # Its multiples spread evenly however many there are.


@dataclass(frozen=True)
class Source:
    video: Path
    offset: float  # as a share of its length


def sources(footage: Path, scratch: Path, mix: str, size: str, cameras: int) -> list[Source]:
    """The first cameras are the same however many there are.

    Busy cameras all play one reel of every busy video, each from its own place, so that a few
    cameras meet the same footage as many.
    """
    names, one_in = MIXES[mix]
    folders = [sorted((footage / name).glob("*.mp4")) for name in names]
    videos = [video for each in zip_longest(*folders) for video in each if video]
    busy = _reel(videos, BUSY_SECONDS, size, scratch / f"{'-'.join(names)}-{size}.mp4")
    quiet = sorted((footage / "quiet").glob("*.mp4"))
    calm = _reel(quiet, None, size, scratch / f"quiet-{size}.mp4")
    return [
        Source(calm if index % one_in else busy, index * _GOLDEN % 1) for index in range(cameras)
    ]


def _reel(videos: Sequence[Path], seconds: int | None, size: str, target: Path) -> Path:
    """Made once, and kept. Like a camera's stream, it has no B-frames."""
    if target.exists():
        return target
    shape, rate, bits, codec = FORMATS[size]
    limit = ["-t", seconds] if seconds else []
    inputs = [word for video in videos for word in (*limit, "-i", video)]
    graph = "".join(
        f"[{n}:v:0]fps={rate},scale={shape},setsar=1[v{n}];" for n in range(len(videos))
    )
    graph += "".join(f"[v{n}]" for n in range(len(videos))) + f"concat={len(videos)}"
    options = ["-filter_complex", graph, *codec.split(), "-pix_fmt", "yuv420p"]
    options += ["-g", KEYFRAME_SECONDS * rate, "-r", rate]
    options += ["-b:v", bits, "-maxrate", bits, "-bufsize", bits, "-f", "mp4"]
    with replacing(target) as draft:
        command = ["ffmpeg", "-v", "error", "-y", *inputs, *options, draft]
        subprocess.run(list(map(str, command)), check=True, stdin=subprocess.DEVNULL)
    return target


def publisher_command(urls: Sequence[str], cameras: Sequence[Source]) -> list[str]:
    triples = ((url, each.video, each.offset) for url, each in zip(urls, cameras, strict=True))
    return [sys.executable, "-m", __name__, *(str(word) for each in triples for word in each)]


@cache
def _read(video: str) -> tuple[av.VideoStream, list[av.Packet]]:
    container = av.open(video)
    stream = container.streams.video[0]
    return stream, [packet for packet in container.demux(stream) if packet.size]


def _play(url: str, video: str, offset: float) -> Iterator[float]:
    """Sends one packet a step, after yielding when it is due. Nothing is encoded again."""
    source, packets = _read(video)
    rate = source.guessed_rate
    group = int(KEYFRAME_SECONDS * rate)
    first = int(offset * len(packets)) // group * group
    output = av.open(url, "w", "rtsp", options={"rtsp_transport": "tcp"})
    stream = output.add_stream_from_template(source)
    output.start_encoding()
    start = time.monotonic() + offset * KEYFRAME_SECONDS  # Real cameras are not in step.
    for number in count():
        yield start + float(number / rate)
        original = packets[(first + number) % len(packets)]
        packet = av.Packet(bytes(original))
        packet.stream, packet.time_base, packet.is_keyframe = stream, 1 / rate, original.is_keyframe
        packet.pts = packet.dts = number
        output.mux(packet)


def _publish(words: Sequence[str]) -> None:
    """One process for all cameras costs far less than an ffmpeg for each."""
    players = [_play(*words[n : n + 2], float(words[n + 2])) for n in range(0, len(words), 3)]
    queue = sorted((next(player), index) for index, player in enumerate(players))
    print("on air", flush=True)
    while True:
        due, index = queue[0]
        if (wait := due - time.monotonic()) > 0:
            time.sleep(max(wait, 0.01))  # Fewer wake-ups leave more to what is being measured.
        heapq.heapreplace(queue, (next(players[index]), index))


if __name__ == "__main__":
    _publish(sys.argv[1:])
