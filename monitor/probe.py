"""`--probe`: tries each camera once, and estimates whether this machine can hold them all."""

import math
import os
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from rich.console import Console
from rich.table import Table

from monitor.config import Camera, Config
from monitor.health import Status
from monitor.ingest.file_source import FileSource
from monitor.ingest.network_source import NetworkSource
from monitor.ingest.packets import StreamError
from monitor.ingest.rtsp_lockout import LockoutGuard
from monitor.ingest.source import Source
from monitor.ingest.streams import configure_readers
from monitor.ingest.tamper import TamperDetector
from prodisc.detector.model import Model
from prodisc.detector.scoring import Scorer
from prodisc.encoder import KVCache
from prodisc.encoder.extractor import FeatureExtractor
from prodisc.features import SEGMENT_SECONDS
from prodisc.terminal import progress_bar
from prodisc.video.reading import rotated
from prodisc.video.segments import Segment, Segmenter

SHORTEST_SECONDS = 4.0
LONGEST_SECONDS = 10.0  # of pictures, waiting for a second keyframe
GIVE_UP_SECONDS = 75.0  # "Smart" codecs can take a minute over the first.
KEPT_SEGMENTS = 7

TIMED_CAMERAS = 12
LOOKS_A_SECOND = 2 / 60  # on a busy camera
LOOK_COST = 9  # in whole pictures of the first stage, which spares the probe a large download

AT_ONCE = 16
COMFORTABLE_SHARE = 0.8
SUBSTREAM_PIXELS = 1024 * 576


@dataclass
class ProbeResult:
    status: Status = Status.WATCHING
    detail: str = ""
    codec: str = ""
    width: int = 0
    height: int = 0
    seconds: float = 0.0
    rate: float = 0.0  # counted, since cameras misreport it
    keyframe_gap: float | None = None
    cores: float = 0.0  # what decoding and cutting it takes
    segments: list[Segment] = field(default_factory=list)


def probe_camera(camera: Camera, guard: LockoutGuard) -> ProbeResult:
    url = camera.source
    source = FileSource(url) if isinstance(url, Path) else NetworkSource(url, camera.tls, guard)
    result, done = ProbeResult(), threading.Event()
    threading.Thread(target=_cut_short, args=[source, done], daemon=True).start()
    try:
        _measure(source, camera, result)
        if not result.segments:
            result.status = source.health.status(time.monotonic())
    except StreamError as error:
        result.status, result.detail = error.cause, error.detail
    finally:
        done.set()
    if source.losses.collect().get("damaged_frames"):
        result.status = Status.DAMAGED
    return result


def _cut_short(source: Source, done: threading.Event) -> None:
    """A source would wait for ever for a keyframe, and for minutes on a login refused elsewhere."""
    deadline = math.inf
    while not done.wait(0.2):
        now = time.monotonic()
        status = source.health.status(now)
        if status is not Status.CONNECTING:
            deadline = min(deadline, now + GIVE_UP_SECONDS)
        if status.is_offline or now >= deadline:
            source.stopping.set()


def _measure(source: Source, camera: Camera, result: ProbeResult) -> None:
    segmenter = Segmenter(camera.ignore, camera.privacy)
    tamper = TamperDetector(camera.ignore + camera.privacy)
    began, first, keyframe = time.thread_time(), None, None
    for count, picture in enumerate(source.pictures()):
        first = picture.time if first is None else first
        result.seconds = picture.time - first
        result.width, result.height = picture.frame.width, picture.frame.height
        result.segments += segmenter.push(picture.time, rotated(picture.frame, camera.rotate))
        del result.segments[:-KEPT_SEGMENTS]
        if result.seconds:
            result.rate = count / result.seconds
            result.cores = (time.thread_time() - began) / result.seconds
        if picture.frame.key_frame:
            if keyframe is not None:
                result.keyframe_gap = max(result.keyframe_gap or 0, picture.time - keyframe)
            keyframe = picture.time
        if result.seconds >= (SHORTEST_SECONDS if result.keyframe_gap else LONGEST_SECONDS):
            break
    result.codec = source.codec
    if result.segments and (fault := tamper.fault(result.segments[-1])):
        result.status = fault


@dataclass(frozen=True)
class LoadEstimate:
    """Shares of the machine. Decoding is part of both others."""

    device: str
    cores: int
    decoding: float
    now: float
    worst: float


