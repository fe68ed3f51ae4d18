import pytest

from monitor.backoff import Backoff
from monitor.health import CameraHealth, Status
from monitor.quarantine import QUARANTINE_SECONDS, CrashHistory


def test_waits_double_up_to_a_cap_and_start_over_after_a_steady_spell():
    backoff, now, waits = Backoff(1, 5, steady=30), 0, []
    for uptime in (0, 1, 1, 1, 1, 30, 1):
        waits.append(backoff.failed(now + uptime))
        now += uptime + waits[-1]
    assert waits == [1, 2, 4, 5, 5, 1, 2]


def test_a_silent_camera_is_stalled_within_ten_seconds_and_recovers():
    health = CameraHealth()
    health.connected(0)
    health.segment(1)
    assert [health.status(2), health.status(11)] == [Status.WATCHING, Status.STALLED]
    health.segment(12)
    assert health.status(12) is Status.WATCHING


def test_a_long_wait_for_a_keyframe_is_no_fault():
    health = CameraHealth()
    health.connected(0)
    health.packet(29)
    assert health.status(30) is Status.WAITING


def test_only_lasting_damage_makes_a_camera_offline():
    health = CameraHealth()
    health.segment(0)
    health.skipping(Status.DAMAGED)
    assert health.status(2) is Status.WATCHING
    health.packet(9)
    assert health.status(9) is Status.DAMAGED


@pytest.mark.parametrize(
    ("is_damaged", "status"),
    [
        (lambda time: time % 5, Status.DAMAGED),
        (lambda time: time % 5 < 1, Status.WATCHING),
        (lambda time: time < 59, Status.WATCHING),
    ],
    ids=["one good segment in ten", "a short spell now and then", "one long spell, now over"],
)
def test_damage_that_keeps_coming_back_is_a_fault_once_it_costs_half_the_time(is_damaged, status):
    health = CameraHealth()
    health.connected(0)
    for now in (n / 2 for n in range(1, 121)):
        health.packet(now)
        health.skipping(Status.DAMAGED) if is_damaged(now) else health.segment(now)
    assert health.status(60) is status
    for now in range(61, 67):
        health.segment(now)
    assert health.status(66) is Status.WATCHING


def test_three_quick_crashes_quarantine_a_camera_and_rare_ones_do_not():
    record, waits = CrashHistory(), []
    for now in (0, 1000, 2000, 2010, 2020, 2030 + QUARANTINE_SECONDS, 9000):
        record.crashed(now)
        waits.append(record.quarantined_for(now))
    assert waits == [0, 0, 0, 0, QUARANTINE_SECONDS, QUARANTINE_SECONDS, 0]
