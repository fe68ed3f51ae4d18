import html
import re
import sqlite3
import time
from datetime import UTC, datetime
from itertools import pairwise

import httpx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor import messages
from monitor.health import Status
from monitor.store import Alert, Kind, Muted, Verdict
from monitor.web.alerts import ALERTS_PER_PAGE
from monitor.web.cameras import TILES_PER_PAGE, replay_alerts
from monitor.web.charts import Chart
from prodisc.detector.hysteresis import Hysteresis
from tests.service.rig import MJPEG, pattern_video
from tests.web.rig import PASSWORD, Site, send_form

AWKWARD_NAMES = ["a/b", "Café 2", "<i>", "..", "01", "a&name=b#c", "\"' x='", "50%2F"]


def found(pattern, answer):
    assert answer.status_code == 200, answer.text
    return [html.unescape(each) for each in re.findall(pattern, answer.text)]


def tiles(answer):
    return found(r'<h2 class="clipped">(.*)</h2>', answer)


def listed(answer):
    return found(r'id="alert-([\w-]+)"', answer)


def test_the_wall_puts_alerts_first_then_the_offline_then_those_nearest_their_threshold(tmp_path):
    cameras = {"calm": {}, "high": {}, "near": {"threshold": 0.3}, "blind": {}, "fire": {}}
    with Site(tmp_path, cameras) as site:
        for name, score in {"calm": 0.1, "high": 0.5, "near": 0.28, "fire": 0.2}.items():
            site.score(name, score)
        site.hub.handle(messages.Health("blind", Status.LOGIN_REFUSED))
        site.alert("fire", end=False)
        operator = site.operator()
        assert tiles(operator.get("/")) == ["fire", "blind", "near", "high", "calm"]
        assert tiles(operator.get("/?show=alerting")) == ["fire"]
        assert tiles(operator.get("/?show=blind")) == ["blind"]
        assert Status.LOGIN_REFUSED.advice in operator.get("/").text


def test_a_camera_without_scores_never_shows_as_watching(site, operator):
    site.hub.handle(messages.Health("gate", Status.WATCHING))
    assert found(r'class="badge warn">(.*)<', operator.get("/")) == [
        "Not being scored",
        "Connecting",
    ]


def test_a_large_wall_is_paged_and_searchable(tmp_path):
    names = [f"Door {number}" for number in range(TILES_PER_PAGE + 2)]
    with Site(tmp_path, names) as site:
        operator = site.operator()
        assert tiles(operator.get("/")) + tiles(operator.get("/?page=2")) == names
        assert tiles(operator.get("/?page=99")) == names[-2:]
        assert tiles(operator.get("/?search=+dOOR+17")) == ["Door 17"]


def test_alerts_are_filtered_by_camera_verdict_and_the_sites_own_time(site, operator):
    noon_in_tokyo = datetime(2026, 6, 1, 3, tzinfo=UTC).timestamp()
    early, late = (site.alert("gate", at=noon_in_tokyo + seconds) for seconds in (-60, 60))
    other = site.alert("yard", at=noon_in_tokyo + 3600)
    site.hub.judge(late, Verdict.REAL)
    for query, expected in {
        "camera=&verdict=&since=&until=&kind=": [other, late, early],
        "camera=gate": [late, early],
        "verdict=real": [late],
        "verdict=false": [],
        "verdict=unreviewed": [other, early],
        "until=2026-06-01T12:00": [early],
        "since=2026-06-01T12:00&camera=gate": [late],
    }.items():
        assert listed(operator.get(f"/alerts?{query}")) == expected, query
    assert "1 Jun 2026, 12:01:00 JST" in operator.get(f"/alerts/{late}").text


def test_older_pages_keep_the_filter_and_miss_no_alert(site, operator):
    alerts = [Alert(name, Kind.ANOMALY, 1e9) for name in ["gate", "yard"] * (ALERTS_PER_PAGE + 3)]
    for alert in alerts:
        site.hub.store.alerts.save(alert)
    site.hub.store.flush()
    first = operator.get("/alerts?camera=gate")
    [older] = found(r'href="([^"]+)" data-key="n"', first)
    both = listed(first) + listed(operator.get(first.url.join(older)))
    assert both == [alert.id for alert in reversed(alerts) if alert.camera == "gate"]


