"""Wrote the fixtures. Run it from a checkout of a857314: PYTHONPATH=. python PATH/TO/make.py"""

import csv
import json
import os
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import rig
import yaml
from prodisc.model import Model
from prodisc.scoring import Scorer

from demo.__main__ import RATE, _write
from demo.fire import Fire
from demo.scenes import car_park, warehouse
from prodisc.settings import CameraSettings

HERE = Path(__file__).parent
COMMANDS = ("monitor", "score", "train", "eval", "extract", "level")
VIDEOS = ("warehouse-fire", "car-park-fire", "car-park")


def draw(path, scene, seconds, fire_times=None):
    fire, times = Fire(), np.arange(seconds * RATE) / RATE
    sizes = np.interp(times, fire_times, (0, 1, 1, 0)) if fire_times else 0 * times
    pairs = zip(times, sizes, strict=True)
    _write(path, (fire.over(scene, time, size) if size else scene for time, size in pairs))


def train(folder):
    scenes = [warehouse(), car_park()]
    for number, scene in enumerate(scenes + [each[:, ::-1].copy() for each in scenes]):
        draw(folder / f"clips/normal/{number}.mp4", scene, 4)
        draw(folder / f"clips/fire/{number}.mp4", scene, 4, (1, 2, 4, 5))
    rig.run(folder, "prodisc-train", "clips", "--out", "site.safetensors", "--folds", "2")


def score(folder):
    draw(folder / "videos/warehouse-fire.mp4", warehouse(), 14, (3, 4, 6, 7))
    draw(folder / "videos/car-park-fire.mp4", car_park(), 14, (3, 4, 6, 7))
    draw(folder / "videos/car-park.mp4", car_park(), 26)  # One keyframe would look frozen.
    (folder / "videos/damaged.mp4").write_text("not a video")
    lines = ["path,label", *(f"{n}.mp4,{'abnormal' if 'fire' in n else 'normal'}" for n in VIDEOS)]
    (folder / "videos/labels.csv").write_text("\n".join(lines))
    rig.run(folder, "prodisc-extract", "videos", "--out", "features")
    inputs = [str(path.relative_to(folder)) for path in sorted(folder.glob("features/*.npy"))]
    inputs += [f"videos/{name}.mp4" for name in VIDEOS]
    out = HERE / "scores.csv"
    rig.run(folder, "prodisc-score", *inputs, "--model", "site.safetensors", "--out", str(out))
    with out.open() as file:
        assert any(row["alert"] == "1" for row in csv.DictReader(file))


def watch(folder):
    with rig.Receiver() as receiver:
        notify = [{"webhook": f"{receiver.url}/up"}, {"webhook": f"{receiver.url}/down"}]
        with rig.monitoring(folder, rig.CAMERAS, notify) as monitor:

            def ended(camera):
                return receiver.messages("/up", camera=camera, state="resolved")

            for camera, verdict in (("warehouse", "false"), ("Café 2", "real")):
                alert = monitor.until(lambda camera=camera: ended(camera))[0]
                monitor.until(lambda a=alert: list(folder.glob(f"data/evidence/*{a['id']}.mp4")))
                monitor.post(f"/alerts/{alert['id']}", choice=verdict)
            monitor.post("/missed?name=Café 2")
            monitor.until(lambda: len(ended("Café 2")) > 1)
            # From here on the fire would only add more of the same clips.
            keys = yaml.safe_load((folder / "cams.yaml").read_text())
            keys["cameras"]["Café 2"]["url"] = "videos/car-park.mp4"
            (folder / "cams.yaml").write_text(yaml.safe_dump(keys))
            monitor.reload()
            monitor.until(lambda: list(folder.glob("data/training/calm/*/*.rows")))
            series = monitor.series()
        return {"metrics": series, "undelivered": receiver.messages("/up")}


def score_with_baseline(folder):
    """With all that the camera learnt, and with its suppressions withdrawn."""
    [false] = [
        each for each in rig.stored_alerts(folder / "data") if each.get("verdict") == "false"
    ]
    settings = CameraSettings(**rig.WAREHOUSE)
    learnt = rig.baseline(folder / "data", "warehouse")
    features, scores = np.load(next(folder.glob("features/warehouse*.npy"))), {}
    for name in ("afresh", "restored", "withdrawn"):
        model = Model.load(folder / "site.safetensors")
        scorer = Scorer(model, settings, None if name == "afresh" else learnt)
        if name == "withdrawn":
            scorer.retract(false["id"])
        steps = (scorer.step((n + 1) / 2, row) for n, row in enumerate(features))
        scores[name] = [float(f"{step.score:.6g}") for step in steps]
    return scores


def anonymous(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    os.environ["PRODISC_CACHE"] = str(folder / "cache")
    train(folder)
    score(folder)
    expected = watch(folder)
    with tarfile.open(HERE / "site.tar.xz", "w:xz") as archive:
        for part in ("videos", "features", "data", "site.safetensors"):
            archive.add(folder / part, part, filter=anonymous)
    expected["baseline"] = score_with_baseline(folder)
    expected["flags"] = {f"prodisc-{n}": rig.flags(folder, f"prodisc-{n}") for n in COMMANDS}
    (HERE / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
