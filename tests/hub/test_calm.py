"""What is sent and what is only stored: schedules, the cap, trial mode and offline cameras."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from monitor import messages
from monitor.health import Status
from monitor.store import Kind, Muted
from tests.hub.driving import DAY, HOUR, Driven, cameras

MANY = [f"cam{n}" for n in range(50)]


def test_a_disarmed_camera_stores_and_sends_what_is_still_open_when_it_arms(tmp_path, receiver):
    keys = {"time_zone": "Europe/Berlin", "armed": "fri 09:01-17:00", "notify": receiver.notify}
    with Driven(tmp_path, **keys) as site:
        site.watch("gate")
        over, lasting = site.end(site.open()), site.open()
        assert site.metric("camera_armed", "gate") == 0
        site.wait(61, scored=["gate"])
        assert site.metric("camera_armed", "gate") == 1
        site.end(lasting)
        assert [(a.id, a.muted) for a in site.stored()] == [(over, Muted.DISARMED), (lasting, None)]
    assert receiver.told("id", "state") == [(lasting, "firing"), (lasting, "resolved")]


def test_an_alert_that_was_sent_is_resolved_even_after_the_camera_disarms(tmp_path, receiver):
    with Driven(tmp_path, time_zone="UTC", armed="07:00-08:01", notify=receiver.notify) as site:
        site.watch("gate")
        id = site.open()
        site.wait(90, scored=["gate"])
        site.end(id)
    assert receiver.told("state") == [("firing",), ("resolved",)]


@pytest.mark.parametrize(("day", "hours"), [("2027-03-27", 7), ("2027-10-30", 9)])
def test_a_night_phrase_is_switched_once_each_way_across_daylight_saving(tmp_path, day, hours):
    noon = datetime.fromisoformat(f"{day} 12:00").replace(tzinfo=ZoneInfo("Europe/Berlin"))
    gate = cameras("gate", watch=["a fire"], watch_when={"a person": "22:00-06:00"})
    with Driven(tmp_path, noon.timestamp(), time_zone="Europe/Berlin", cameras=gate) as site:
        assert site.commands[1].settings.watch == ("a fire",)
        switches = []
        for step in range(24 * 4):
            site.commands.clear()
            site.wait(900, step=900)
            switches += [((step + 1) / 4, command.settings.watch) for command in site.commands]
    assert switches == [(10, ("a fire", "a person")), (10 + hours, ("a fire",))]


def test_past_the_cap_one_summary_is_sent_and_every_alert_is_stored(tmp_path, receiver):
    keys = {"cameras": cameras("gate", "yard"), "max_alerts_per_hour": 2, "notify": receiver.notify}
    with Driven(tmp_path, **keys) as site:
        site.watch("gate", "yard")
        for _ in range(7):
            site.end(site.open())
        site.end(site.open("yard"), "yard")
        site.wait(HOUR, scored=["gate", "yard"], step=60)
        site.end(site.open())
        muted = [alert.muted for alert in site.stored(camera="gate", kind=Kind.ANOMALY)]
        assert muted == [None] * 2 + [Muted.CAP] * 5 + [None]
    fired = [(m["camera"], m["kind"]) for m in receiver.messages if m["state"] == "firing"]
    gate = ("gate", "anomaly")
    assert fired == [gate, gate, ("gate", "capped"), ("yard", "anomaly"), gate]
    summary = [m for m in receiver.messages if m["kind"] == "capped"][1]
    assert summary["description"] == "5 anomaly alert(s) were over the cap."


def test_a_camera_over_its_cap_still_says_that_it_is_offline(tmp_path, receiver):
    with Driven(tmp_path, max_alerts_per_hour=1, notify=receiver.notify) as site:
        site.end(site.open())
        site.end(site.open())
        site.wait(61)
    assert ("offline", "firing") in receiver.told("kind", "state")


def test_a_camera_that_flaps_past_its_cap_and_then_dies_is_still_reported(tmp_path, receiver):
    with Driven(tmp_path, max_alerts_per_hour=1, notify=receiver.notify) as site:
        site.wait(61)
        site.watch("gate")
        site.wait(15, scored=["gate"])
        site.wait(HOUR, step=30)
        last = site.stored(kind=Kind.OFFLINE)[-1]
        site.wait_until_delivered()
        assert receiver.told("id", "state")[3:] == [(last.id, "firing")]


@pytest.mark.parametrize(("trial", "muted"), [(False, None), (True, Muted.CAP)])
def test_a_held_alert_is_sent_when_a_reload_raises_the_cap_but_never_in_trial(
    tmp_path, receiver, trial, muted
):
    with Driven(tmp_path, max_alerts_per_hour=1, notify=receiver.notify) as site:
        site.watch("gate")
        site.end(site.open())
        held = site.open()
        site.reload(max_alerts_per_hour=9, trial=trial)
        assert site.store.alerts.get(held).muted is muted
        site.wait(2 * HOUR, scored=["gate"], step=60)
    assert ((held,) in receiver.told("id")) is not trial


def test_trial_mode_stores_everything_and_sends_nothing_until_it_ends(tmp_path, receiver):
    with Driven(tmp_path, trial=True, notify=receiver.notify) as site:
        site.end(site.open())
        site.wait(61)
        stored = [(alert.kind, alert.muted) for alert in site.stored()]
        assert stored == [(Kind.ANOMALY, Muted.TRIAL), (Kind.OFFLINE, Muted.TRIAL)]
        assert site.metric("camera_armed", "gate") == 0
        site.reload(trial=False)
        site.wait(2)
    assert receiver.told("kind", "state") == [("offline", "firing"), ("offline", "resolved")]


def test_an_offline_camera_alerts_after_its_grace_period_and_resolves_by_itself(tmp_path, receiver):
    with Driven(tmp_path, notify=receiver.notify) as site:
        for seconds in (55, 65):
            assert not site.stored()
            site.handle(messages.Health("gate", Status.UNREACHABLE))
            site.wait(seconds)
            site.watch("gate")
            site.wait(15, scored=["gate"])
    firing, resolved = receiver.messages
    assert (firing["kind"], firing["camera"], firing["score"]) == ("offline", "gate", None)
    assert firing["description"].startswith("unreachable: check")
    assert firing["started_at"] == "2027-01-15T08:01:11.000Z"
    assert (resolved["id"], resolved["reason"]) == (firing["id"], "camera back")


@pytest.mark.parametrize("fault", ["never connects", "no scores", "NaN scores", "flapping"])
def test_a_camera_that_is_not_scored_is_offline_whatever_its_status(tmp_path, fault):
    with Driven(tmp_path) as site:
        if fault != "never connects":
            site.watch("gate")
        for _ in range(30):
            if fault == "NaN scores":
                site.handle(messages.Scored("gate", float("nan"), 0))
            if fault == "flapping":
                site.watch("gate")
                site.wait(2)
                site.handle(messages.Health("gate", Status.DISCONNECTED))
            site.wait(5)
        [alert] = site.stored()
        assert (alert.kind, alert.ended_at) == (Kind.OFFLINE, None)
        assert site.metric("camera_up", "gate") == 0


def test_a_machine_that_was_paused_gives_its_cameras_time_to_come_back(tmp_path):
    with Driven(tmp_path) as site:
        site.wait(3)
        site.wait(HOUR, step=HOUR)
        site.wait(30)
        assert not site.stored()


def test_fifty_cameras_behind_a_dead_switch_are_one_message(tmp_path, receiver):
    with Driven(tmp_path, cameras=cameras(*MANY, "gate"), notify=receiver.notify) as site:
        site.watch(*MANY, "gate")
        for gone in range(10, 51, 10):
            for name in MANY[:gone]:
                site.handle(messages.Health(name, Status.UNREACHABLE))
            site.wait(3, scored=[*MANY[gone:], "gate"])
        site.wait(100, scored=["gate"])
        assert [alert.muted for alert in site.stored(camera="cam7")] == [Muted.SUMMARY]
        site.watch(*MANY[1:])
        site.wait(15, scored=[*MANY[1:], "gate"])
        site.wait_until_delivered()
        assert len(receiver.messages) == 1
        site.watch(MANY[0])
        site.wait(15, scored=[*MANY, "gate"])
        assert all(alert.reason == "camera back" for alert in site.stored())
    firing, resolved = receiver.messages
    assert (firing["camera"], firing["description"]) == (None, "50 unreachable")
    assert sorted(firing["cameras"]) == sorted(MANY)
    assert resolved["state"] == "resolved"


@pytest.mark.parametrize("step", [-400 * DAY, -HOUR, HOUR, 400 * DAY])
def test_a_step_of_the_wall_clock_causes_no_alert_burst_or_stall(tmp_path, receiver, step):
    with Driven(tmp_path, max_alerts_per_hour=2, notify=receiver.notify) as site:
        site.watch("gate")
        id = site.open()
        site.clock.wall += step
        site.wait(120, scored=["gate"])
        site.end(id)
        site.end(site.open())
        site.end(site.open())
        stored = site.stored(kind=Kind.ANOMALY)
        assert [alert.muted for alert in stored] == [None, None, Muted.CAP]
        assert all(alert.ended_at >= alert.started_at for alert in stored)
        assert not site.stored(kind=Kind.OFFLINE)
        receiver.wait_for(5)
