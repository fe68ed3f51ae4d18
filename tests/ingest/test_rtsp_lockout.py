"""Many cameras behind one recorder must not lock its account."""

from contextlib import ExitStack
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.config.addresses import stream_address
from monitor.health import Status
from monitor.ingest.rtsp_lockout import TRIAL_SECONDS, CameraLogin, LockoutGuard, Permission
from tests.ingest.cameras import Recorder, watching
from tests.service.rig import PATIENCE, MediaMtx

PASSWORD = "MARKED @#%41/"


def channels(count, password="MARKED"):
    return [CameraLogin(f"rtsp://u:{password}@nvr/{number}") for number in range(count)]


def test_an_awkward_password_works_from_its_field_and_encoded_in_the_url(tmp_path, pattern, capfd):
    with MediaMtx(tmp_path, login=("viewer", PASSWORD)) as server:
        server.publish("cam", pattern)
        url = server.url("cam")
        encoded = url.replace("//", f"//viewer:{quote(PASSWORD, safe='')}@")
        with ExitStack() as stack:
            logins = ((url, "viewer", PASSWORD), (encoded, None, None), (url, "viewer", "MARKED"))
            *right, wrong = [stack.enter_context(watching(stream_address(*e))) for e in logins]
            assert all(camera.next_segments(1) for camera in right)
            wrong.wait_for_status(Status.LOGIN_REFUSED)
    assert "MARKED" not in "".join(capfd.readouterr())


def test_a_wrong_password_is_tried_once_and_a_new_one_at_once(server, pattern, monkeypatch):
    """The right one has a colon, which MediaMTX itself cannot take, and a silent first channel."""
    server.publish("cam", pattern)
    logins = LockoutGuard()
    with Recorder(server, "u:a:b+c") as recorder, ExitStack() as stack:

        def watch(name, password):
            url = stream_address(recorder.url(name), "u", password)
            return stack.enter_context(watching(url, logins))

        with monkeypatch.context() as patch:  # A slow try must not pass for a silent one.
            patch.setattr("monitor.ingest.rtsp_lockout.TRIAL_SECONDS", PATIENCE)
            for camera in [watch(f"cam?channel={number}", "wrong") for number in range(8)]:
                camera.wait_for_status(Status.LOGIN_REFUSED)
        silent = watch("silent", "a:b+c")
        for camera in [watch("cam", "a:b+c") for _ in range(3)]:
            camera.next_segments(1)
        assert silent.status in (Status.CONNECTING, Status.UNREACHABLE)
        assert recorder.wrong == ["u:wrong"]


def test_a_silent_channel_loses_its_turn_and_one_success_frees_all():
    logins, (silent, second, third) = LockoutGuard(), channels(3)
    assert [logins.ask(each, 0) for each in (silent, second, third)] == [
        Permission.TRIAL,
        Permission.WAIT,
        Permission.WAIT,
    ]
    assert [logins.ask(each, TRIAL_SECONDS) for each in (third, second)] == [
        Permission.WAIT,
        Permission.TRIAL,
    ]
    logins.opened(second)
    logins.leave(second)
    assert logins.ask(third, TRIAL_SECONDS) is Permission.PROVEN
    logins.leave(third)
    logins.closed(second)
    assert [logins.ask(each, 9) for each in (second, third)] == [Permission.TRIAL, Permission.WAIT]


def test_a_refused_login_waits_minutes_and_never_gives_up():
    logins, cameras, tries = LockoutGuard(), channels(4), []
    for now in range(0, 7200, 5):
        for login in cameras:
            if logins.ask(login, now) is Permission.TRIAL:
                tries.append(now)
                logins.refused(login, now)
                logins.leave(login)
    assert tries == [0, 300, 900, 2100, 3900, 5700]


def test_a_channel_that_is_barred_does_not_keep_the_others_out():
    logins, (barred, allowed) = LockoutGuard(), channels(2)
    logins.refused(barred, 0)
    assert [logins.ask(each, 300) for each in (barred, allowed)] == [
        Permission.REFUSED,
        Permission.TRIAL,
    ]
    logins.opened(allowed)
    logins.refused(barred, 310)
    assert [logins.ask(each, 311) for each in (barred, allowed)] == [
        Permission.REFUSED,
        Permission.PROVEN,
    ]
    logins.closed(allowed)  # The recorder restarts.
    assert [logins.ask(each, 312) for each in (barred, allowed)] == [
        Permission.REFUSED,
        Permission.TRIAL,
    ]


def test_a_password_in_the_path_is_shared_too():
    first, second = (CameraLogin(f"rtsp://nvr/user=u&password=x&channel={n}") for n in (1, 2))
    logins = LockoutGuard()
    assert [logins.ask(first, 0), logins.ask(second, 0)] == [Permission.TRIAL, Permission.WAIT]


@pytest.mark.parametrize("clock_step", [0, -1e8])
def test_a_refusal_outlasts_a_restart_and_holds_no_password(clock_step):
    before, after, (login, sibling) = LockoutGuard(), LockoutGuard(), channels(2)
    before.refused(login, 50)
    saved = before.save(50, unix_now=1e9)
    after.restore(saved, 0, unix_now=1e9 + 100 + clock_step)
    assert b"MARKED" not in saved
    assert after.ask(sibling, 190) is Permission.REFUSED
    assert after.ask(channels(1, "changed")[0], 0) is Permission.TRIAL
    assert after.ask(sibling, 311) is Permission.TRIAL


@pytest.mark.parametrize("data", [b"", b"\xff", b"[]", b'{"format_version": 1, "refusals": [[1]]}'])
def test_a_damaged_record_holds_nobody_up(data):
    logins = LockoutGuard()
    logins.restore(data, 0, 0)
    assert logins.ask(channels(1)[0], 0) is Permission.TRIAL


@given(st.lists(st.tuples(st.integers(0, 4), st.floats(0, 2))))
def test_unanswered_trials_never_come_closer_than_a_turn(asks):
    logins, cameras, now, last = LockoutGuard(), channels(5), 0, -TRIAL_SECONDS
    for number, wait in asks:
        now += wait
        if logins.ask(cameras[number], now) is Permission.TRIAL:
            assert now >= last + TRIAL_SECONDS
            last = now