def estimate(config: Config, working: Sequence[ProbeResult], cameras: int) -> LoadEstimate:
    """Cameras that gave no pictures are taken to be like those that did."""
    model = Model.load(config.model)
    extractor = FeatureExtractor(model.spec, config.device, config.clip_weights)
    scorer, encoder = Scorer(model), extractor.encoder
    sample = working[:: max(1, len(working) // TIMED_CAMERAS)][:TIMED_CAMERAS]

    def seconds(batch: list[tuple[KVCache, Segment]]) -> float:
        began = time.perf_counter()
        for features in extractor.extract(batch):
            scorer.step(0.0, features)
        return (time.perf_counter() - began) / len(batch)

    for _ in range(2):  # The first pass warms the encoder up.
        caches = [(encoder.new_memory(), each.segments) for each in sample]
        worst = seconds([(cache, segments[0]) for cache, segments in caches])
    later = [
        seconds([(cache, segments[n]) for cache, segments in caches if n < len(segments)])
        for n in range(1, max(len(each.segments) for each in sample))
    ]
    cores = len(os.sched_getaffinity(0))
    decoding = cameras * sum(each.cores for each in working) / len(working) / cores
    a_second = cameras / SEGMENT_SECONDS
    typical = sum(later) / len(later) if later else worst
    looks = cameras * LOOKS_A_SECOND * LOOK_COST * worst if model.params.second_look else 0
    busy = sum(any(each.motion.figures.area for each in result.segments) for result in working)
    return LoadEstimate(
        f"{encoder.device} ({encoder.precision})",
        cores,
        decoding,
        now=decoding + a_second * typical + looks * busy / len(working),
        worst=decoding + a_second * max(typical, worst) + looks,
    )


def report(config: Config) -> bool:
    """Print the findings, and say whether every camera gave pictures."""
    configure_readers()
    guard, names = LockoutGuard(), list(config.cameras)
    console = Console(markup=False, emoji=False, highlight=False)
    results, bar = {}, progress_bar("Trying the cameras", len(names))
    with ThreadPoolExecutor(AT_ONCE) as pool, bar as advance:
        running = pool.map(
            lambda camera: probe_camera(camera, guard),
            config.cameras.values(),
        )
        for name, result in zip(names, running, strict=True):
            results[name] = result
            advance(1)
    console.print(_table(results))
    for name, each in results.items():
        if each.status.is_offline or not each.segments:
            console.print(f"{name}: {each.status}: {each.status.advice}", soft_wrap=True)
        if each.detail:
            console.print(f"{name}: {each.detail}", soft_wrap=True)
    if working := [each for each in results.values() if each.segments]:
        console.print(_conclusion(estimate(config, working, len(results)), results), soft_wrap=True)
    return all(each.segments and not each.status.is_offline for each in results.values())


def _table(results: dict[str, ProbeResult]) -> Table:
    table = Table(box=None, pad_edge=False)
    for heading in ("camera", "result", "codec", "size", "frames/s", "keyframe every"):
        table.add_column(heading, overflow="fold")
    for name, each in results.items():
        if not each.segments:
            table.add_row(name, each.status)
            continue
        gap = f"{each.keyframe_gap:.1f} s" if each.keyframe_gap else f"over {each.seconds:.0f} s"
        result = each.status if each.status.is_offline else "ok"
        size = f"{each.width}x{each.height}"
        table.add_row(name, result, each.codec, size, f"{each.rate:.1f}", gap)
    return table


def _conclusion(load: LoadEstimate, results: dict[str, ProbeResult]) -> str:
    lines = [
        "",
        f"Estimated load of {len(results)} camera(s) on {load.device}, {load.cores} core(s): "
        f"{load.now:.0%} with the scenes as they are now ({load.decoding:.0%} is decoding), "
        f"{load.worst:.0%} if every picture changed all over.",
    ]
    if load.now <= COMFORTABLE_SHARE:
        lines.append("This machine can hold them.")
        if load.worst > 1:
            lines.append("If many get busy at once it will drop segments, still cameras' first.")
        return "\n".join(lines)
    room = int(len(results) * COMFORTABLE_SHARE / load.now)
    lines.append(f"This machine cannot hold them all: it has room for about {room} like these.")
    if large := [name for name, v in results.items() if v.width * v.height > SUBSTREAM_PIXELS]:
        lines.append(f"Use the substreams of {', '.join(large)}: 640x360 is all the model needs.")
    return "\n".join(lines)
