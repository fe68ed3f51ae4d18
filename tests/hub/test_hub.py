"""The hub between its watcher, its console and its camera file."""

import threading

import pytest

from monitor import messages
from monitor.health import Status
from monitor.store import Kind, Piece, Verdict
from prodisc.verdicts import Archive
from tests.hub.driving import DAY, FRIDAY, JPEG, READY, Driven, cameras, timed_features
from tests.service.rig import wait_for


def archived(site):
    site.store.flush()
    return [(s.note.verdict, len(s.features)) for _, s in Archive(site.data_dir).stretches()]


def test_a_lost_watcher_ends_its_alerts_and_its_score_series(tmp_path, receiver):
    with Driven(tmp_path, notify=receiver.notify) as site:
        site.watch("gate")
        site.open()
        assert site.hub.is_scoring()
        assert site.metric("anomaly_score", "gate") == 0.1
        assert site.metric("alert_active", "gate") == 1
        site.handle(messages.Lost("hung"))
        assert receiver.wait_for(2)[1]["reason"] == "watcher lost"
        assert not site.hub.is_scoring()
        assert not any("anomaly_score" in name for name, *_ in site.metrics())
        assert site.metric("alert_active", "gate") == 0


def test_a_cameras_baseline_reaches_the_next_watcher_after_a_restart(tmp_path):
    with Driven(tmp_path) as site:
        site.handle(messages.BaselineUpdate("gate", b"its normal"))
    with Driven(tmp_path) as site:
        assert site.commands[1].baseline == b"its normal"


def test_a_false_alarm_closes_the_alert_and_teaches_the_camera(tmp_path, receiver):
    with Driven(tmp_path, notify=receiver.notify) as site:
        id = site.open()
        judged = site.hub.judge(id, Verdict.FALSE)
        assert (judged.verdict, judged.reason) == (Verdict.FALSE, "false alarm")
        taught = site.commands[-1]
        assert (type(taught), taught.id, taught.features.values[0, 0]) == (
            messages.FalseAlarm,
            id,
            0.25,
        )
        site.end(id, reason="false alarm")
        assert archived(site) == [("false", 12)]
        assert site.metric("verdicts_total", "false") == 1
    assert receiver.told("reason") == [(None,), ("false alarm",)]


def test_a_verdict_survives_the_alerts_end_and_its_pictures_and_can_be_changed(tmp_path):
    with Driven(tmp_path) as site:
        id = site.open()
        site.hub.judge(id, Verdict.REAL)
        site.clip(site.end(id))
        [alert] = site.stored()
        assert (alert.verdict, alert.clip_codec, alert.model) == (Verdict.REAL, "h264", "model-1")
        site.hub.judge(id, None)
        assert (archived(site), site.store.alerts.unreviewed()) == ([], 1)
        site.hub.judge(id, Verdict.FALSE)
        site.store.flush()
        site.wait(31 * DAY, step=DAY)
        assert archived(site) == [("false", 12)]
        assert site.store.evidence.read(id, Piece.SNAPSHOT) is None
        assert site.hub.judge(id, Verdict.REAL).verdict is Verdict.REAL
        assert archived(site) == [("real", 12)]
        assert site.hub.judge("no such id", Verdict.REAL) is None


def test_a_missed_event_and_calm_features_are_kept_for_training_and_never_sent(tmp_path, receiver):
    with Driven(tmp_path, notify=receiver.notify) as site:
        assert site.hub.missed("gate") is None
        site.watch("gate")

        def answer():
            capture = wait_for(
                lambda: isinstance(last := site.commands[-1], messages.CaptureMissed) and last
            )
            site.handle(
                messages.MissedEvent("gate", capture.id, FRIDAY, JPEG, timed_features(FRIDAY, 60))
            )

        threading.Thread(target=answer).start()
        id = site.hub.missed("gate")
        assert site.store.alerts.get(id).kind is Kind.MISSED
        assert site.store.evidence.read(id, Piece.SNAPSHOT) == JPEG
        site.handle(messages.CalmSample("gate", timed_features(FRIDAY + 900, 50)))
        assert sorted(archived(site)) == [("calm", 50), ("missed", 60)]
    assert not receiver.messages


