"""The most cameras at which 99% of segments are scored, and 95% of those within 1 s.

    python -m benchmarks.capacity [FOOTAGE] [--avx2] [--system NAME]... [--case MIX:SIZE]...

FOOTAGE holds the development folders. By default it is $PRODISC_DATA. Needs ffmpeg and MediaMTX.
"""

import math
import os
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from benchmarks import machine, peers, trial
from benchmarks.trial import OURS, Setting, Trial
from prodisc.commands import common
from prodisc.features import SEGMENT_SECONDS

CASES = ("busy:360p", "unseen:360p", "mixed:360p", "mixed:1080p")
COLUMNS = (
    *("footage", "system", "cameras", "per core left", "held for", "scored", "within 1 s"),
    *("cores used", "cores of the rig", "memory", "first score"),
)
CORES = len(os.sched_getaffinity(0))
FIRST_CAMERAS = 4
PROBE_SECONDS = 10
PRECISION = 0.04  # The search ends when the next step would add less than this share.


def find(setting: Setting, seconds: float, cameras: int) -> Trial | None:
    """Short probes close in on the limit, guided by CPU time. A long trial then has to hold."""
    run = partial(_logged, setting)
    most, too_many = 0, math.inf
    while cameras > most:
        probe = run(cameras, PROBE_SECONDS)
        # A probe cannot tell a lost segment from one that is on its way.
        if probe.holds(slack=SEGMENT_SECONDS / PROBE_SECONDS / cameras**0.5):
            most = cameras
        else:
            too_many = cameras
        room = CORES * min(1, probe.scored) / (probe.cores + probe.rig_cores)
        cameras = int(min(cameras * room, too_many - _step(cameras)))
        if most and too_many < math.inf:
            cameras = min(cameras, (most + too_many) // 2)
        cameras = most if most and cameras < most + _step(most) else max(cameras, int(too_many > 1))
    while most:
        if (result := run(most, seconds)).holds():
            return result
        most -= _step(most)
    return None


def _step(cameras: int) -> int:
    return math.ceil(cameras * PRECISION)


def _logged(setting: Setting, cameras: int, seconds: float) -> Trial:
    result = trial.run(setting, cameras, seconds)
    print(f"tried {_row(setting, result)}", file=sys.stderr, flush=True)
    return result


def _row(setting: Setting, result: Trial | None) -> str:
    cells = [f"{setting.mix}, {setting.size}", setting.system, result.cameras if result else 0]
    if result:
        cells += [f"{result.cameras / (CORES - result.rig_cores):.1f}", f"{result.seconds:.0f} s"]
        cells += [f"{result.scored:.1%}", f"{result.prompt:.1%}"]
        cells += [f"{result.cores:.2f}", f"{result.rig_cores:.2f}"]
        cells += [f"{result.megabytes:.0f} MB", f"{result.first_score:.1f} s"]
    return f"| {' | '.join(map(str, cells))} |"


def main(
    footage: Annotated[Path, typer.Argument(envvar="PRODISC_DATA")],
    system: Annotated[
        list[str] | None, typer.Option(help="By default, ours and all peers.")
    ] = None,
    case: Annotated[list[str] | None, typer.Option(help=f"By default, {CASES}.")] = None,
    avx2: Annotated[bool, typer.Option(help="Hold torch and OpenVINO to AVX2.")] = False,
    device: str = "auto",
    seconds: Annotated[int, typer.Option(help="How long a capacity must hold.")] = 120,
    start: Annotated[int, typer.Option(help="Cameras in the first probe.")] = FIRST_CAMERAS,
) -> None:
    """Print the table of capacities. Every trial on the way goes to standard error."""
    if avx2:
        machine.hold_to_avx2()
    print(f"{machine.describe()}\n\n| {' | '.join(COLUMNS)} |\n|{' --- |' * len(COLUMNS)}")
    starts = dict.fromkeys(system or (OURS, *peers.names(device)), start)
    for mix, size in (each.split(":") for each in case or CASES):
        for name in starts:
            setting = Setting(footage.resolve(), name, mix, size, device)
            result = find(setting, seconds, starts[name])
            starts[name] = result.cameras if result else start
            print(_row(setting, result), flush=True)


if __name__ == "__main__":
    common.run(main)
