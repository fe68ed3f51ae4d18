"""The files in configs/ against the real Prometheus, scraping a real monitor."""

import json
import re
import subprocess

import httpx
import pytest
import yaml

from tests.hub.driving import Driven, cameras
from tests.service.rig import (
    ROOT,
    Monitor,
    Process,
    Receiver,
    pattern_video,
    program,
    wait_for,
)

CONFIGS = ROOT / "configs"
SCRAPE_CONFIG, RULES = CONFIGS / "prometheus/prometheus.yml", CONFIGS / "prometheus/rules.yml"
DASHBOARD = json.loads((CONFIGS / "grafana/dashboards/prodisc.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]
GRAFANA_VARIABLES = {
    "$camera": ".*",
    "$__rate_interval": "1m",
    "$__interval": "1m",
    "$__range": "6h",
}
PANELS = [panel for panel in DASHBOARD["panels"] if "targets" in panel]
START, HOUR = 1_700_002_800, 3600  # on the hour
ALERT_TIMES = (305, 597, 601, 1190, 1795, 2500, 2990)  # in seconds; each is over before a scrape
RESTART_TIME, UNSCRAPED = 2000, range(1100, 1300)


def promtool(*arguments, text=None):
    done = subprocess.run(
        [program("promtool"), *arguments], input=text, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


class Prometheus(Process):
    """On the shipped config, but quicker, and aimed at this monitor or at nothing."""

    def __init__(self, folder, monitor=None):
        config = yaml.safe_load(SCRAPE_CONFIG.read_text())
        config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
        for name in config["rule_files"]:
            rules = SCRAPE_CONFIG.with_name(name).read_text()
            (folder / name).write_text(rules.replace("interval: 15s", "interval: 500ms"))
        [job] = config["scrape_configs"]
        job["scrape_interval"] = "500ms"
        job["static_configs"][0]["targets"] = [monitor.url.split("/")[2]] if monitor else []
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        command = [program("prometheus"), "--config.file=prometheus.yml"]
        command += ["--storage.tsdb.path=tsdb", "--web.listen-address=127.0.0.1:0"]
        command += ["--storage.tsdb.retention.time=100y"]
        super().__init__(command, folder / "prometheus.log", cwd=folder)
        [self._address] = self.wait_for_log(r'"Listening on" address=(\S+)\s')
        self.wait_for_log("ready to receive web requests")

    def query(self, expression):
        for name, value in GRAFANA_VARIABLES.items():
            expression = expression.replace(name, value)
        answer = httpx.get(
            f"http://{self._address}/api/v1/query",
            params={"query": expression},
            trust_env=False,
            timeout=None,
        )
        assert answer.status_code == 200, answer.text
        return [each for each in answer.json()["data"]["result"] if each["value"][1] != "NaN"]

    def over_the_hour(self, expression, step, start=START):
        """Each series' values by the second of the hour."""
        answer = httpx.get(
            f"http://{self._address}/api/v1/query_range",
            params={"query": expression, "start": start, "end": START + HOUR, "step": step},
            trust_env=False,
            timeout=None,
        )
        assert answer.status_code == 200, answer.text
        found = answer.json()["data"]["result"]
        return [{time - START: float(value) for time, value in each["values"]} for each in found]

    def draw(self, panel, step):
        """Each query's series, as Grafana asks for them when told of the default 15 s scrape."""
        drawn = []
        for target in panel["targets"]:
            least = {"1m": 60, None: 15}[target.get("interval", panel.get("interval"))]
            interval = max(step, least)
            scrape = least if "interval" in target else 15
            expression = target["expr"].replace("$camera", ".*").replace("$__range", "1h")
            expression = expression.replace("$__interval", f"{interval}s")
            rate_interval = max(interval + scrape, 4 * scrape)
            expression = expression.replace("$__rate_interval", f"{rate_interval}s")
            start = START + HOUR if target.get("instant") else START
            drawn.append(self.over_the_hour(expression, interval, start))
        return drawn


def samples_at(second):
    """What a monitor in every kind of trouble shows, at this second of the hour."""
    started = RESTART_TIME if second >= RESTART_TIME else -HOUR
    events, age = sum(started <= time <= second for time in ALERT_TIMES), second - started
    camera = {
        "camera_up": not 1500 <= second < 1800,
        "camera_armed": 1,
        "camera_trial": 0,
        "alert_active": 0,
        "alert_threshold": 0.5,
        "anomaly_score_peak": 0.1,
        "segments_scored_total": age // 2,
        "segments_dropped_total": age,
        **dict.fromkeys(["alerts_total", "reconnects_total", "frames_damaged_total"], events),
    }
    others = {
        'camera_status{camera="gate",status="watching"}': 1,
        'verdicts_total{verdict="real"}': events,
        'notifications_total{sink="webhook",result="dropped"}': events,
        'second_looks_total{result="overloaded"}': events,
        'event_alerts_total{event="fall",rule="falls",priority="high"}': events,
        'event_alert_active{camera="gate",event="fall",rule="falls",priority="high"}': 1,
        'outbox_pending{sink="webhook"}': 0,
        'outbox_oldest_seconds{sink="webhook"}': 0,
        'score_latency_seconds_bucket{le="1"}': age,
        'score_latency_seconds_bucket{le="+Inf"}': age,
        "watcher_restarts_total": events,
        "store_healthy": 0,
        "config_last_reload_successful": 0,
    }
    named = {f'{name}{{camera="gate"}}': value for name, value in camera.items()} | others
    return {f"prodisc_{name}": value for name, value in named.items()}


@pytest.fixture(scope="module", params=[15, 60], ids="scraped every {} s".format)
def recorded(request, tmp_path_factory):
    """A Prometheus that holds that hour."""
    folder, lines = tmp_path_factory.mktemp("recorded"), []
    for second in range(-293, HOUR, request.param):
        samples = {} if second in UNSCRAPED else samples_at(second)
        for name, value in (samples | {'up{job="prodisc"}': bool(samples)}).items():
            lines.append(f"{name} {float(value)} {START + second}\n")
    (folder / "hour.txt").write_text("".join(lines) + "# EOF\n")
    promtool("tsdb", "create-blocks-from", "openmetrics", folder / "hour.txt", folder / "tsdb")
    with Prometheus(folder) as prometheus:
        yield prometheus


def panel_of(title, kind):
    [found] = (each for each in PANELS if (each["title"], each["type"]) == (title, kind))
    return found


def test_every_rule_notices_its_trouble_and_each_short_anomaly_pages(recorded):
    groups = yaml.safe_load(RULES.read_text())["groups"]
    firing = {}
    for rule in (rule for group in groups for rule in group["rules"]):
        series = recorded.over_the_hour(rule["expr"], 15)
        firing[rule["alert"]] = {second for each in series for second in each}
    assert all(firing.values()), firing
    for time in (time for time in ALERT_TIMES if time not in UNSCRAPED):
        # For longer than Alertmanager's default `group_wait`, or it would tell nobody.
        assert sum(time <= second < time + 150 for second in firing["ProdiscAnomaly"]) >= 4


@pytest.mark.parametrize("step", [15, 120, 600])
def test_the_dashboard_counts_every_event_once(recorded, step):
    panels = [panel_of("Alerts in this period", "stat")]
    panels += [
        panel_of(t, "timeseries")
        for t in (
            "Alerts opened",
            "Verdicts",
            "Trouble",
            "Messages",
            "Second looks",
            "Alerts by event and rule",
        )
    ]
    for panel in panels:
        for [bars] in recorded.draw(panel, step):
            assert sum(bars.values()) == len(ALERT_TIMES), panel["title"]


@pytest.mark.parametrize("step", [15, 120, 600])
def test_every_panel_draws_one_line_with_no_gap_while_the_monitor_is_up(recorded, step):
    for panel in PANELS:
        for [line] in recorded.draw(panel, step):
            assert HOUR in line, panel["title"]
            if len(line) > 1:
                assert line.keys() >= set(range(2400, HOUR, max(step, 60))), panel["title"]


def colour(panel, value):
    """As a state timeline picks it: in the mode `thresholds`, merged values ignore mappings."""
    field = panel["fieldConfig"]["defaults"]
    if field["color"]["mode"] == "thresholds" and panel["options"]["mergeValues"]:
        steps = field["thresholds"]["steps"]
        return [s["color"] for s in steps if s["value"] is None or s["value"] <= value][-1]
    return field["mappings"][0]["options"][f"{value:g}"]["color"]


def test_the_timelines_show_each_alert_and_the_outage(recorded):
    def colours(title):
        [[line]] = recorded.draw(panel := panel_of(title, "state-timeline"), 60)
        return {second: colour(panel, value) for second, value in line.items()}

    alerts, watched = colours("Alerts by camera"), colours("Cameras watched")
    assert alerts[120] == alerts[HOUR] == "transparent"
    for time in (time for time in ALERT_TIMES if time not in UNSCRAPED):
        assert "red" in [each for second, each in alerts.items() if time <= second < time + 120]
    assert [watched[second] for second in (900, 1680, 2400)] == ["green", "orange", "green"]


def test_the_rules_can_tell_trial_mode_from_a_schedule(tmp_path):
    night = cameras("shop", armed="22:00-06:00", time_zone="UTC")
    with Driven(tmp_path, cameras=night | cameras("new", trial=True)) as site:
        assert [site.metric("camera_armed", name) for name in ("shop", "new")] == [0, 0]
        assert [site.metric("camera_trial", name) for name in ("shop", "new")] == [0, 1]


def test_promtool_accepts_the_config_and_every_rule_passes_its_unit_tests():
    unit_tests = ROOT / "tests/prometheus_rules.yml"
    promtool("check", "config", SCRAPE_CONFIG)
    promtool("test", "rules", unit_tests)
    tested = set(re.findall(r"alertname: (\w+)", unit_tests.read_text()))
    assert tested == set(re.findall(r"- alert: (\w+)", RULES.read_text()))


def test_a_running_monitor_feeds_every_panel_and_rule(tmp_path):
    # At this level the real model opens an alert on anything.
    cafe = {'Café "2"': {"url": pattern_video(tmp_path / "a.mp4"), "threshold": 1e-9}}
    with (
        Receiver() as receiver,
        Monitor(tmp_path, cameras=cafe, notify=[{"webhook": receiver.url}]) as monitor,
        Prometheus(tmp_path, monitor) as prometheus,
    ):
        [firing] = wait_for(lambda: prometheus.query('ALERTS{alertname="ProdiscAnomaly"}'))
        assert firing["metric"]["camera"] == 'Café "2"'
        promtool("check", "metrics", text=monitor.get("/metrics").text)
        named = set(re.findall(r"prodisc_\w+", RULES.read_text() + json.dumps(DASHBOARD)))
        assert len(QUERIES) > 20
        for expression in [*QUERIES, *named]:
            quick = expression.replace("offset 1m", "offset 1s").replace(":1m]", ":1s]")
            wait_for(lambda asked=quick: prometheus.query(asked), f"data for {expression}")


def test_compose_mounts_files_that_exist_where_grafana_looks_for_them():
    services = yaml.safe_load((CONFIGS / "compose.yaml").read_text())["services"]
    volumes = [volume.split(":") for each in services.values() for volume in each["volumes"]]
    mounts = {inside: CONFIGS / here for here, inside, *_ in volumes if here.startswith("./")}
    assert (mounts["/etc/prometheus"] / "prometheus.yml").is_file()
    provisioning = mounts["/etc/grafana/provisioning"]
    [provider] = yaml.safe_load((provisioning / "dashboards/prodisc.yml").read_text())["providers"]
    assert (mounts[provider["options"]["path"]] / "prodisc.json").is_file()
    [source] = yaml.safe_load((provisioning / "datasources/prodisc.yml").read_text())["datasources"]
    address = source["url"].removeprefix("http://")
    assert f"--web.listen-address={address}" in services["prometheus"]["command"]
