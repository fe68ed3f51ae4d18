"""The development footage as other cameras would have sent it. Copies are made once, and kept."""

import random
import subprocess
from dataclasses import replace
from pathlib import Path

from prodisc.datasets.labels import Video
from prodisc.files import replacing
from prodisc.video.reading import frame_rate, probe

LEAD_IN_SECONDS = (10, 40)
_LONG_ENOUGH_SECONDS = 60  # A normal video this long is its own lead-in.
_SWING_SECONDS = (1.0, 2.0)


def as_substream(video: Video, rate: int, scratch: Path) -> Video:
    """640 x 360 at 500 kbit/s, with a keyframe every 2 s."""
    options = ["-vf", f"fps={rate},scale=640:360", "-g", 2 * rate, "-preset", "veryfast", "-bf", 0]
    options += ["-b:v", "500k", "-maxrate", "500k", "-bufsize", "1M"]
    return replace(video, path=_convert(video.path, scratch / f"{rate}-fps", options))


def after_lead_in(video: Video, scratch: Path) -> tuple[Video, float]:
    """The video after its first second or two have played to and fro, and how long that took."""
    calm = video.events[0][0] if video.events else _SWING_SECONDS[1]
    if calm < _SWING_SECONDS[0] or (video.abnormal and not video.events):
        return video, 0.0
    if not video.abnormal and probe(video.path) > _LONG_ENOUGH_SECONDS:
        return video, 0.0
    draw, rate = random.Random(video.path.name), frame_rate(video.path)
    frames = int(min(calm, draw.uniform(*_SWING_SECONDS)) * rate)
    swings = round(draw.uniform(*LEAD_IN_SECONDS) * rate / (2 * frames))
    graph = (
        f"fps={rate},split[all][start];[start]trim=end_frame={frames},split[to][back];"
        f"[back]reverse[fro];[to][fro]concat,loop={swings - 1}:{2 * frames}[lead];"
        f"[lead][all]concat,setpts=N/{rate}/TB"
    )
    options = ["-vf", graph, "-r", rate, "-preset", "ultrafast", "-crf", 18]
    seconds = 2 * frames * swings / rate
    events = video.events and tuple((start + seconds, end + seconds) for start, end in video.events)
    path = _convert(video.path, scratch / "lead-in", options)
    return replace(video, path=path, events=events), seconds


def _convert(source: Path, folder: Path, options: list[object]) -> Path:
    target = folder / source.parent.name / f"{source.stem}.mp4"
    if not target.exists():
        with replacing(target) as draft:
            command = ["ffmpeg", "-v", "error", "-y", "-i", source, "-an", "-c:v", "libx264"]
            command += [*options, "-pix_fmt", "yuv420p", "-threads", 1, "-f", "mp4", draft]
            subprocess.run(list(map(str, command)), check=True, stdin=subprocess.DEVNULL)
    return target
