"""Compressed packets from an RTSP camera, through OpenCV's packet mode."""

import os
import time
from collections.abc import Iterator

import av
import cv2

from monitor.health import Status
from monitor.ingest.packets import Coding, Packet, StreamError
from prodisc.video.reading import MAX_PIXELS

OPEN_TIMEOUT_SECONDS = 8
READ_TIMEOUT_SECONDS = 3  # A stall takes two of these to show.
_RAW_PACKETS = -1
_OPTIONS = {"rtsp_transport": "tcp", "allowed_media_types": "video", "probesize": "32"}
_CODECS = {"h264": "h264", "avc1": "h264", "hevc": "hevc", "mjpg": "mjpeg", "fmp4": "mpeg4"}


def configure_opencv() -> None:
    """OpenCV takes these from the environment alone, for the whole process."""
    os.environ["OPENCV_FFMPEG_CAPTURE_OPTIONS"] = "|".join(f"{k};{v}" for k, v in _OPTIONS.items())
    os.environ["OPENCV_FFMPEG_IS_THREAD_SAFE"] = "1"  # Or one silent camera delays every open.
    os.environ["OPENCV_FFMPEG_LOGLEVEL"] = "-8"  # Quiet: we report each failure once ourselves.
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)


class RtspStream:
    """One connection. Open, read and close it on one thread: OpenCV crashes otherwise."""

    def __init__(self, url: str) -> None:
        settings = {
            cv2.CAP_PROP_OPEN_TIMEOUT_MSEC: OPEN_TIMEOUT_SECONDS * 1000,
            cv2.CAP_PROP_READ_TIMEOUT_MSEC: READ_TIMEOUT_SECONDS * 1000,
            cv2.CAP_PROP_FORMAT: _RAW_PACKETS,
        }
        # Naming the back end keeps the others from printing the URL when they fail.
        capture = cv2.VideoCapture(url, cv2.CAP_FFMPEG, [n for p in settings.items() for n in p])
        if not capture.isOpened():
            raise StreamError(Status.UNREACHABLE)
        self._capture = capture
        tag = int(capture.get(cv2.CAP_PROP_FOURCC)).to_bytes(4, "little", signed=True)
        if not (codec := _CODECS.get(tag.decode("latin-1").lower())):
            self.close()
            raise StreamError(Status.UNREADABLE)
        if (
            capture.get(cv2.CAP_PROP_FRAME_WIDTH) * capture.get(cv2.CAP_PROP_FRAME_HEIGHT)
            > MAX_PIXELS
        ):
            self.close()
            raise StreamError(Status.TOO_LARGE)
        _, extradata = capture.retrieve(flag=int(capture.get(cv2.CAP_PROP_CODEC_EXTRADATA_INDEX)))
        self.coding = Coding(codec, b"" if extradata is None else extradata.tobytes())

    def packets(self) -> Iterator[Packet]:
        """In decoding order, until the connection ends. Raises StreamError if it stalls."""
        capture, asked_at = self._capture, time.monotonic()
        while capture.grab():
            is_read, data = capture.retrieve()
            if is_read and data is not None:
                yield Packet(
                    data.tobytes(),
                    # Each JPEG stands alone, but RTP does not flag it so.
                    self.coding.codec == "mjpeg"
                    or bool(capture.get(cv2.CAP_PROP_LRF_HAS_KEY_FRAME)),
                    capture.get(cv2.CAP_PROP_POS_MSEC) / 1000,
                    time.monotonic(),
                )
            asked_at = time.monotonic()
        if time.monotonic() - asked_at >= READ_TIMEOUT_SECONDS:
            raise StreamError(Status.STALLED)

    def close(self) -> None:
        self._capture.release()


def knock(url: str) -> None:
    """Raise why the stream cannot be opened, which OpenCV does not say. It costs one login."""
    options = _OPTIONS | {"max_pixels": str(MAX_PIXELS)}
    try:
        av.open(url, options=options, timeout=OPEN_TIMEOUT_SECONDS).close()
    except (av.error.HTTPUnauthorizedError, av.error.HTTPForbiddenError):
        raise StreamError(Status.LOGIN_REFUSED) from None
    except (av.error.HTTPNotFoundError, av.error.HTTPBadRequestError):
        raise StreamError(Status.NO_STREAM) from None
    except (av.error.HTTPClientError, av.error.HTTPServerError):
        raise StreamError(Status.TURNED_AWAY) from None
    except (av.FFmpegError, OSError):
        raise StreamError(Status.UNREACHABLE) from None
