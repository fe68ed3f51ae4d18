"""The least that a monitor can do: OpenCV readers, and one frame per camera and segment into CLIP.

    python -m benchmarks.peer_loop PEER FOOTAGE DEVICE URL...

It scores nothing and alerts nobody, and exports the monitor's own metrics of capacity.
"""

import os
import sys
import threading
import time
from pathlib import Path
from queue import Queue

import cv2
from prometheus_client import Histogram, start_http_server

from benchmarks import peers
from prodisc.features import PICTURE_SIZE, SEGMENT_SECONDS, Pixels

WAITING_PER_CAMERA = 6


def read(url: str, waiting: Queue[tuple[float, Pixels]]) -> None:
    """Every frame must be decoded, but only the ones in use are converted and scaled."""
    capture = cv2.VideoCapture(url, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
    done = 0
    while capture.grab():
        received = time.monotonic()
        segment = int(capture.get(cv2.CAP_PROP_POS_MSEC) / 1000 / SEGMENT_SECONDS)
        if segment != done and not waiting.full():
            picture = cv2.resize(capture.retrieve()[1], (PICTURE_SIZE, PICTURE_SIZE))
            waiting.put((received, cv2.cvtColor(picture, cv2.COLOR_BGR2RGB)))
        done = segment


def main(peer: str, footage: str, device: str, *urls: str) -> None:
    os.environ["OPENCV_FFMPEG_CAPTURE_OPTIONS"] = "rtsp_transport;tcp|probesize;32"
    os.environ["OPENCV_FFMPEG_IS_THREAD_SAFE"] = "1"
    cv2.setNumThreads(0)
    latency = Histogram("prodisc_score_latency_seconds", "", buckets=[1])
    server, _ = start_http_server(0, "127.0.0.1")
    print(f"metrics at http://127.0.0.1:{server.server_port}/metrics", flush=True)
    embed = peers.load(peer, Path(footage), device)
    waiting: Queue[tuple[float, Pixels]] = Queue(WAITING_PER_CAMERA * len(urls))
    for url in urls:
        threading.Thread(target=read, args=[url, waiting], daemon=True).start()
    while True:
        batch = [waiting.get()]
        batch += [waiting.get() for _ in range(min(waiting.qsize(), len(urls) - 1))]
        embed([picture for _, picture in batch])
        for received, _ in batch:
            latency.observe(time.monotonic() - received)


if __name__ == "__main__":
    main(*sys.argv[1:])
