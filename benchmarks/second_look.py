"""What the second look costs a running monitor: processor time, memory and delay.

    python -m benchmarks.second_look [FOOTAGE]

FOOTAGE holds the development folders. By default it is $PRODISC_DATA. Needs ffmpeg and MediaMTX.
"""

import statistics
import tempfile
import time
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer
from platformdirs import user_cache_path

from benchmarks import machine, trial
from benchmarks.footage import after_lead_in
from prodisc.commands import common
from prodisc.datasets.loading import read_data
from prodisc.encoder.backbone import VIT_L14, Weights
from tests.service import rig

EVENT_FOLDERS = ("falls_lab", "street", "crowd")
CAMERAS_PER_FOLDER = 3


def waits_for_alerts(footage: Path, seconds: float) -> list[float]:
    """From the last frame of each segment that opens an alert, to the alert's webhook."""
    videos = []
    for folder in EVENT_FOLDERS:
        marked = [video for video in read_data(footage / folder) if video.events]
        videos += marked[:CAMERAS_PER_FOLDER]
    scratch = user_cache_path("prodisc-bench")
    cameras = {each.path.stem: {"url": after_lead_in(each, scratch)[0].path} for each in videos}
    waits: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as folder, rig.Receiver() as receiver:
        keys = {"notify": receiver.notify, "second_look_weights": Weights(None, VIT_L14).path}
        with rig.Monitor(Path(folder), cameras=cameras, **keys) as monitor:
            monitor.wait_for_log("second look ready")
            until = time.monotonic() + seconds
            while time.monotonic() < until:
                time.sleep(0.02)
                for each in receiver.messages:
                    if each["second_look"] == "taken":
                        opened = datetime.fromisoformat(each["started_at"]).timestamp()
                        waits.setdefault(each["id"], time.time() - opened)
    return list(waits.values())


def main(
    footage: Annotated[Path, typer.Argument(envvar="PRODISC_DATA")],
    cameras: int = 10,
    seconds: int = 90,
) -> None:
    """Run busy cameras on which nothing happens, with and without it. Then run some events."""
    print(machine.describe())
    for second_look in (False, True):
        setting = trial.Setting(
            footage.resolve(), trial.OURS, "everyday", "360p", "auto", second_look
        )
        print(f"second look {second_look}: {trial.run(setting, cameras, seconds)}", flush=True)
    waits = waits_for_alerts(footage, seconds)
    print(f"{len(waits)} alerts: median {statistics.median(waits):.2f} s, most {max(waits):.2f} s")


if __name__ == "__main__":
    common.run(main)
