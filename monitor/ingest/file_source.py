"""A video file as a camera, looped at its own speed."""

import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from pathlib import Path

import av

from monitor.health import Status
from monitor.ingest.packets import Coding, Packet, StreamError, Unboxer
from monitor.ingest.source import MAX_DELAY_SECONDS, Picture, Source
from prodisc.errors import InputError
from prodisc.features import SEGMENT_SECONDS
from prodisc.video.reading import open_video, read_frames, video_stream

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
                raise StreamError(Status.UNREADABLE, str(error)) from None
            start += position + (position / (count - 1) if position else _SHORTEST_LOOP_STEP)

    def _record(self, start: float) -> Iterator[None]:
        """Buffers one more packet at each step, in the form that RTSP gives."""
        with suppress(av.FFmpegError), open_video(self._path) as container:
            video = video_stream(container)
            unboxer = Unboxer(video)
            self._coding = self._coding or unboxer.coding
            self.codec = self._coding.codec
            for stored in container.demux(video):
                for data, is_keyframe, stamp in unboxer.unbox(stored):
                    copy = Packet(data, is_keyframe, start + stamp, time.monotonic())
                    self.packet_buffer.record(self._coding, copy)
                    yield
