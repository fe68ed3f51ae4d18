import re
import subprocess
from datetime import datetime

import pytest

from monitor.config import load_config
from prodisc.errors import InputError
from prodisc.settings import CameraSettings
from tests.service.rig import ROOT, monitor_command

CARE_HOME, SHOP, YARD = re.findall(
    r"```yaml\n(.*?)```", (ROOT / "docs/rules.md").read_text(), re.S
)[:3]
SITE = """\
notify: [{name: nurse, webhook: "http://a.example"}, {webhook: "http://b.example"}]
cameras:
  ward-1: {url: "rtsp://a.example", events: [fall], zones: {bed: [[0, 0], [1, 0], [1, 1]]}}
  ward-2: {url: "rtsp://b.example"}
  "[yard]": {url: "rtsp://c.example"}
rules:
  - name: first
"""


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "cams.yaml").write_text(text)
        return load_config(tmp_path / "cams.yaml")

    return load


def in_force(camera, day, hour):
    """January 2027 begins on a Friday."""
    settings = camera.settings(datetime(2027, 1, day, hour, tzinfo=camera.time_zone).timestamp())
    assert CameraSettings.model_validate_json(settings.model_dump_json()) == settings
    return [rule.name for rule in settings.rules]


def test_the_manuals_examples_do_what_it_says(load):
    home, shop, yard = map(load, (CARE_HOME, SHOP, YARD))
    assert in_force(home.cameras["room-2"], 1, 23) == ["falls", "fire"]
    assert in_force(home.cameras["hall"], 1, 12) == ["falls", "fire"]
    assert in_force(home.cameras["hall"], 1, 23) == ["falls", "fire", "night door"]
    assert in_force(shop.cameras["till"], 1, 12) == ["violence"]
    assert in_force(shop.cameras["stockroom"], 1, 12) == ["stockroom"]
    assert in_force(shop.cameras["stockroom"], 3, 12) == ["closed"]
    camera = yard.cameras["yard"]
    intruder, delivery = camera.settings(None).rules
    assert (intruder.zone, intruder.threshold) == (camera.zones["gate"], 0.8)
    assert delivery.zone == camera.zones["bay"]
    assert not any(config.warnings() for config in (home, shop, yard))


@pytest.mark.parametrize(
    ("keys", "cameras"),
    [
        ("detect: fall", ["ward-1", "ward-2", "[yard]"]),
        ("detect: fire, cameras: ward-*", ["ward-2"]),
        ("detect: fall, cameras: ['[yard]', 'ward-[2-3]', ward-2]", ["ward-2", "[yard]"]),
        ("detect: a person, zone: bed", ["ward-1"]),
    ],
)
def test_a_rule_finds_its_cameras(load, keys, cameras):
    config = load(SITE.replace("name: first", f"{{name: first, {keys}}}"))
    assert [name for name, each in config.cameras.items() if each.site_rules] == cameras
    assert all(len(each.site_rules) <= 1 for each in config.cameras.values())


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (["detect: falls"], "did you mean `fall`"),
        (["detect: [a dog, Break in]"], "did you mean `break-in`"),
        (["detect: []"], "at least 1"),
        (["detect: fall", "notify: [Nurse]"], "unknown receiver `Nurse`; did you mean `nurse`"),
        (["detect: fall", "notify: webhook"], "unknown receiver `webhook`; choose from nurse"),
        (["detect: fall", "notify: 'ntfy://u:MARKED@a.example'"], "unknown receiver"),
        (["detect: fall", "notify: []"], "at least 1"),
        (["detect: fall", "cameras: [ward1]"], "unknown camera `ward1`; did you mean `ward-1`"),
        (["detect: fall", "cameras: room-*"], "unknown camera `room-*`"),
        (["detect: fall", f"cameras: {['w*'] * 17}"], "limit of 16 patterns"),
        (["detect: fall", "zone: beds"], "unknown zone `beds`; did you mean `bed`"),
        (["detect: fall", "cameras: ward-*", "zone: bed"], "on camera `ward-2`, unknown zone"),
        (["detect: fall", "zone: [[0, 0], [1, 0], [1, 1]]"], "under the camera's `zones`"),
        (["cameras: [ward-1, ward-2]", "detect: fire"], "`ward-1` leaves `fire` out of its"),
        (["detect: fall", "when: sun"], "add `time_zone`"),
        (["detect: fall", "priority: High"], "did you mean `high`"),
        (["detect: fall", "treshold: 0.5"], "did you mean `threshold`"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_mistake_in_a_rule_names_its_line_and_the_cure(load, keys, cause):
    with pytest.raises(InputError) as error:
        load(SITE + "".join(f"    {key}\n" for key in keys))
    assert re.search(f"line {7 + len(keys)}: .*{re.escape(cause)}", str(error.value))
    assert "MARKED" not in str(error.value)


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("events: [fall]", "events: [fal]", 3, "unknown event `fal`; did you mean `fall`"),
        ("[[0, 0], [1, 0], [1, 1]]", "[[[0, 0], [1, 0], [1, 1]]]", 3, "must be one polygon"),
        ("events: [fall]", "rules: [{name: a, detect: fall}]", 3, "at the top level"),
        ("rules:\n", "rules:\n  - {name: first, detect: fire}\n", 8, "another rule is called"),
        ("events: [fall]", f"watch: {[f'dog {n}' for n in range(64)]}", 3, "limit of 64 phrases"),
        (
            "rules:\n",
            "rules:\n" + "".join(f"  - {{name: r{n}, detect: fall}}\n" for n in range(64)),
            3,
            "64 rules",
        ),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_mistake_around_the_rules(load, old, new, line, cause):
    with pytest.raises(InputError, match=f"line {line}: .*{re.escape(cause)}"):
        load(f"{SITE}    detect: a cat\n".replace(old, new))


def test_check_warns_of_what_the_model_cannot_judge(tmp_path):
    (tmp_path / "cams.yaml").write_text(f"{SITE}    detect: a person without a helmet\n")
    command = monitor_command(tmp_path / "cams.yaml", "--check")
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "warning: 'a person without a helmet': the model cannot judge" in run.stderr
    assert "1 rule(s)" in run.stdout


@pytest.mark.parametrize("name", ["Cafe\N{COMBINING ACUTE ACCENT}", "नर्स"])
def test_a_name_may_have_combining_marks(load, name):
    config = load(f"{SITE}    detect: fall\n    notify: nurse\n".replace("nurse", name))
    assert config.rules[0].notify == (config.notify[0].name,) == (name,)
