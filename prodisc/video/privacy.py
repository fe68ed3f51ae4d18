"""Privacy masks, painted on a frame's own pixels before any scaling can spread what they hide."""

from collections.abc import Sequence

import av
import cv2
import numpy as np
from av.video.plane import VideoPlane
from av.video.reformatter import VideoReformatter

from prodisc.features import Pixels
from prodisc.settings import Polygon, unturned
from prodisc.video.reading import quarter_turns, shown_like

# Colour is coded at half size and in blocks, so it reaches past the edge of the thing that has it.
MARGIN_PIXELS = 8
_FORMATS = ("yuv420p", "yuvj420p")
_PLANES = ((0, 1), (128, 2), (128, 2))  # each one's black, and how many pixels a sample spans
_SUBPIXEL_BITS = 4


def blacked_out(frame: av.VideoFrame, privacy: Sequence[Polygon]) -> av.VideoFrame:
    """The polygons are drawn on the upright picture. With none, this is the frame itself."""
    return painted(frame, unturned(privacy, quarter_turns(frame)))


def painted(frame: av.VideoFrame, polygons: Sequence[Polygon]) -> av.VideoFrame:
    """The polygons are unturned. It paints a copy, since a decoder predicts from its frames."""
    if not polygons:
        return frame
    source = frame
    if frame.format.name not in _FORMATS:
        source = VideoReformatter().reformat(frame, format=_FORMATS[0], threads=1)
    copy = av.VideoFrame(source.width, source.height, source.format.name)
    copy.colorspace, copy.color_range = source.colorspace, source.color_range
    for plane, original, (black, span) in zip(copy.planes, source.planes, _PLANES, strict=True):
        samples = _samples(plane)
        samples[:, : plane.width] = _samples(original)[:, : plane.width]
        for polygon in polygons:  # One at a time, or their overlap would count as outside.
            centred = np.array(polygon) * (frame.width, frame.height) / span - 0.5
            corners = [np.rint(centred * 2**_SUBPIXEL_BITS).astype(np.int32)]
            thickness = 2 * MARGIN_PIXELS // span
            cv2.fillPoly(samples, corners, (black,), shift=_SUBPIXEL_BITS)
            cv2.polylines(samples, corners, True, (black,), thickness, shift=_SUBPIXEL_BITS)
    return shown_like(copy, frame)


def _samples(plane: VideoPlane) -> Pixels:
    """(height, line size): the plane's own memory, with the padding that ends each line."""
    samples: Pixels = np.frombuffer(plane, np.uint8)  # type: ignore[call-overload]
    return samples.reshape(plane.height, -1)
