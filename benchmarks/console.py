"""python -m benchmarks.console times every page of a large site's console, over loopback.

The hub, store and console are real. The alerts and scores are made up, and the cameras go on
scoring twice a second while the pages are timed.
"""

import logging
import time
from itertools import cycle
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from threading import Event, Thread

import numpy as np
import typer

from monitor.store import Alert, Kind, Verdict
from tests.web.rig import THRESHOLD, Site, form_token

DAY = 86400
REPEATS = 20
TARGET_SECONDS = 0.2


def main(cameras: int = 200, alerts: int = 100_000) -> None:
    logging.disable(logging.WARNING)
    names = [f"camera {number}" for number in range(cameras)]
    with TemporaryDirectory() as folder, Site(Path(folder), names) as site:
        _add_alerts(site, names, alerts)
        _add_week_of_scores(site, names[0])
        done = Event()
        scoring = Thread(target=_keep_scoring, args=[site, names, done])
        scoring.start()
        try:
            slowest = _time_pages(site, names[0])
        finally:
            done.set()
            scoring.join()
    print(f"{cameras} cameras, {alerts} alerts: the slowest answer took {slowest * 1000:.0f} ms")
    raise typer.Exit(slowest > TARGET_SECONDS)


def _add_alerts(site: Site, names: list[str], count: int) -> None:
    """Nearly all are unreviewed, which makes both counting them and finding the others slowest."""
    starts = time.time() - np.linspace(90 * DAY, 60, count)
    for number, (start, name) in enumerate(zip(starts.tolist(), cycle(names))):
        verdict = Verdict.FALSE if number % 997 == 0 else None
        facts = {"score": 0.9, "threshold": THRESHOLD, "ended_at": start + 9, "verdict": verdict}
        site.hub.store.alerts.save(Alert(name, Kind.ANOMALY, start, "a fight", **facts))
        if number % 1000 == 0:
            site.hub.store.flush()


def _add_week_of_scores(site: Site, name: str) -> None:
    """A restless camera, whose score keeps crossing the lower levels."""
    noise = np.random.default_rng(0).normal(size=7 * DAY)
    logits = np.convolve(noise, np.ones(4) / 2, "same") - 2
    for at, score in enumerate((1 / (1 + np.exp(-logits))).tolist(), int(time.time()) - 7 * DAY):
        site.hub.store.scores.add(name, at, score)
    site.hub.store.flush()


def _keep_scoring(site: Site, names: list[str], done: Event) -> None:
    random = np.random.default_rng(0)
    while not done.is_set():
        for name in names:
            site.score(name, random.uniform(0, THRESHOLD))
        done.wait(0.5)


def _time_pages(site: Site, name: str) -> float:
    client, alert = site.operator(), site.alert(name)
    verdict = {"token": form_token(client), "choice": "real"}
    pages = {
        "wall": "/",
        "wall, searched": "/?search=19",
        "alerts": "/alerts",
        "alerts, last page": "/alerts?before=50",
        "alerts of a camera": f"/alerts?camera={name}",
        "alerts by verdict": "/alerts?verdict=false",
        "alerts by time, all": "/alerts?since=2001-01-01T00:00",
        "alerts by time, none": "/alerts?until=2001-01-01T00:00",
        "alerts, every filter": f"/alerts?camera={name}&verdict=real&since=2001-01-01T00:00",
        "alerts of a rare kind": "/alerts?kind=missed",
        "an alert": f"/alerts/{alert}",
        "a verdict": f"/alerts/{alert}",
        **{f"a camera's {span}": f"/camera?name={name}&period={span}" for span in ("day", "week")},
    }
    slowest = 0.0
    print(f"{'page':24}{'median ms':>10}{'slowest ms':>12}")
    for label, path in pages.items():
        seconds = []
        for _ in range(REPEATS):
            start = time.perf_counter()
            answer = client.post(path, data=verdict) if label == "a verdict" else client.get(path)
            seconds.append(time.perf_counter() - start)
            assert answer.status_code in (200, 303) and "login" not in str(answer.headers), label
        print(f"{label:24}{median(seconds) * 1000:10.0f}{max(seconds) * 1000:12.0f}")
        slowest = max(slowest, *seconds)
    return slowest


if __name__ == "__main__":
    typer.run(main)
