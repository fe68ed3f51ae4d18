"""python -m demo FOLDER writes the videos that configs/demo.yaml plays."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import av
import cv2
import numpy as np
import typer

from demo.fire import Fire
from demo.scenes import HEIGHT, WIDTH, car_park, warehouse
from prodisc.features import Pixels
from prodisc.files import replacing

RATE = 10
SECONDS = 45
NOISE = 8  # A live sensor never gives the same picture twice.
# The calm lead-in lets the camera learn its scene, and the calm end lets the alert resolve.
FIRE_TIMES, FIRE_SIZES = (15, 16.5, 25, 27), (0, 1, 1, 0)


def draw(folder: Path) -> None:
    """Draw the demo's footage into FOLDER."""
    _write(folder / "car-park.mp4", [car_park()] * (SECONDS * RATE))
    _write(folder / "warehouse.mp4", _catching_fire(warehouse()))


def _catching_fire(scene: Pixels) -> Iterator[Pixels]:
    fire = Fire()
    for time in np.arange(SECONDS * RATE) / RATE:
        size = float(np.interp(time, FIRE_TIMES, FIRE_SIZES))
        yield fire.over(scene, time, size) if size else scene


def _write(path: Path, pictures: Iterable[Pixels]) -> None:
    with replacing(path) as draft, av.open(draft, "w") as container:
        stream = container.add_stream("h264", RATE, {"preset": "veryfast"})
        stream.cctx.width, stream.cctx.height = WIDTH, HEIGHT
        stream.cctx.thread_count = 1  # Or the footage depends on the number of cores.
        random = np.random.default_rng(0)
        for picture in pictures:
            noisy = cv2.add(picture, random.integers(NOISE, size=picture.shape, dtype=np.uint8))
            container.mux(
                stream.encode(av.VideoFrame.from_ndarray(noisy.astype(np.uint8), "rgb24"))
            )
        container.mux(stream.encode())


if __name__ == "__main__":
    typer.run(draw)
