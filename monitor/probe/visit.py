"""One try at one camera, through the same feed that the service uses."""

import math
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from monitor.health import Status
from monitor.ingest.file_source import FileSource
from monitor.ingest.logins import Logins
from monitor.ingest.packets import StreamError
from monitor.ingest.rtsp_source import RtspSource
from monitor.ingest.source import Source
from monitor.ingest.tamper import TamperDetector
from prodisc.settings import Polygon
from prodisc.video.segments import Segment, Segmenter

SHORTEST_SECONDS = 4.0
LONGEST_SECONDS = 10.0  # of pictures, waiting for a second keyframe
GIVE_UP_SECONDS = 75.0  # "Smart" codecs can take a minute over the first.
KEPT_SEGMENTS = 7


@dataclass
class Visit:
    status: Status = Status.WATCHING
    codec: str = ""
    width: int = 0
    height: int = 0
    seconds: float = 0.0
    rate: float = 0.0  # counted, since cameras misreport it
    keyframe_gap: float | None = None
    cores: float = 0.0  # what decoding and cutting it takes
    segments: list[Segment] = field(default_factory=list)


def visit(source: str | Path, ignore: Sequence[Polygon], logins: Logins) -> Visit:
    feed = FileSource(source) if isinstance(source, Path) else RtspSource(source, logins)
    result, done = Visit(), threading.Event()
    threading.Thread(target=_cut_short, args=[feed, done], daemon=True).start()
    try:
        _look(feed, ignore, result)
        if not result.segments:
            result.status = feed.health.status(time.monotonic())
    except StreamError as error:
        result.status = error.cause
    finally:
        done.set()
    if feed.losses.collect().get("damaged_frames"):
        result.status = Status.DAMAGED
    return result


def _cut_short(feed: Source, done: threading.Event) -> None:
    """A feed would wait for ever for a keyframe, and for minutes on a login refused elsewhere."""
    deadline = math.inf
    while not done.wait(0.2):
        now = time.monotonic()
        status = feed.health.status(now)
        if status is not Status.CONNECTING:
            deadline = min(deadline, now + GIVE_UP_SECONDS)
        if status.is_offline or now >= deadline:
            feed.stopping.set()


def _look(feed: Source, ignore: Sequence[Polygon], result: Visit) -> None:
    segmenter, sight = Segmenter(ignore), TamperDetector(ignore)
    began, first, keyframe = time.thread_time(), None, None
    for count, picture in enumerate(feed.pictures()):
        first = picture.time if first is None else first
        result.seconds = picture.time - first
        result.width, result.height = picture.frame.width, picture.frame.height
        result.segments += segmenter.push(picture.time, picture.frame)
        del result.segments[:-KEPT_SEGMENTS]
        if result.seconds:
            result.rate = count / result.seconds
            result.cores = (time.thread_time() - began) / result.seconds
        if picture.frame.key_frame:
            if keyframe is not None:
                result.keyframe_gap = max(result.keyframe_gap or 0, picture.time - keyframe)
            keyframe = picture.time
        if result.seconds >= (SHORTEST_SECONDS if result.keyframe_gap else LONGEST_SECONDS):
            break
    result.codec = feed.codec
    if result.segments and (fault := sight.fault(result.segments[-1])):
        result.status = fault