def test_a_verdict_moves_on_to_the_next_unreviewed_alert_within_the_filter(site, operator):
    oldest, _, middle, newest = (site.alert(name) for name in ("gate", "yard", "gate", "gate"))
    for id, following in [(middle, f"/{oldest}"), (oldest, f"/{newest}"), (newest, "")]:
        arrival = send_form(operator, f"/alerts/{id}?camera=gate", choice="real").next_request.url
        assert (arrival.path, arrival.params["camera"]) == (f"/alerts{following}", "gate")
    assert "Nothing left to review" in operator.get(arrival).text
    send_form(operator, f"/alerts/{middle}", choice="none")
    assert listed(operator.get("/alerts?verdict=real")) == [newest, oldest]


def test_a_missed_event_is_kept_and_can_be_withdrawn(site, operator):
    assert send_form(operator, "/missed?name=gate").status_code == 409
    site.score("gate", 0.2)
    page = send_form(operator, "/missed?name=gate").next_request.url
    assert "Kept as an example" in operator.get(page).text
    send_form(operator, page, choice="none")
    assert "Withdrawn" in operator.get(page).text


def test_every_kind_of_alert_has_a_page_even_with_its_evidence_and_camera_gone(site, operator):
    alerts = [Alert("removed", kind, 1e9) for kind in Kind]
    alerts += [Alert("gate", Kind.ANOMALY, 1e9, muted=muted) for muted in Muted]
    alerts.append(Alert("", Kind.OFFLINE, 1e9, "2 are offline", cameras=("gate", "yard")))
    for alert in alerts:
        site.hub.store.alerts.save(alert)
        assert operator.get(f"/alerts/{alert.id}").status_code == 200
        assert operator.get(f"/alerts/{alert.id}/clip.mp4").status_code == 404
    assert len(listed(operator.get("/alerts"))) == len(alerts)
    assert send_form(operator, f"/alerts/{alerts[-1].id}", choice="real").status_code == 409


def test_a_clip_can_be_sought_in_and_one_that_cannot_be_converted_can_be_downloaded(site, operator):
    playable = site.alert("gate", clip=b"0123456789")
    part = operator.get(f"/alerts/{playable}/clip.mp4", headers={"Range": "bytes=2-4"})
    assert (part.status_code, part.content) == (206, b"234")
    broken = site.alert("gate", clip=b"not a video", codec="hevc")
    assert "could not be converted" in operator.get(f"/alerts/{broken}/clip.mp4").text
    assert operator.get(f"/alerts/{broken}/clip.mp4?original=1").content == b"not a video"


def test_an_mjpeg_clip_is_downloaded_as_h264(site, operator, tmp_path):
    clip = pattern_video(tmp_path / "a.mp4", MJPEG, seconds=1).read_bytes()
    alert = site.alert("gate", clip=clip, codec="mjpeg")
    assert b"avc1" in operator.get(f"/alerts/{alert}/clip.mp4?original=1").content


class Proxy(httpx.HTTPTransport):
    """Has the console under /cctv, and nothing elsewhere."""

    def __init__(self, strips):
        super().__init__()
        self._cut = len("/cctv") * strips

    def handle_request(self, request):
        assert request.url.path.startswith("/cctv/")
        url = request.url.copy_with(raw_path=request.url.raw_path[self._cut :])
        passed = httpx.Request(request.method, url, headers=request.headers, stream=request.stream)
        return super().handle_request(passed)


