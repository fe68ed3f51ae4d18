"""Rules over made-up logits: none hides another, and a zone limits one rule alone."""

import numpy as np
import pytest
from pydantic import ValidationError

from prodisc.detector.hysteresis import DEFAULT_HYSTERESIS
from prodisc.detector.rules import RULE_ENDED, RuleAlerts
from prodisc.settings import BUILT_IN_EVENTS, CameraSettings, Rule

LEFT = ((0, 0), (0.4, 0), (0.4, 1), (0, 1))


class Camera:
    def __init__(self, **settings):
        self._alerts, self._time = RuleAlerts(DEFAULT_HYSTERESIS, BUILT_IN_EVENTS, 2), 0
        self.apply(**settings)

    def apply(self, **settings):
        self._alerts.apply(CameraSettings(**settings), 0.5)

    def sees(self, column=0, **logits):
        self._time += 0.5
        roi = np.zeros((14, 14), bool)
        roi[7, column] = True
        self._alerts.step(self._time, dict.fromkeys(BUILT_IN_EVENTS, -9) | logits, (), roi, {})
        self.report = self._alerts.report({})
        return {key for key, each in self.report.items() if each.opened}


def test_each_rule_has_its_own_threshold_and_alert():
    camera = Camera(rules=[Rule(name=str(t), detect="fall", threshold=t) for t in (0.3, 0.9)])
    assert camera.sees(fall=-0.5) == {("0.3", "fall")}
    assert camera.sees(fall=3) == {("0.9", "fall")}


def test_a_fall_that_a_rule_covers_reaches_nobody_else_as_a_fight():
    camera = Camera(rules=[Rule(name="falls", detect="fall")])
    assert camera.sees(fall=3, fight=1) == {("falls", "fall")}
    assert Camera(rules=[Rule(name="falls", detect="fall")]).sees(fire=3) == {(None, "fire")}


@pytest.mark.parametrize(("column", "rule"), [(2, "bed"), (12, None)])
def test_a_zone_leaves_the_rest_of_the_picture_watched(column, rule):
    camera = Camera(rules=[Rule(name="bed", detect="fall", zone=LEFT)])
    assert camera.sees(column, fall=3) == {(rule, "fall")}


def test_an_alert_outlasts_motion_in_its_zone():
    camera = Camera(rules=[Rule(name="bed", detect="fall", zone=LEFT)])
    camera.sees(2, fall=3)
    assert not any(camera.sees(12, fall=3) for _ in range(20))
    assert camera.report["bed", "fall"].is_open


def test_an_event_that_is_switched_off_neither_alerts_nor_hides_another():
    camera = Camera(events=["fall"], rules=[Rule(name="road", detect="crash")])
    assert camera.sees(crash=5, fall=1) == {(None, "fall")}


def test_removing_a_rule_ends_its_alert_alone():
    kept, removed = (Rule(name=name, detect="fire") for name in ("kept", "removed"))
    camera = Camera(rules=[kept, removed])
    camera.sees(fire=3)
    camera.apply(rules=[kept])
    assert camera.sees(fire=3) == set()
    assert camera.report["removed", "fire"].ended == RULE_ENDED
    assert camera.report["kept", "fire"].is_open


def test_rules_need_different_names():
    with pytest.raises(ValidationError, match="same name"):
        CameraSettings(rules=[Rule(name="one", detect="fall")] * 2)
