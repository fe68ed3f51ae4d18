"""Fails if the starter model gets worse on a fixed subset. benchmarks/day_one.py measures it."""

import pytest

from prodisc.datasets.labels import Video
from prodisc.datasets.loading import stream_examples
from prodisc.detector.scoring import stream_scores
from prodisc.threads import one_thread
from tools.footage import CRIMES

EVENTS = {
    "falls_lab/fall-01.mp4": {"fall"},
    "falls_home/subject2-fall-13.mp4": {"fall"},
    "street/RoadAccidents399_x264.mp4": {"crash"},
    "crowd/scene1-1.mp4": {"panic"},
    "fires/083_backyard_fire.mp4": {"fire"},
    "incidents/158_fight.mp4": CRIMES,
    "incidents/379_shop_robbery.mp4": CRIMES,
}
NORMAL = (
    "everyday/007_motorway.mp4",
    "everyday/286_pedestrians.mp4",
    "everyday/427_shop.mp4",
    "street/car-detection.mp4",
    "falls_lab/adl-05.mp4",
    "falls_home/subject3-adl-15.mp4",
)


def first_alert(model, path):
    (example,) = stream_examples([Video(path, abnormal=False)], model.spec)
    with one_thread():
        scores = stream_scores(model, example.views[0])
        return next((event for each in scores for event in each.opened), None)


@pytest.mark.parametrize("name", EVENTS)
def test_an_event_is_caught_and_rightly_named(starter, data, name):
    assert first_alert(starter, data / name) in EVENTS[name]


@pytest.mark.parametrize("name", NORMAL)
def test_an_ordinary_scene_raises_no_alert(starter, data, name):
    assert first_alert(starter, data / name) is None
