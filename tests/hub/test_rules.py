"""Who is told of a rule's alerts, and what the cap, a schedule and a reload do to them."""

from dataclasses import replace

import pytest

from monitor import messages
from monitor.hub import metrics
from monitor.store import Muted
from tests.hub.driving import HOUR, READY, Driven, cameras
from tests.service.rig import Receiver

FALLS = {"name": "falls", "detect": "fall", "priority": "high", "notify": "nurse"}
INTRUDER = {"name": "intruder", "detect": "a person", "notify": "guard"}


@pytest.fixture
def people():
    with Receiver() as nurse, Receiver() as guard:
        notify = [{"name": "nurse", "webhook": nurse.url}, {"name": "guard", "webhook": guard.url}]
        yield nurse, guard, notify


def test_each_rule_tells_its_own_receivers_and_the_rest_goes_to_all(tmp_path, people):
    nurse, guard, notify = people
    with Driven(tmp_path, notify=notify, rules=[FALLS, INTRUDER]) as site:
        assert site.metric("event_alerts_total", "fall", "high", "falls") == 0
        site.open(event="a person", rule="intruder")
        fall = site.open(event="fall", rule="falls")
        site.open(event="fire")
        assert site.metric("event_alerts_total", "fall", "high", "falls") == 1
        assert site.metric("event_alert_active", "gate", "fall", "high", "falls") == 1
        site.end(fall)
        assert sum(key[0] == "prodisc_event_alert_active" for key in site.metrics()) == 2
        site.wait_until_delivered()
        fields, fire = ("event", "rule", "priority", "state"), ("fire", None, "normal", "firing")
        falls = [("fall", "falls", "high", state) for state in ("firing", "resolved")]
        assert sorted(nurse.told(*fields)) == [*falls, fire]
        assert guard.told(*fields) == [("a person", "intruder", "normal", "firing"), fire]


def test_an_end_follows_its_start_through_a_reload_that_renames_and_reroutes(tmp_path, people):
    nurse, guard, notify = people
    with Driven(tmp_path, notify=notify, rules=[FALLS]) as site:
        fall = site.open(event="fall", rule="falls")
        renamed = [notify[0] | {"name": "carer"}, notify[1]]
        site.reload(notify=renamed, rules=[FALLS | {"notify": "guard"}])
        site.end(fall)
        site.wait_until_delivered()
    assert (nurse.told("state"), guard.messages) == ([("firing",), ("resolved",)], [])


def test_the_cap_never_holds_back_a_different_or_graver_event(tmp_path, people):
    nurse, guard, notify = people
    with Driven(tmp_path, notify=notify, rules=[FALLS, INTRUDER], max_alerts_per_hour=2) as site:
        for _ in range(3):
            site.end(site.open(event="a person", rule="intruder"))
        for _ in range(3):
            site.end(site.open(event="fire"))
        fall, fire = site.open(event="fall", rule="falls"), site.open(event="fire")
        muted = {alert.id: alert.muted for alert in site.stored()}
        assert (muted[fall], muted[fire]) == (None, Muted.CAP)
        site.handle(messages.Scored("gate", 0.999, 0, {fall: 0.75, fire: 0.999}))
        site.wait(1)
        site.end(fire)
        again = site.open(event="fire")
        site.handle(messages.Scored("gate", 0.999, 0, {fall: 0.75, again: 0.999}))
        site.wait(1)
        site.wait_until_delivered()
        assert (fire, "firing") in nurse.told("id", "state")
        assert (again, "firing") not in nurse.told("id", "state"), "it is no graver than the last"
        assert ("capped", "intruder") in guard.told("kind", "rule")
        assert "intruder" not in str(nurse.messages)


def test_a_rule_is_in_force_by_its_schedule(tmp_path):
    with Driven(
        tmp_path, time_zone="UTC", rules=[{"name": "a", "detect": "fall", "when": "09:00-10:00"}]
    ) as site:
        site.wait(3 * HOUR, step=HOUR / 2)
    sent = [each.settings.rules for each in site.commands if hasattr(each, "settings")]
    assert [len(rules) for rules in sent] == [0, 1, 0]


def test_a_phrase_that_a_reload_removes_with_the_model_fires_no_more(tmp_path, receiver):
    (tmp_path / "new").write_bytes(b"another model")
    with Driven(tmp_path, notify=receiver.notify, cameras=cameras("gate", watch=["a dog"])) as site:
        site.reload(model=tmp_path / "new", cameras=cameras("gate"))
        site.handle(replace(READY, fingerprint="model-2"))
        late = site.end(site.clip(site.open(event="a dog")))
        assert messages.ForgetAlert("gate", late) in site.commands
        assert not site.stored()
        assert not site.store.evidence.size
    assert not receiver.messages


def test_the_series_by_event_are_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(metrics, "MAX_EVENT_SERIES", 3)
    with Driven(tmp_path, cameras=cameras("gate", watch=["a dog", "a cat"])) as site:
        site.open(event="a dog")
        site.open(event="a cat")
        counts = {k[1]: n for k, n in site.metrics().items() if "event_alerts_total" in k[0]}
    assert counts == {"fight": 0, "robbery": 0, "break-in": 0, "other": 2}
