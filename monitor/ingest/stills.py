"""A frame as a JPEG, for people to look at."""

import av
import cv2
from av.video.reformatter import VideoReformatter

from prodisc.video.reading import upright

SNAPSHOT_WIDTH = 1280
_QUALITY = 80


def jpeg(frame: av.VideoFrame, width: int = SNAPSHOT_WIDTH) -> bytes:
    """No side is longer than `width`. Masks are not painted out: people see the whole scene."""
    scale = min(1, width / max(frame.width, frame.height))
    wide, high = (max(1, round(side * scale)) for side in (frame.width, frame.height))
    small = VideoReformatter().reformat(frame, wide, high, "rgb24", interpolation="AREA", threads=1)
    picture = cv2.cvtColor(upright(small), cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, _QUALITY])[1].tobytes()
