"""One trial of capacity: so many cameras over RTSP, into the monitor or a peer, for so long."""

import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks import peers, streams
from prodisc.encoder.backbone import VIT_L14, Weights
from prodisc.features import SEGMENT_SECONDS
from tests.service import rig

OURS = "prodisc"
SCORED_SHARE, PROMPT_SHARE = 0.99, 0.95
CONNECTING_SECONDS = 3  # with the wait for a keyframe
CHECK_SECONDS = 5


@dataclass(frozen=True)
class Setting:
    footage: Path
    system: str  # OURS, or a peer's name
    mix: str
    size: str
    device: str


@dataclass(frozen=True)
class Trial:
    cameras: int
    seconds: float
    scored: float  # as a share of the segments that the cameras sent
    prompt: float  # the share of those that were scored within 1 s
    cores: float  # used by the system
    rig_cores: float  # used by the RTSP server and the publisher
    megabytes: float
    first_score: float  # seconds from the start

    def holds(self, slack: float = 0.0) -> bool:
        return self.scored >= SCORED_SHARE - slack and self.prompt >= PROMPT_SHARE - slack


class _PeerLoop(rig.Monitor):
    def __init__(self, folder: Path, setting: Setting, urls: Sequence[str]) -> None:
        words = [setting.system, setting.footage, setting.device, *urls]
        command = [sys.executable, "-m", "benchmarks.peer_loop", *words]
        rig.Process.__init__(self, command, folder / "peer.log", cwd=rig.ROOT)
        [self.url] = self.wait_for_log(r"metrics at (\S+)/metrics")


def run(setting: Setting, cameras: int, seconds: float) -> Trial:
    """Ends early once so much is lost or late that the rest could not make up for it."""
    with _running(setting, cameras) as (system, rig_processes, started):
        rig.wait_for(lambda: _read(system, ())["scored"], lambda: f"a score:\n{system.log}")
        first_score = time.monotonic() - started
        if setting.system == OURS:
            system.wait_for_log("second look ready")
        _settle(system, cameras)
        before = _read(system, rig_processes)
        while True:
            time.sleep(CHECK_SECONDS)
            now = _read(system, rig_processes)
            gain = {name: now[name] - before[name] for name in now}
            sent, planned = (cameras * each / SEGMENT_SECONDS for each in (gain["time"], seconds))
            lost, late = sent - gain["scored"] - cameras, gain["scored"] - gain["prompt"]
            hopeless = lost > (1 - SCORED_SHARE) * planned or late > (1 - PROMPT_SHARE) * planned
            if hopeless or gain["time"] >= seconds:
                return Trial(
                    cameras,
                    gain["time"],
                    gain["scored"] / sent,
                    gain["prompt"] / max(1, gain["scored"]),
                    gain["cpu"] / gain["time"],
                    gain["rig_cpu"] / gain["time"],
                    now["bytes"] / 1e6,
                    first_score,
                )


def _settle(system: rig.Monitor, cameras: int) -> None:
    """Near its limit a system takes long to work off its start. Wait for as long as it gains."""
    time.sleep(CONNECTING_SECONDS)
    while True:
        before = _read(system, ())
        time.sleep(CHECK_SECONDS)
        now = _read(system, ())
        scored, prompt, seconds = (now[key] - before[key] for key in ("scored", "prompt", "time"))
        if prompt >= PROMPT_SHARE * scored or scored <= cameras * seconds / SEGMENT_SECONDS:
            return


@contextmanager
def _running(
    setting: Setting, cameras: int
) -> Iterator[tuple[rig.Monitor, Sequence[rig.Process], float]]:
    sources = streams.sources(setting.footage, peers.SCRATCH, setting.mix, setting.size, cameras)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = stack.enter_context(rig.MediaMtx(folder))
        urls = [server.url(f"camera{index}") for index in range(cameras)]
        command = streams.publisher_command(urls, sources)
        publisher = stack.enter_context(rig.Process(command, folder / "air.log", cwd=rig.ROOT))
        publisher.wait_for_log("on air")
        started = time.monotonic()
        if setting.system == OURS:
            named = {f"camera{index}": {"url": url} for index, url in enumerate(urls)}
            keys = {"second_look_weights": Weights(None, VIT_L14).path}
            system = rig.Monitor(folder, cameras=named, device=setting.device, **keys)
        else:
            system = _PeerLoop(folder, setting, urls)
        yield stack.enter_context(system), (server, publisher), started


def _read(system: rig.Monitor, rig_processes: Sequence[rig.Process]) -> dict[str, float]:
    totals: Counter[str] = Counter()
    metrics = system.metrics()
    totals["time"] = time.monotonic()
    totals["scored"] = metrics["prodisc_score_latency_seconds_count",]
    totals["prompt"] = metrics["prodisc_score_latency_seconds_bucket", "1.0"]
    parent = psutil.Process(system.process.pid)
    for process in (parent, *parent.children()):
        totals["cpu"] += sum(process.cpu_times()[:2])
        totals["bytes"] += process.memory_info().rss
    for each in rig_processes:
        totals["rig_cpu"] += sum(psutil.Process(each.process.pid).cpu_times()[:2])
    return totals
