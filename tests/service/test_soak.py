"""Eight cameras, on TCP, TLS and UDP, for an hour, while everything around them breaks at random.

PRODISC_SOAK_MINUTES sets another length. The figures are printed: run it with `-s`.
"""

import json
import os
import random
import re
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing

import psutil
import pytest

from tests.service.rig import ROOT, Monitor, make_video, wait_for
from tests.service.site import Site

CODEC = "-an -vf scale=640:360,fps=15 -c:v libx264 -preset veryfast -b:v 500k -g 30 -sc_threshold 0"
CAMERA_FAULTS = ("stop_publisher", "kill_publisher", "corrupt_publisher", "cover_lens")
SITE_FAULTS = ("stop_server", "kill_server", "stop_receiver", "kill_receiver", "corrupt_receiver")
# A new watcher starts with fresh memory, so these end with the warm-up, or they would hide a leak.
WATCHER_FAULTS = ("stop_watcher", "kill_watcher", "corrupt_watcher")
WARM_UP_SHARE = 0.25
SETTLE_SECONDS = 55
SAMPLES = 40  # a second apart


def footage(folder, data):
    subprocess.run([sys.executable, "-m", "demo", folder], check=True, cwd=ROOT)
    # Left alone, these two score far under the threshold, so only a fault makes them alert.
    room = data / "quiet/one-by-one-person-detection.mp4"
    street = data / "street/Normal_Videos_129_x264.mp4"
    sources = {"fire": folder / "warehouse.mp4", "street": street, "room": room}
    videos = {
        name: make_video(folder / f"{name}.mp4", "-i", source, CODEC)
        for name, source in sources.items()
    }
    return videos | {f"room{number}": videos["room"] for number in range(2, 7)}


def deck(faults, dice):
    """Each fault once, in a random order, again and again."""
    while True:
        yield from dice.sample(faults, len(faults))


def footprint(monitor):
    """The least and most of each, once all is calm. What is never let go shows in the least."""
    time.sleep(SETTLE_SECONDS - SAMPLES)
    samples = []
    for _ in range(SAMPLES):
        sample = {"series": len(monitor.metrics())}
        for name, each in (
            ("hub", psutil.Process(monitor.process.pid)),
            ("watcher", monitor.watcher()),
        ):
            # Without the libraries' pages: the kernel drops those at will, which would hide a leak.
            memory = each.memory_info()
            sample[f"{name} MB"] = round((memory.rss - memory.shared) / 1e6, 1)
            sample[f"{name} threads"] = each.num_threads()
            sample[f"{name} descriptors"] = each.num_fds()
        samples.append(sample)
        time.sleep(1)
    return {
        key: (min(each[key] for each in samples), max(each[key] for each in samples))
        for key in samples[0]
    }


@pytest.mark.soak
def test_the_monitor_outlasts_random_faults(tmp_path, data, second_look_weights):
    seconds = 60 * float(os.environ.get("PRODISC_SOAK_MINUTES", "60"))
    dice, done = random.Random(0), Counter()
    with (
        closing(Site(tmp_path, footage(tmp_path, data), dice)) as site,
        Monitor(
            tmp_path,
            cameras={name: site.camera(name) for name in site.videos},
            notify=[{"webhook": site.receiver.url}],
            offline_after=15,
            second_look_weights=second_look_weights,
            max_alerts_per_hour=1000,
        ) as monitor,
    ):
        site.monitor, began = monitor, time.monotonic()
        site.wait_until_all_are_up()

        def break_things(faults, until):
            for fault in deck(faults, dice):
                if time.monotonic() - began >= until - SETTLE_SECONDS:
                    break
                site.suffer(fault)
                done[fault] += 1
                time.sleep(dice.uniform(2, 15))
            return footprint(monitor)

        others = CAMERA_FAULTS + SITE_FAULTS
        before = break_things(others + WATCHER_FAULTS * 3, WARM_UP_SHARE * seconds)
        watcher = monitor.watcher()
        after = break_things(others + CAMERA_FAULTS, seconds)
        assert monitor.watcher() == watcher
        minutes = (time.monotonic() - began) / 60
        wait_for(lambda: not monitor.metrics()["prodisc_outbox_pending", "webhook"])
        shown, metrics = monitor.shown(), monitor.metrics()
        assert monitor.stop() == 0

    stored = site.stored_alerts()
    told = {(each["id"], each["state"]) for each in site.receiver.messages}
    sent = [alert for alert in stored if not alert.muted]
    lost = [a.id for a in sent if not {(a.id, "firing"), (a.id, "resolved")} <= told]
    anomalies = Counter(alert.camera for alert in stored if alert.kind == "anomaly")
    figures = {
        "minutes": round(minutes, 1),
        "faults": done,
        "worst seconds to show as down": site.worst("down"),
        "worst seconds to come back": site.worst("back"),
        "causes": Counter(re.findall(r"is offline \((.+?)\)", monitor.log)),
        "before": before,
        "after": after,
        "alerts": Counter(alert.kind for alert in stored),
        "anomalies": anomalies,
        "sent": len(sent),
        "lost": len(lost),
        **{
            name: sum(value for key, value in metrics.items() if key[0] == f"prodisc_{name}_total")
            for name in ("segments_scored", "segments_dropped", "frames_damaged", "reconnects")
        },
    }
    print(json.dumps(figures, indent=1))
    assert not lost
    assert set(re.findall(r"alert firing.* id=(\S+)", monitor.log)) <= {a.id for a in stored}
    assert anomalies.keys() == {"fire"}
    assert b"MARKED" not in shown + monitor.written() + str(site.receiver.messages).encode()
    for key in before:
        was, now = before[key][0], after[key][0]
        assert now < 1.05 * was if key.endswith("MB") else now == was, key
