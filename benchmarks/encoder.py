"""Segments per second of the encoder and its peers in one run, decoding aside.

    python -m benchmarks.encoder [FOOTAGE] [--avx2] [--device DEVICE]

FOOTAGE holds the development folders. By default it is $PRODISC_DATA.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from benchmarks import machine, peers
from prodisc.commands import common
from prodisc.encoder import Encoder, Job
from prodisc.features import Floats, Pixels
from prodisc.video.segments import Segment

CAMERAS = 16
STEPS = 20
CHECKED_STEPS = (9, 19)  # Exact embeddings are slow.
PEER_SECONDS = 1.5
ROUNDS = 5
GPU_BATCHES = (16, 64, 256)
# The choice of patches was tuned on street, crowd and the falls, and never on crimes.
FOLDERS = ("street", "crimes")

Cameras = Sequence[Sequence[Segment]]


def cameras_of(folder: Path) -> Cameras:
    """Where a folder has too few videos, cameras play later parts of them."""
    videos = sorted(folder.glob("*.mp4"))
    parts = -(-CAMERAS // len(videos))
    read = [peers.read_segments(video, parts * STEPS) for video in videos]
    cameras = [each[part * STEPS :][:STEPS] for part in range(parts) for each in read]
    return cameras[:CAMERAS]


def play(encoder: Encoder, cameras: Cameras, noisy: bool = False) -> tuple[float, Floats]:
    """The rate once every camera has sent its first picture, and the checked scene embeddings."""
    kv_caches = [encoder.new_memory() for _ in cameras]
    count, seconds, checked = 0, 0.0, []
    for step in range(4 if noisy else STEPS):
        jobs = [
            Job(kv_cache, _rain(each[step].picture, step * noisy), each[step].motion.roi)
            for kv_cache, each in zip(kv_caches, cameras, strict=True)
            if step < len(each)
        ]
        start = time.perf_counter()
        embeddings = encoder.encode(jobs)
        if step:
            count, seconds = count + len(jobs), seconds + time.perf_counter() - start
        if step in CHECKED_STEPS:
            checked += list(embeddings[:, 0])
    return count / seconds, np.array(checked)


def checked_pictures(cameras: Cameras) -> list[Pixels]:
    return [each[step].picture for step in CHECKED_STEPS for each in cameras if step < len(each)]


def own_rate(encoder: Encoder, cameras: Cameras, noisy: bool = False) -> float:
    return play(encoder, cameras, noisy)[0]


def peer_rate(embed: peers.Peer, batches: Sequence[Sequence[Pixels]]) -> float:
    """At its best batch size. Every picture costs a peer the same."""
    rates = []
    for batch in batches:
        count, start = 0, time.perf_counter()
        while (seconds := time.perf_counter() - start) < PEER_SECONDS:
            count += len(embed(batch))
        rates.append(count / seconds)
    return max(rates)


def _rain(picture: Pixels, seed: int) -> Pixels:
    if not seed:
        return picture
    drops = np.random.default_rng(seed).integers(0, 256, (56, 56, 1), np.uint8)
    return picture // 2 + drops.repeat(4, axis=0).repeat(4, axis=1) // 2


def _cosine(embeddings: Floats, exact: Floats) -> str:
    return f"{np.mean((embeddings * exact).sum(axis=1) / np.linalg.norm(embeddings, axis=1)):.4f}"


def main(
    footage: Annotated[Path, typer.Argument(envvar="PRODISC_DATA")],
    avx2: Annotated[bool, typer.Option(help="Hold every library to AVX2.")] = False,
    device: str = "auto",
) -> None:
    """Print the median rates, and each one's mean cosine to exact float32 embeddings."""
    if avx2:
        machine.hold_to_avx2()
    folders = {name: cameras_of(footage / name) for name in FOLDERS}
    reference = Encoder(device, exact=True)
    exact = {
        name: reference.encode([Job(reference.new_memory(), x) for x in checked_pictures(cameras)])
        for name, cameras in folders.items()
    }
    encoder = Encoder(device)
    print(f"{machine.describe()}, {encoder.device} ({encoder.precision})\n")
    timers: dict[str, Callable[[], float]] = {}
    cosines = {}
    for name, cameras in folders.items():
        timers[f"ours, {name}"] = partial(own_rate, encoder, cameras)
        cosines[f"ours, {name}"] = _cosine(play(encoder, cameras)[1], exact[name][:, 0])
    timers["ours, every patch changing"] = partial(own_rate, encoder, folders["street"], True)
    pictures = checked_pictures(folders["street"])[:CAMERAS]
    sizes = (CAMERAS,) if encoder.device == "cpu" else GPU_BATCHES
    for name in peers.names(device):
        embed = peers.load(name, footage, device)
        timers[name] = partial(peer_rate, embed, [pictures * (size // CAMERAS) for size in sizes])
        cosines[name] = _cosine(embed(pictures), exact["street"][:CAMERAS, 0])
    # In turns, since the speed of a shared machine drifts.
    rates = np.array([[timer() for timer in timers.values()] for _ in range(ROUNDS)])
    print("| | segments/s | range | cosine |\n| --- | --- | --- | --- |")
    for name, own in zip(timers, rates.T, strict=True):
        spread = f"{own.min():.1f} to {own.max():.1f}"
        print(f"| {name} | {np.median(own):.1f} | {spread} | {cosines.get(name, '')} |")


if __name__ == "__main__":
    common.run(main)
