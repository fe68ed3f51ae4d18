"""Event scores to alerts, and when a second look is taken."""

import numpy as np
import pytest

from prodisc.detector.hysteresis import CALM, DEFAULT_HYSTERESIS, NEW_EVENT, EventAlerts, logit
from prodisc.detector.prompts import Match
from prodisc.detector.second_look import Confirmation, SecondLookSchedule

LOW, HIGH = -6.0, 3.0


def story(*stretches):
    """Each is (seconds, logits) or (seconds, logits, events with fresh motion)."""
    alerts, time, told = EventAlerts(DEFAULT_HYSTERESIS, ("fight", "fall", "fire"), 4), 0.0, []
    for seconds, raised, *again in stretches:
        logits = dict.fromkeys(("fight", "fall", "fire", "a dog"), LOW) | raised
        for _ in range(int(2 * seconds)):
            time += 0.5
            opened, ended = alerts.step(time, logits, dict.fromkeys(logits, 0.75), *again)
            told += [*ended.items(), *opened]
    return told


def test_events_that_rise_together_give_one_alert_under_the_likeliest_name():
    both = {"fight": HIGH, "fall": HIGH + 1}
    assert story((5, {}), (60, both), (10, {})) == ["fall", ("fall", CALM)]


def test_an_alert_lasts_while_another_event_of_its_incident_does():
    told = story((2, {"fight": 1.5, "fall": 1.3}), (30, {"fight": -0.6, "fall": 1.3}))
    assert told == ["fight"]


def test_a_second_incident_alerts_beside_the_first_even_if_it_scores_lower():
    told = story((30, {"fire": 9}), (10, {"fire": 9, "fall": HIGH}), (10, {"fire": 9}))
    assert told == ["fire", "fall", ("fall", CALM)]


def test_an_incident_that_was_misnamed_alerts_under_the_event_that_takes_the_lead():
    told = story((1, {"fight": 2, "fire": 1.5}), (20, {"fight": 2, "fire": 8}))
    assert told == ["fight", "fire"]


def test_a_phrase_neither_hides_an_event_nor_is_hidden():
    assert sorted(story((30, {"a dog": 9, "fall": HIGH}))) == ["a dog", "fall"]


@pytest.mark.parametrize(("quiet", "alerts"), [(60, 2), (5, 1)])
def test_a_drop_is_another_fall_only_after_a_quiet_spell(quiet, alerts):
    falling, lying = (1, {"fall": HIGH}, ["fall"]), (quiet, {"fall": HIGH})
    told = story(falling, lying, falling, (3, {"fall": HIGH}))
    assert told == ["fall", ("fall", NEW_EVENT), "fall"][: 2 * alerts - 1]


def looks_taken(model, firsts, look=0.0):
    """The segments with a look, and each one's result. `firsts` are margins over the threshold."""
    threshold, events = logit(model.threshold), len(model.prompts.descriptions.events)
    schedule = SecondLookSchedule(model.params.second_look, model.prompts, threshold)
    taken, results = [], []
    for index, margin in enumerate(firsts):
        first = np.append(threshold + margin, np.full(events - 1, -30)).astype("f4")
        if schedule.is_due(first, threshold):
            taken.append(index)
            match = None if look is None else Match(np.full(events, look), [""] * events, None)
            schedule.record(first, match)
        logits, confirmation, _ = schedule.combine(first)
        results.append((logits[0] - threshold, confirmation))
    return taken, results


def test_a_calm_camera_takes_no_look_and_a_rise_gets_one_at_once(starter):
    taken, results = looks_taken(starter, [-12] * 600 + [-1])
    assert taken == [600]
    assert {confirmation for _, confirmation in results[:600]} == {Confirmation.NOT_NEEDED}


def test_a_scene_that_a_look_has_cleared_is_looked_at_seldom_until_it_changes(starter):
    taken, results = looks_taken(starter, [-1] * 1200 + [2], look=-8)
    assert 10 <= len(taken) <= 20 and taken[-1] == 1200
    assert max(margin for margin, _ in results) < 0


def test_without_its_look_an_event_needs_a_higher_first_score(starter):
    def alerts(margin, look):
        return looks_taken(starter, [margin], look)[1][0][0] >= 0

    assert alerts(-1.5, look=4) and not alerts(-1.5, look=None)
    assert alerts(0.5, look=None)
    assert looks_taken(starter, [0.5], None)[1][0][1] is Confirmation.MISSING
