"""Time and peak memory of every other path, on a usual input and on one ten times the size.

    python -m benchmarks.commands [FOOTAGE] [--avx2] [--scale N]...

FOOTAGE holds the development folders. By default it is $PRODISC_DATA.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import psutil
import typer

from benchmarks import machine, peers, streams
from prodisc.commands import common
from prodisc.datasets.encoding import CACHE_VARIABLE
from tests.service import rig

USUAL_SECONDS, USUAL_CAMERAS = 360, 50
CLIP_SECONDS = 30


def timed(folder: Path, name: str, *words: object) -> str:
    """Run an installed command, with an empty feature cache."""
    command = [str(word) for word in (Path(sys.executable).with_name(name), *words)]
    with tempfile.TemporaryDirectory(dir=folder) as cache:
        start, environment = time.perf_counter(), os.environ | {CACHE_VARIABLE: cache}
        with rig.Process(command, folder / "command.log", env=environment) as child:
            # The kernel's own peak would count the memory of this process, which forked it.
            peak, process = 0, psutil.Process(child.process.pid)
            while child.process.poll() is None:
                peak = max(peak, process.memory_info().rss)
                time.sleep(0.01)
            seconds = time.perf_counter() - start
    if child.process.returncode:
        raise RuntimeError(child.log)
    return f"{seconds:.2f} s, {peak / 1e6:.0f} MB"


def file_paths(folder: Path, quiet: Path, seconds: int) -> Iterator[tuple[str, str]]:
    def copy(path: Path, start: int, length: int) -> Path:
        path.parent.mkdir(parents=True, exist_ok=True)
        options = f"-t {length} -c copy -metadata title={path.stem}"  # No two files are alike.
        subprocess.run(
            rig.ffmpeg(f"-stream_loop -1 -ss {start} -i", quiet, options, path), check=True
        )
        return path

    recording = copy(folder / "long.mp4", 0, seconds)
    yield "prodisc-score", timed(folder, "prodisc-score", recording, "--out", folder / "scores.csv")
    clips, features, model = folder / "clips", folder / "features", folder / "site.safetensors"
    for index in range(seconds // CLIP_SECONDS):  # The labels mean nothing: only time is measured.
        copy(clips / ("normal", "event")[index % 2] / f"{index}.mp4", 2 * index % 100, CLIP_SECONDS)
    yield "prodisc-extract", timed(folder, "prodisc-extract", clips, "--out", features)
    yield (
        "prodisc-train, on those features",
        timed(folder, "prodisc-train", features, "--out", model),
    )
    yield "prodisc-eval, on those features", timed(folder, "prodisc-eval", features)


def service_paths(folder: Path, count: int) -> Iterator[tuple[str, str]]:
    with rig.MediaMtx(folder) as server:  # It has no streams, so the cameras keep trying.
        cameras = {f"camera{n}": {"url": server.url(f"camera{n}")} for n in range(count)}
        file = rig.write_config(folder, cameras=cameras)
        yield "--check", timed(folder, "prodisc-monitor", "--cameras", file, "--check")
        yield "--help", timed(folder, "prodisc-monitor", "--help")
        with rig.Monitor(folder, cameras=cameras) as monitor:
            monitor.wait_for_metric("reconnects_total", f"camera{count - 1}")
            scrapes = timeit.repeat(lambda: monitor.get("/metrics"), number=1, repeat=9)
            megabytes = psutil.Process(monitor.process.pid).memory_info().rss / 1e6
            yield "/metrics", f"{statistics.median(scrapes):.3f} s, {megabytes:.0f} MB"


def main(
    footage: Annotated[Path, typer.Argument(envvar="PRODISC_DATA")],
    avx2: Annotated[bool, typer.Option(help="Hold torch to AVX2.")] = False,
    scale: Annotated[list[int] | None, typer.Option(help="By default, 1 and 10.")] = None,
) -> None:
    """Print each path's time and peak memory, with its start-up."""
    if avx2:
        machine.hold_to_avx2()
    quiet = streams.sources(footage, peers.SCRATCH, "mixed", "360p", 2)[1].video
    print(machine.describe())
    for times in scale or (1, 10):
        seconds, cameras = times * USUAL_SECONDS, times * USUAL_CAMERAS
        print(f"\n{seconds // 60} minutes of quiet footage at 360p, or {cameras} cameras")
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            for paths in (file_paths(folder, quiet, seconds), service_paths(folder, cameras)):
                for path, cost in paths:
                    print(f"| {path} | {cost} |", flush=True)


if __name__ == "__main__":
    common.run(main)