@pytest.mark.parametrize("strips", [True, False])
def test_every_link_works_behind_a_proxy_and_names_and_phrases_stay_text(tmp_path, strips):
    phrase = "<script>alert(1)</script>"
    cameras = {name: {"watch": [phrase]} for name in AWKWARD_NAMES}
    with Site(tmp_path, cameras, public_url="https://ops.example/cctv/") as site:
        for name in AWKWARD_NAMES:
            site.score(name, 0.1)
        site.alert("<i>", phrase, clip=b"a clip")
        client = site.visitor(transport=Proxy(strips), follow_redirects=True)
        login = client.get("/cctv/alerts")
        waiting, seen = [client.post(login.url, data={"password": PASSWORD}).url], set()
        headings = set()
        while waiting:
            page = client.get(waiting.pop())
            assert not any(raw in page.text for raw in (phrase, "<i>", "x='"))
            headings.update(found(r"<h1>(.*)</h1>", page))
            links = found(r'(?:href|src)="([^"#][^"]*)"', page)
            new = {page.url.join(link) for link in links if "period=" not in link} - seen
            waiting += new
            seen |= new
        assert headings == {"Alerts", phrase, *AWKWARD_NAMES}


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/camera?name=nobody", 404, "no camera of that name"),
        ("/camera", 400, "name: "),
        ("/alerts/nothing", 404, "no such alert"),
        ("/alerts?since=yesterday", 400, "since: "),
        ("/alerts?until=0001-01-01T00:00", 400, "until: "),
        (f"/alerts?before={2**64}", 400, "before: "),
        ("/alerts?verdict=maybe", 400, "verdict: "),
        ("/?page=0", 400, "page: "),
    ],
)
def test_a_bad_address_gets_a_page_that_says_what_is_wrong(operator, path, status, words):
    answer = operator.get(path)
    assert answer.status_code == status
    assert words in answer.text


def test_the_monitors_own_troubles_show(site, operator, monkeypatch):
    assert "reload was refused" not in operator.get("/").text
    site.hub.reloader.refuse("a mistake")
    assert "reload was refused" in operator.get("/").text

    def fail():
        raise sqlite3.DatabaseError("MARKED")

    monkeypatch.setattr(site.hub.store.alerts, "unreviewed", fail)
    answer = operator.get("/alerts")
    assert answer.status_code == 500
    assert "log has the cause" in answer.text and "MARKED" not in answer.text


def test_a_cameras_page_counts_the_alerts_that_each_threshold_would_have_given(site, operator):
    start = time.time() - 7200
    for second in range(7000):
        peak = {100: 0.55, 200: 0.85, 6000: 0.75}.get(second, 0.01)
        site.hub.store.scores.add("gate", start + second, peak)
    site.hub.store.flush()

    def counts(period):
        page = operator.get(f"/camera?name=gate&period={period}").text
        return dict(re.findall(r'"row">([\d.]+).*<td>(\d+)', page))

    assert counts("day").items() >= {"0.5": "3", "0.7": "2", "0.8": "1", "0.9": "0"}.items()
    assert counts("hour").items() >= {"0.5": "1", "0.8": "0"}.items()


@given(st.integers(0, 10**6), st.integers(0, 400), st.floats(0.05, 0.99))
def test_skipping_scores_changes_no_count(seed, length, threshold):
    random = np.random.default_rng(seed)
    times = np.cumsum(random.choice([1.0, 1, 1, 1, 2, 30], length))
    scores = np.repeat(random.random(length) ** 3, random.integers(1, 6, length))[:length]
    scores = np.where(random.random(length) < 0.02, threshold, scores).astype(np.float32)
    states = [False, *map(Hysteresis(threshold).step, times, scores.tolist())]
    count, seconds = replay_alerts(times, scores, threshold)
    assert count == sum(b and not a for a, b in pairwise(states))
    assert (scores.astype(float) >= threshold).sum() <= seconds <= sum(states)


def test_a_threshold_that_gives_one_endless_alert_does_not_look_the_quietest(site, operator):
    start = time.time() - 1000
    for second in range(900):
        site.hub.store.scores.add("gate", start + second, 0.9 if second % 100 < 2 else 0.2)
    site.hub.store.flush()
    page = operator.get("/camera?name=gate&period=hour").text
    rows = re.findall(r'"row">([\d.]+).*<td>(\d+)</td><td class="dim">(.*?)<', page)
    assert {("0.4", "1", "15 min"), ("0.8", "9", "18 s")} <= set(rows)


def test_a_curve_keeps_a_one_second_peak_and_breaks_where_the_camera_was_offline():
    times = np.concatenate([np.arange(0.0, 30000), np.arange(50000.0, 86400)])
    scores = np.where(times == 12345, 0.9, 0.1)
    path = Chart(times, scores, 0, 86400).path()
    assert path.count("M") == 2
    assert path.count(" 10.0") == 1
