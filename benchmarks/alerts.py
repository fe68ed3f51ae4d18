"""python -m benchmarks.alerts times alerts to a webhook while the hub carries many cameras.

This is a simulation. The hub, its store, outbox, endpoints and console are real, and have this
process to themselves. The watchers are other processes that send made-up messages of real sizes.
With --cluster, those pass through the real pool and router, but not through Ray.
"""

import json
import logging
import multiprocessing
import os
import re
import signal
import threading
import time
from collections import defaultdict
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NoReturn
from uuid import uuid4

import httpx
import numpy as np
import psutil
import typer

from monitor import messages
from monitor.app import Inbox, run
from monitor.config import load_config
from monitor.health import Status
from monitor.hub.api import HubApi
from monitor.hub.hub import Hub
from monitor.pool.pool import Pool, WatcherSpec
from monitor.web import Console
from monitor.web.endpoints import Endpoints
from tests.hub.driving import READY, cameras, timed_features
from tests.service.rig import Receiver, write_config

WATCHERS = 4
ALERTS_PER_SECOND = 4
STEPS_PER_SEGMENT = 10  # Cameras are not in step, so a watcher's scores come spread out.
STEPS_PER_SECOND = 2 * STEPS_PER_SEGMENT
SNAPSHOT_BYTES, CLIP_BYTES, BASELINE_BYTES = 60_000, 1_000_000, 20_000
LOOK_SECONDS = 5.0
PASSWORD = "only a benchmark"


def main(
    count: int = typer.Option(2000, "--cameras"), seconds: int = 65, cluster: bool = False
) -> None:
    """Over a minute, so that each camera's history and calibration are written at least once."""
    logging.disable(logging.WARNING)
    processes, names = multiprocessing.get_context("spawn"), [f"cam{n}" for n in range(count)]
    observer, theirs = processes.Pipe()
    processes.Process(target=_observe, args=[theirs], daemon=True).start()
    with TemporaryDirectory() as folder:
        keys = {"cameras": cameras(*names), "max_alerts_per_hour": 100_000}
        path = write_config(Path(folder), notify=observer.recv(), console_password=PASSWORD, **keys)
        config, inbox = load_config(path), Inbox()
        links = [_Link(seconds) for _ in range(WATCHERS)]
        specs = [
            WatcherSpec(str(n), 64, {}, lambda link=link: link) for n, link in enumerate(links)
        ]
        pool = Pool(inbox.put, config.data_dir, lambda: specs)
        with (
            closing(Hub(config, pool.command if cluster else lambda _: None)) as hub,
            Endpoints(config.listen, hub.metrics.registry, hub.is_scoring) as endpoints,
            Console(HubApi(hub)) as console,
        ):
            if cluster:
                hub.metrics.registry.register(pool)
                hub.start()
                pool.start()
            else:
                hub.handle(READY)
                for number, link in enumerate(links):
                    link.watch(names[number::WATCHERS])
                    threading.Thread(target=link.pass_on, args=[inbox.put], daemon=True).start()
            observer.send((endpoints.url, console.url))
            threading.Timer(seconds + 2, inbox.put, [signal.SIGTERM]).start()
            cpu = time.process_time()
            run(hub, inbox, path)
            cpu = time.process_time() - cpu
            scores = sum(camera.scored_segments for camera in hub.cameras().values())
            alerts = sum(camera.alerts for camera in hub.cameras().values())
            memory = psutil.Process().memory_info().rss
            observer.send("stop")
            timings = observer.recv()
    assert len(timings["alert to webhook"]) == alerts, "an alert was not delivered"
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(
        f"{processor and processor[1]}, {os.cpu_count()} cores shared with the simulated watchers"
    )
    print(f"{count} cameras, {scores / seconds:.0f} scores/s, {alerts} alerts")
    print(f"the hub used {cpu / seconds:.2f} of a core and {memory / 1e6:.0f} MB")
    print(f"{'':20}{'count':>6}{'median ms':>11}{'slowest ms':>12}")
    for label, taken in timings.items():
        print(f"{label:20}{len(taken):6}{np.median(taken) * 1000:11.0f}{max(taken) * 1000:12.0f}")


class _Link:
    """A simulated watcher's process."""

    is_ready, blamed_camera = True, None

    def __init__(self, seconds: int) -> None:
        processes = multiprocessing.get_context("spawn")
        self._pipe, theirs = processes.Pipe()
        processes.Process(target=_watch, args=[theirs, seconds], daemon=True).start()
        self._pipe.recv()

    def watch(self, names: list[str]) -> None:
        self._pipe.send(names)

    def pass_on(self, deliver: messages.Send) -> None:
        with suppress(EOFError, OSError):
            while True:
                deliver(self._pipe.recv())

    def send(self, commands: list[messages.Command]) -> None:
        if names := [each.camera for each in commands if isinstance(each, messages.AddCamera)]:
            self.watch(names)

    def relay(self, deliver: messages.Send) -> NoReturn:
        deliver(messages.Started())
        deliver(READY)
        self.pass_on(deliver)
        while True:  # Its run is over, and it is not to be replaced.
            time.sleep(60)


def _watch(link: Connection, seconds: int) -> None:
    random, opened = np.random.default_rng(0), None
    link.send("ready")
    names, start = link.recv(), time.monotonic()
    for name in names:
        link.send(messages.Health(name, Status.WATCHING))
    for step in range(seconds * STEPS_PER_SECOND):
        time.sleep(max(0, start + step / STEPS_PER_SECOND - time.monotonic()))
        for name in names[step % STEPS_PER_SEGMENT :: STEPS_PER_SEGMENT]:
            link.send(messages.Scored(name, random.uniform(0, 0.5), 0.1))
        if step == 30 * STEPS_PER_SECOND:  # A real watcher hands all of these over at once, too.
            for name in names:
                link.send(messages.BaselineUpdate(name, bytes(BASELINE_BYTES)))
        if step % (STEPS_PER_SECOND * WATCHERS // ALERTS_PER_SECOND) == 0:
            now = time.time()
            if opened:
                camera, id = opened.camera, opened.id
                link.send(messages.AlertEnded(camera, id, now, "calm", timed_features(now, 80)))
                link.send(messages.Clip(camera, id, now - 15, 15, "h264", bytes(CLIP_BYTES)))
            name, evidence = (
                str(random.choice(names)),
                (bytes(SNAPSHOT_BYTES), timed_features(now, 60)),
            )
            link.send(messages.Scored(name, 0.9, 0.1))
            opened = messages.AlertOpened(
                name, str(uuid4()), now, 0.9, 0.7, repr(now), None, *evidence
            )
            link.send(opened)


def _observe(link: Connection) -> None:
    """Plays the receiver, Prometheus and an operator."""
    timings: defaultdict[str, list[float]] = defaultdict(list)

    def answer(body: bytes) -> tuple[int, dict[str, str]]:
        if (message := json.loads(body))["state"] == "firing":
            timings["alert to webhook"].append(time.time() - float(message["description"]))
        return 200, {}

    with Receiver(answer) as server, httpx.Client(trust_env=False, timeout=60) as client:
        link.send(server.notify)
        endpoints, console = link.recv()
        client.post(f"{console}/login", data={"password": PASSWORD})
        pages = {"scrape": f"{endpoints}/metrics", "wall": console, "alerts": f"{console}/alerts"}
        while not link.poll(LOOK_SECONDS):
            for label, url in pages.items():
                start = time.perf_counter()
                client.get(url).raise_for_status()
                timings[label].append(time.perf_counter() - start)
    link.send(dict(timings))


if __name__ == "__main__":
    typer.run(main)
