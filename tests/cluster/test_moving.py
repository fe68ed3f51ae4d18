"""What goes with a camera to its next watcher, and what all watchers share."""

import pytest

from monitor import messages
from monitor.store import Piece, Verdict
from prodisc.errors import InputError
from tests.cluster.simulation import Site
from tests.hub.driving import cameras


@pytest.fixture
def site(tmp_path):
    """`gate` is on the watcher `old`, and `yard` on `new`."""
    with Site(tmp_path, cameras=cameras("gate", "yard")) as site:
        site.old, site.new = site.join("old"), site.join("new")
        site.wait(1)
        assert (site.owner("gate"), site.owner("yard")) == (site.old, site.new)
        yield site


def lose_during_an_alert(site):
    id = site.old.open("gate")
    site.old.die()
    site.wait(2)
    return id


def fates(site):
    return [(alert.id, alert.reason) for alert in site.alerts()]


def test_a_camera_moves_with_its_latest_baseline_and_settings(site):
    site.old.say(messages.BaselineUpdate("gate", b"its normal"))
    site.reload(threshold=0.9)
    other = site.new.open("yard")
    site.old.die()
    assert site.hub.camera("yard").is_scored
    site.wait(1)
    added = site.new.cameras["gate"]
    assert (added.baseline, added.settings.threshold) == (b"its normal", 0.9)
    assert fates(site) == [(other, None)]


def test_an_event_that_the_next_watcher_sees_too_is_one_alert(site):
    id = lose_during_an_alert(site)
    again = site.new.open("gate")
    site.wait(90)
    assert again == id
    assert fates(site) == [(id, None)]
    site.new.end("gate", again)
    for clip in (b"first", b"later"):
        site.new.say(messages.Clip("gate", again, 0, 9, "h264", clip))
    next_event = site.new.open("gate")
    assert fates(site) == [(id, "calm"), (next_event, None)]
    assert site.hub.store.evidence.read(id, Piece.CLIP) == b"first"
    assert len(site.hub.store.feedback.features(id).times) == 4, "the onset's features are kept"


@pytest.mark.parametrize("reason", ["calm", "watcher lost"])
def test_a_carried_alert_ends_and_hides_no_later_event(site, reason):
    id = lose_during_an_alert(site)
    if reason == "calm":
        site.new.end("gate", id)
    site.wait(60)
    later = site.new.open("gate")
    assert fates(site) == [(id, reason), (later, None)]


def test_an_alert_ends_if_nobody_takes_its_camera(site):
    site.new.die()
    id = lose_during_an_alert(site)
    site.wait(60)
    assert fates(site) == [(id, "watcher lost")]


def test_an_alert_that_is_resumed_just_after_the_hub_ended_it_hides_no_event(site):
    id = lose_during_an_alert(site)
    site.wait(60)
    site.new.heard.clear()
    site.new.say(messages.AlertResumed("gate", id))
    site.settle()
    assert site.new.heard == [messages.ForgetAlert("gate", id)]


def test_a_former_watcher_is_not_heard(site):
    site.old.die()
    site.wait(1)
    scored = site.hub.camera("gate").scored_segments
    site.old.say(messages.Scored("gate", 0.9, 0))
    site.old.say(messages.BaselineUpdate("gate", b"stale"))
    site.old.open("gate")
    assert (site.hub.camera("gate").scored_segments, fates(site)) == (scored, [])
    assert site.hub.store.baselines.load("gate") is None


def test_a_verdict_reaches_the_alert_at_its_next_watcher(site):
    id = lose_during_an_alert(site)
    again = site.new.open("gate")
    site.hub.judge(id, Verdict.FALSE)
    site.hub.judge(id, Verdict.REAL)
    assert site.new.heard[-2].id == again
    assert site.new.heard[-1] == messages.Retract("gate", again)


def test_a_verdict_that_was_not_yet_acknowledged_goes_to_the_next_watcher(site):
    id = site.old.open("gate")
    site.hub.judge(id, Verdict.FALSE)
    site.old.die()
    site.wait(1)
    assert [type(each) for each in site.new.heard[-2:]] == [messages.AddCamera, messages.FalseAlarm]


def test_a_dismissed_alert_is_not_carried(site):
    id = site.old.open("gate")
    site.hub.judge(id, Verdict.FALSE)
    site.old.die()
    site.wait(1)
    later = site.new.open("gate")
    assert fates(site) == [(id, "false alarm"), (later, None)]


def test_a_reload_adds_a_refused_camera_again(site):
    site.old.say(messages.SettingsKept("gate", None))
    site.settle()
    assert site.reload() == ["gate"]


def test_a_refused_login_is_passed_to_the_other_watchers(site):
    site.old.say(logins := messages.RefusedLogins(b"refused"))
    site.settle()
    assert logins in site.new.heard and logins not in site.old.heard


def test_a_new_model_reaches_every_watcher_or_none(site):
    starter = site.old.model
    for content, running in ((b"bad", starter), (b"good", b"good")):
        (site.folder / "site.safetensors").write_bytes(content)
        assert site.reload(model="site.safetensors") == []
        late = site.join(content.decode())
        site.wait(1)
        assert site.hub.reloader.has_failed == (running is starter)
        assert [site.old.model, site.new.model, late.model] == [running] * 3


def test_a_watcher_that_alone_refuses_the_new_model_scores_no_more(site):
    (site.folder / "site.safetensors").write_bytes(b"good")
    site.new.bad_models.add(b"good")
    site.reload(model="site.safetensors")
    assert site.new.heard[-1] == messages.Stop()
    assert site.old.cameras.keys() == {"gate", "yard"}


def test_a_reload_is_refused_if_the_watcher_that_tries_it_dies(site):
    (site.folder / "site.safetensors").write_bytes(b"good")
    site.old.is_slow = True
    site.reload(model="site.safetensors")
    site.old.die()
    assert site.hub.reloader.has_failed and site.new.model != b"good"


def test_a_model_that_every_watcher_refuses_ends_the_monitor(tmp_path):
    (tmp_path / "site.safetensors").write_bytes(b"bad")
    with Site(tmp_path, cameras=cameras("gate"), model="site.safetensors") as site:
        site.join("a")
        slow = site.join("b")
        slow.is_slow = True
        site.wait(1)
        slow.say(messages.Refused("not a model"))
        with pytest.raises(InputError, match="not a model"):
            site.settle()
