from dataclasses import replace
from unittest.mock import Mock

import pytest

from monitor import messages
from monitor.watcher.alert_tracker import AlertTracker
from prodisc.detector.model import Model
from prodisc.settings import CameraSettings
from tests.hub.driving import timed_features


@pytest.mark.parametrize(
    ("event", "is_on_crops", "suppresses"),
    [("fall", True, True), (None, True, True), ("a dog", False, True), ("a dog", True, False)],
)
def test_a_false_alarm_of_a_phrase_on_crops_suppresses_no_event(event, is_on_crops, suppresses):
    starter, scorer = Model.load(), Mock()
    params = starter.params.model_copy(update={"phrases": Mock() if is_on_crops else None})
    added = messages.AddCamera("gate", "rtsp://gate.example", CameraSettings())
    tracker = AlertTracker(added, scorer, replace(starter, params=params), Mock(), Mock())
    tracker.dismiss("an alert", timed_features(0), event)
    assert scorer.dismiss.called == suppresses