def test_previews_are_asked_for_only_when_somebody_looks(tmp_path):
    with Driven(tmp_path) as site:
        site.wait(5)
        assert len(site.commands) == 2
        assert site.hub.preview("gate", large=True) is None
        assert site.commands[2] == messages.TakePreview("gate", 960)
        site.handle(messages.Preview("gate", FRIDAY, JPEG))
        assert site.hub.preview("gate") == JPEG
        assert site.hub.preview("no such camera") is None


def test_a_reload_touches_only_the_cameras_that_changed(tmp_path, receiver):
    before = cameras("same", "stricter", "moved", "gone")
    with Driven(tmp_path, cameras=before, notify=receiver.notify) as site:
        kept, lost = site.open("same"), site.open("gone")
        after = cameras("same", "stricter", "moved", "new")
        after["stricter"]["threshold"] = 0.9
        after["moved"]["url"] += "/sub"
        assert {(type(each).__name__, each.camera) for each in site.reload(cameras=after)} == {
            ("ChangeSettings", "stricter"),
            ("AddCamera", "moved"),
            ("AddCamera", "new"),
            ("DropCamera", "gone"),
        }
        site.handle(messages.Scored("gone", 0.5, 0))
        site.end(lost, "gone", "camera removed")
        assert [(a.id, a.reason) for a in site.stored()] == [(kept, None), (lost, "camera removed")]
        assert site.metric("alert_threshold", "stricter") == 0.9
        assert site.reload(cameras=after) == []


def test_a_reload_that_changes_what_a_camera_trusts_reconnects_it(tmp_path):
    with Driven(tmp_path, cameras=cameras("gate")) as site:
        [added] = site.reload(cameras={"gate": cameras("gate")["gate"] | {"tls_verify": False}})
        assert added.tls == messages.Tls(verify=False)


def test_series_do_not_pile_up_over_reconnects_and_a_rename(tmp_path):
    """Injected as the watcher's messages."""
    with Driven(tmp_path) as site:
        site.watch("gate")
        series = len(site.metrics())
        for status in [Status.STALLED, Status.UNREACHABLE] * 25:
            site.handle(messages.Health("gate", status))
            site.handle(messages.Losses("gate", reconnects=1))
            site.watch("gate")
        site.reload(cameras=cameras("north gate"))
        site.watch("north gate")
        assert len(site.metrics()) == series
        assert not any("gate" in key for key in site.metrics())


@pytest.fixture
def model(tmp_path):
    (path := tmp_path / "site.safetensors").write_bytes(b"first")
    return path


def test_a_model_replaced_under_its_name_is_loaded_before_the_new_settings(tmp_path, model):
    with Driven(tmp_path, model=model) as site:
        assert site.reload() == []
        model.write_bytes(b"second")
        [load] = site.reload(threshold=0.9)
        assert (load.path, load) == (model, messages.LoadModel(model, content=model.read_bytes()))
        assert site.metric("alert_threshold", "gate") == 0.7
        site.handle(messages.Ready(0.6, "model-2", "cpu"))
        assert (site.hub.model, site.metric("alert_threshold", "gate")) == ("model-2", 0.9)
        site.store.flush()
        assert Archive(site.data_dir).running_model.read_bytes() == b"second"


@pytest.mark.parametrize("outcome", [messages.Refused("not a model"), messages.Lost("hung")])
def test_a_bad_model_refuses_the_whole_reload(tmp_path, model, outcome):
    with Driven(tmp_path, model=model) as site:
        site.store.flush()
        model.write_bytes(b"bad")
        site.reload(threshold=0.9)
        site.handle(outcome)
        assert site.metric("config_last_reload_successful") == 0
        site.handle(READY)
        assert site.hub.reloader.running.content == b"first"
        assert site.metric("alert_threshold", "gate") == 0.7


def test_a_reload_while_the_watcher_is_replaced_waits_for_it(tmp_path):
    with Driven(tmp_path) as site:
        site.handle(messages.Lost("hung"))
        assert site.reload(threshold=0.9) == []
        site.handle(READY)
        assert site.commands[-1].settings.threshold == 0.9


def test_a_change_that_needs_a_restart_is_refused(tmp_path, caplog):
    with Driven(tmp_path) as site:
        assert site.reload(data_dir="elsewhere", threshold=0.9) == []
        assert "`data_dir` needs a restart" in caplog.text
        site.reload()
        assert site.metric("config_last_reload_successful") == 1
