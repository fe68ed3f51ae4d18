"""What the second look costs a running monitor: memory and delay.

    python -m benchmarks.second_look [FOOTAGE]

FOOTAGE holds the development folders. By default it is $PRODISC_DATA. Needs ffmpeg.
"""

import statistics
import tempfile
import time
from datetime import datetime
from pathlib import Path
from typing import Annotated

import psutil
import typer
from platformdirs import user_cache_path

from benchmarks import machine
from benchmarks.footage import after_lead_in
from prodisc.commands import common
from prodisc.datasets.loading import read_data
from prodisc.encoder.backbone import VIT_L14, Weights
from tests.service import rig

EVENT_FOLDERS = ("falls_lab", "street", "crowd")
CAMERAS_PER_FOLDER = 3


def megabytes(monitor: rig.Monitor) -> float:
    hub = psutil.Process(monitor.process.pid)
    return sum(each.memory_info().rss for each in (hub, *hub.children())) / 1e6


def waits_for_alerts(receiver: rig.Receiver, seconds: float) -> list[float]:
    """From the last frame of each segment that opens an alert, to the alert's webhook."""
    waits: dict[str, float] = {}
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        time.sleep(0.02)
        for each in receiver.messages:
            if each.get("second_look") == "taken":
                opened = datetime.fromisoformat(each["started_at"]).timestamp()
                waits.setdefault(each["id"], time.time() - opened)
    return list(waits.values())


def main(
    footage: Annotated[Path, typer.Argument(envvar="PRODISC_DATA")], seconds: int = 45
) -> None:
    """Play events after a calm lead-in on several cameras, without the second look and with it."""
    videos = []
    for folder in EVENT_FOLDERS:
        videos += [each for each in read_data(footage / folder) if each.events][:CAMERAS_PER_FOLDER]
    scratch = user_cache_path("prodisc-bench")
    cameras = {each.path.stem: {"url": after_lead_in(each, scratch)[0].path} for each in videos}
    print(machine.describe())
    for keys in ({}, {"second_look_weights": Weights(None, VIT_L14).path}):
        with (
            tempfile.TemporaryDirectory() as folder,
            rig.Receiver() as receiver,
            rig.Monitor(Path(folder), cameras=cameras, notify=receiver.notify, **keys) as monitor,
        ):
            waits = waits_for_alerts(receiver, seconds)
            print(f"{'with' if keys else 'without'} it: {megabytes(monitor):.0f} MB", flush=True)
    print(f"{len(waits)} alerts: median {statistics.median(waits):.2f} s, most {max(waits):.2f} s")


if __name__ == "__main__":
    common.run(main)
