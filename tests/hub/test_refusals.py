"""When a watcher does not do as it was told, or is not there to hear it."""

from threading import Thread

from monitor import messages
from monitor.health import Status
from monitor.hub.hub import FIRST_LOAD_SECONDS
from monitor.store import Kind, Verdict
from tests.hub.driving import Driven, cameras


def replaced(site):
    """The commands that a new watcher gets after its model."""
    site.commands.clear()
    site.handle(messages.Lost("hung"))
    site.handle(messages.Unassigned("gate"))
    return site.commands.copy()


def test_a_false_alarm_that_is_corrected_is_taken_back(tmp_path):
    with Driven(tmp_path) as site:
        id = site.end(site.open())
        site.commands.clear()
        for verdict in (Verdict.REAL, None, Verdict.FALSE, Verdict.REAL, Verdict.FALSE, None):
            site.hub.judge(id, verdict)
            site.store.flush()
        assert [type(each) for each in site.commands] == [messages.FalseAlarm, messages.Retract] * 2
        assert {each.id for each in site.commands} == {id}


def test_of_two_verdicts_at_once_the_camera_learns_the_one_that_stands(tmp_path, monkeypatch):
    with Driven(tmp_path) as site:
        id = site.end(site.open())
        colleague = Thread(target=site.hub.judge, args=[id, Verdict.REAL])

        def slow_features(_):
            colleague.start()
            colleague.join(0.2)  # Time to overtake, if it can.

        monkeypatch.setattr(site.store.feedback, "features", slow_features)
        site.hub.judge(id, Verdict.FALSE)
        colleague.join()
        assert site.store.alerts.get(id).verdict is Verdict.REAL
        assert site.commands[-1] == messages.Retract("gate", id)


def test_a_verdict_goes_to_each_new_watcher_until_one_has_acknowledged_it(tmp_path):
    with Driven(tmp_path) as site:
        id = site.end(site.open())
        site.handle(messages.Lost("hung"))
        site.hub.judge(id, Verdict.FALSE)
        _, verdict = replaced(site)
        assert verdict.id == id
        site.handle(messages.BaselineUpdate("gate", b"saved just before the verdict"))
        assert replaced(site)[1:] == [verdict]
        site.handle(messages.BaselineUpdate("gate", b"suppressed", verdict.command_id))
        assert [each.baseline for each in replaced(site)] == [b"suppressed"]


def test_a_camera_refused_at_the_first_start_is_offline_until_a_reload_mends_it(tmp_path):
    with Driven(tmp_path, is_ready=False, offline_after=5) as site:
        site.handle(messages.Refused("camera gate: no prompts", "gate"))
        site.handle(messages.SettingsKept("gate", None))
        site.handle(messages.Ready(0.7, "model", "cpu"))
        site.wait(7)
        assert site.hub.camera("gate").status is Status.REFUSED
        assert site.stored(kind=Kind.OFFLINE)[0].description.startswith("settings refused")
        assert [type(each) for each in site.reload()] == [messages.AddCamera]


def test_refused_settings_are_not_shown_as_applied_nor_sent_again(tmp_path):
    with Driven(tmp_path) as site:
        before = site.hub.camera("gate").settings
        always = {"watch_when": {"a cat": "00:00-24:00"}, "time_zone": "UTC", "threshold": 0.9}
        site.reload(cameras=cameras("gate", **always))
        site.handle(messages.SettingsKept("gate", before))
        site.commands.clear()
        site.wait(2)
        assert not site.commands
        assert site.metric("alert_threshold", "gate") == 0.7
        assert site.metric("config_last_reload_successful") == 0
        assert [each.settings for each in replaced(site)] == [before]


def test_a_privacy_mask_in_refused_settings_still_reaches_the_next_watcher(tmp_path):
    with Driven(tmp_path) as site:
        before = site.hub.camera("gate").settings
        top_right = [[0.75, 0], [1, 0], [1, 0.5]]
        site.reload(cameras=cameras("gate", privacy=[top_right], rotate=90, watch=["a cat"]))
        site.handle(messages.SettingsKept("gate", before))
        [added] = replaced(site)
        top_left = ((0, 0.25), (0, 0), (0.5, 0))  # of the picture that is still not turned
        assert added.settings == before.model_copy(update={"privacy": (top_left,)})


def test_a_first_load_that_hangs_ends_in_an_offline_alert(tmp_path):
    with Driven(tmp_path, is_ready=False) as site:
        site.wait(FIRST_LOAD_SECONDS, step=5)
        assert not site.stored()
        site.wait(65, step=5)
        assert [alert.kind for alert in site.stored()] == [Kind.OFFLINE]
