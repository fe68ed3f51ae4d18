"""A locked store, a full disk and SIGKILL. The hub is real; the watcher's messages are injected."""

import itertools
import json
import logging
import multiprocessing
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest

from monitor.store import Alert, Kind, Piece
from tests.conftest import missing
from tests.hub.driving import FRIDAY, JPEG, Driven, be_patient
from tests.service.rig import ROOT, Receiver, wait_for

UNCAPPED = {"max_alerts_per_hour": 100_000}


@pytest.mark.parametrize("seconds", [0.3, pytest.param(60, marks=pytest.mark.soak)])
def test_a_locked_store_stops_nothing_and_its_rows_arrive_later(tmp_path, receiver, seconds):
    with Driven(tmp_path, notify=receiver.notify) as site:
        site.store.flush()
        with closing(sqlite3.connect(site.data_dir / "alerts.db")) as other:
            other.execute("BEGIN IMMEDIATE")
            site.watch("gate")
            ids = [site.end(site.open())]
            time.sleep(seconds)
            ids.append(site.end(site.open()))
            receiver.wait_for(4)
            assert site.hub.is_scoring()
            assert (site.stored(), site.metric("store_healthy")) == ([], 0)
        wait_for(lambda: site.metric("store_healthy"))
        assert [(alert.id, alert.reason) for alert in site.stored()] == [(i, "calm") for i in ids]
    with Driven(tmp_path, notify=receiver.notify):
        pass
    assert len(receiver.messages) == 4


def test_a_full_disk_takes_old_clips_first_and_stops_no_alert(tmp_path):
    mounted = [
        "unshare",
        "-rm",
        "sh",
        "-c",
        'mount -t tmpfs -o size=8m none "$0" && "$@"',
        tmp_path,
    ]
    if subprocess.run([*mounted, "true"], capture_output=True).returncode:
        missing("cannot mount a tmpfs in a private namespace")
    subprocess.run([*mounted, sys.executable, "-m", __name__, tmp_path], cwd=ROOT, check=True)


def fill(path):
    with suppress(OSError), path.open("ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))


def live_through_a_full_disk(disk):
    be_patient(pytest.MonkeyPatch())
    with Receiver() as receiver, tempfile.TemporaryDirectory() as folder:
        keys = {"data_dir": disk / "data", "notify": receiver.notify, **UNCAPPED}
        with Driven(Path(folder), **keys) as site:
            ids = [site.clip(site.end(site.open()), 1_000_000) for _ in range(8)]
            site.store.flush()
            evidence = site.store.evidence
            assert not evidence.path(ids[0], Piece.CLIP)
            assert evidence.path(ids[-1], Piece.CLIP)
            assert all(evidence.path(id, Piece.SNAPSHOT) for id in ids)
            for _ in range(20):
                fill(disk / "other")  # Another program takes all that is freed.
                ids.append(site.clip(site.end(site.open())))
                site.store.flush()
            assert not site.store.is_healthy
            assert len(site.stored()) < len(ids)
            site.wait_until_delivered()
            assert {(id, "resolved") for id in ids} <= set(receiver.told("id", "state"))
            assert evidence.read(ids[-1], Piece.SNAPSHOT) == JPEG
            (disk / "other").unlink()
            wait_for(lambda: len(site.stored()) == len(ids), "the late rows")

        fill(disk / "other")
        with Driven(Path(folder), **keys) as site:  # It even starts on a full disk.
            ids.append(site.end(site.open()))
            site.wait_until_delivered()
            assert receiver.told("id")[-1] == (ids[-1],)
            (disk / "other").unlink()
        with Driven(Path(folder), **keys) as site:
            assert [alert.id for alert in site.stored()] == ids


def test_an_alert_that_a_crash_left_open_is_resolved_at_the_next_start(tmp_path, receiver):
    left_open = Alert("gate", Kind.OFFLINE, FRIDAY)
    with Driven(tmp_path) as site:
        site.store.alerts.save(left_open)
    with Driven(tmp_path, notify=receiver.notify) as site:
        assert [alert.reason for alert in site.stored()] == ["monitor crashed"]
    assert receiver.told("id", "reason") == [(left_open.id, "monitor crashed")]


def raise_alerts_for_ever(folder, notify, started):
    logging.disable()
    be_patient(pytest.MonkeyPatch())
    started.set()
    site = Driven(folder, notify=notify, **UNCAPPED)
    for count in itertools.count():
        id = site.open()
        time.sleep(0.01 * (count % 3))
        site.end(site.clip(id))


@pytest.mark.parametrize("kills", [8, pytest.param(100, marks=pytest.mark.soak)])
def test_sigkill_at_any_moment_loses_no_alert_and_every_one_is_delivered(tmp_path, kills):
    chance, processes = random.Random(0), multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload([__name__])
    with Receiver(lambda _: (503 if chance.random() < 0.02 else 200, {})) as receiver:
        for number in range(kills):
            started, heard = processes.Event(), len(receiver.requests)
            hub = processes.Process(
                target=raise_alerts_for_ever, args=[tmp_path, receiver.notify, started]
            )
            hub.start()
            assert started.wait(60)
            if number % 4:  # Otherwise the kill may come while it starts or recovers.
                wait_for(lambda heard=heard: len(receiver.requests) > heard)
            time.sleep(chance.uniform(0, 0.3))
            hub.kill()
            hub.join()
            assert hub.exitcode == -9
        with Driven(tmp_path, notify=receiver.notify) as site:
            site.wait_until_delivered()
            stored = site.stored()
    told = {}
    for message in map(json.loads, receiver.accepted):
        told.setdefault(message["id"], []).append(message["state"])
    assert told.keys() == {alert.id for alert in stored}
    for states in told.values():
        assert [state for state, _ in itertools.groupby(states)] == ["firing", "resolved"]
    assert {alert.reason for alert in stored} <= {"calm", "monitor crashed"}
    print(
        f"{kills} kills, {len(stored)} alerts, {len(receiver.accepted) - 2 * len(stored)} repeats"
    )


if __name__ == "__main__":
    live_through_a_full_disk(Path(sys.argv[1]))
