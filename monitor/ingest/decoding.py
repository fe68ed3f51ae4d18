"""Packets to frames, leaving out every frame that may be damaged."""

import os
import threading
import time

import av
from av.video.codeccontext import VideoCodecContext

from monitor.ingest.packets import TICKS_PER_SECOND, Coding, Packet, padded
from prodisc.video.reading import MAX_PIXELS, stretched

_OPTIONS = {"max_pixels": str(MAX_PIXELS)}
# H.264 flags its damaged frames. The others must be told to fail on what they notice.
_STRICT = {"err_detect": "crccheck+bitstream+buffer+explode"}
# One decoder at a time on each core. A crowd of them would leave the encoder no share at all.
_CORES = threading.Semaphore(len(os.sched_getaffinity(0)))


class LateError(Exception):
    """The packet's deadline has passed, so it is left out with all up to the next keyframe."""


class DamageError(Exception):
    """The packet is broken, and so is all that follows it until a keyframe."""


class Decoder:
    """Starts at a keyframe, and again at the next one after an error."""

    def __init__(self, coding: Coding) -> None:
        self._coding = coding
        self._context: VideoCodecContext | None = None

    @property
    def is_waiting(self) -> bool:
        return self._context is None

    def decode(self, packet: Packet, deadline: float) -> list[tuple[float, av.VideoFrame]]:
        """The frames that are now complete, in presentation order, each with its stamp."""
        left = deadline - time.monotonic()
        if left > 0 and self.is_waiting and not packet.is_keyframe:
            return []
        if left <= 0 or not _CORES.acquire(timeout=left):
            self._context = None
            raise LateError
        try:
            return self._decode(packet)
        finally:
            _CORES.release()

    def _decode(self, packet: Packet) -> list[tuple[float, av.VideoFrame]]:
        data = self._coding.self_contained(packet.data) if self.is_waiting else packet.data
        if not (data := self._coding.without_sei(data)):  # An empty packet would end the stream.
            return []
        self._context = self._context or self._new_context()
        coded = padded(data)
        coded.pts = round(packet.stamp * TICKS_PER_SECOND) if abs(packet.stamp) < 2**32 else 0
        try:
            frames = self._context.decode(coded)
            if not any(frame.is_corrupt for frame in frames):
                aspect = self._context.sample_aspect_ratio
                return [
                    ((each.pts or 0) / TICKS_PER_SECOND, stretched(each, aspect)) for each in frames
                ]
        except av.FFmpegError:
            pass
        self._context = None
        raise DamageError

    def _new_context(self) -> VideoCodecContext:
        context = av.CodecContext.create(self._coding.codec, "r")
        assert isinstance(context, VideoCodecContext)
        context.thread_count = 1  # Cameras are the parallelism; each thread adds a frame of delay.
        context.options = {**_OPTIONS, **(_STRICT if self._coding.codec == "hevc" else {})}
        return context
