"""prodisc-score with a camera file."""

import pytest

from monitor import score
from tests.service.rig import H264, make_video, write_config
from tests.service.test_end_to_end import VISIT, ZONES
from tests.training.making import call


@pytest.fixture
def replay(tmp_path):
    visitor = {"detect": "a person", "when": "03:00-03:01"}
    rules = [visitor | {"name": zone, "zone": zone} for zone in ZONES]
    cameras = {"hall": {"url": "rtsp://hall.example", "events": [], "zones": ZONES}}
    path = write_config(tmp_path, time_zone="UTC", cameras=cameras, rules=rules)
    return lambda *more: call(score, "--cameras", path, "--out", tmp_path / "scores.csv", *more)


def test_a_recording_goes_through_a_cameras_rules(replay, data, tmp_path, capsys):
    video = make_video(tmp_path / "a.mp4", "-ss 2 -t 9 -i", data / VISIT, H264)
    assert replay(video, "--camera", "hall") == 0
    [_, alert] = capsys.readouterr().out.splitlines()
    assert alert.endswith(" s: a person, by the rule table")
    assert float(alert.split()[0]) >= 4


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "go together"),
        (["--camera", "hal"], "unknown camera `hal`; did you mean `hall`?"),
        (["--camera", "hall", "--threshold", "0.5"], "--threshold: with --cameras, set it in"),
    ],
)
def test_a_mistake_is_named(replay, flags, cause):
    assert cause in replay("a.mp4", *flags)
