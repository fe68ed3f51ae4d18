"""A video file as a camera, looped at its own speed."""

import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from pathlib import Path

import av
from av.bitstream import BitStreamFilterContext

from monitor.health import Status
from monitor.ingest.packets import Coding, Packet, StreamError
from monitor.ingest.source import MAX_DELAY_SECONDS, Picture, Source
from prodisc.errors import InputError
from prodisc.features import SEGMENT_SECONDS
from prodisc.video.reading import open_video, read_frames

_SHORTEST_LOOP_STEP = 1 / 30


class FileSource(Source):
    """Frames come as `prodisc-score` reads them. The file's packets are buffered alongside."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self._origin: float | None = None
        self._coding: Coding | None = None

    def pictures(self) -> Generator[Picture, None, None]:
        self._coding = None
        shift, after_gap = None, True
        for position, frame in self._looped():
            now = time.monotonic()
            self._origin = self._origin or now
            if shift is None:
                shift = now - self._origin
                self.health.connected(now)
            late = now - (self._origin + shift + position)
            if late > MAX_DELAY_SECONDS:
                self.losses.add("dropped_segments", round(late / SEGMENT_SECONDS))
                shift, after_gap = shift + late, True
            if not self.rest(max(0, -late)):
                return
            self.health.packet(now)
            yield Picture(shift + position, frame, self._origin + shift + position, after_gap)
            after_gap = False

    def _looped(self) -> Iterator[tuple[float, av.VideoFrame]]:
        start = 0.0
        while True:
            count, position = 0, 0.0
            recording = self._record(start)
            try:
                for position, frame in read_frames(self._path):
                    count += 1
                    next(recording, None)
                    yield start + position, frame
            except InputError as error:
                self.flaw = str(error)
                raise StreamError(Status.UNREADABLE) from None
            start += position + (position / (count - 1) if position else _SHORTEST_LOOP_STEP)

    def _record(self, start: float) -> Iterator[None]:
        """Buffers one more packet at each step, in the form that RTSP gives."""
        with suppress(av.FFmpegError), open_video(self._path) as container:
            video = container.streams.video[0]
            codec, extradata = video.cctx.codec.canonical_name, video.cctx.extradata
            self.codec = codec
            is_boxed = codec in ("h264", "hevc")
            unbox = BitStreamFilterContext(f"{codec}_mp4toannexb" if is_boxed else "null", video)
            if self._coding is None:
                self._coding = Coding(codec, extradata if extradata and codec == "mpeg4" else b"")
            for stored in container.demux(video):
                for packet in unbox.filter(stored) if stored.size else []:
                    stamp = start + float((packet.pts or 0) * (video.time_base or 0))
                    copy = Packet(bytes(packet), packet.is_keyframe, stamp, time.monotonic())
                    self.packet_buffer.record(self._coding, copy)
                    yield
