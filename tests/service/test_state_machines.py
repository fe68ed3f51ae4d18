import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.backoff import Backoff
from monitor.health import CameraHealth, Status
from monitor.ingest.packets import MAX_DRIFT_SECONDS, StreamClock
from monitor.quarantine import QUARANTINE_SECONDS, CrashHistory
from monitor.watcher.alert_tracker import MARGIN_SECONDS, CalmSampler
from monitor.watcher.scheduler import MAX_WAITING, Scheduler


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


def test_the_clock_follows_good_stamps_through_bursts():
    clock = StreamClock()
    times = [clock.time(500 + n / 10, received=n // 30 * 3) for n in range(100)]
    assert times == pytest.approx([n / 10 for n in range(100)])


@pytest.mark.parametrize("jump", [3600, -3, -(2**32) / 90_000, float("nan")])
def test_a_stamp_that_jumps_or_wraps_causes_no_burst_or_stall(jump):
    clock = StreamClock()
    times = [clock.time(n / 10 + (jump if n > 20 else 0), n / 10) for n in range(40)]
    assert times == pytest.approx([n / 10 for n in range(40)])


@given(st.lists(st.tuples(st.floats(), st.floats(0, 3)), min_size=2))
def test_the_clock_never_runs_back_or_strays_from_real_time(steps):
    clock, now, last = StreamClock(), 0, 0
    assert clock.time(0, now) == 0
    for stamp, wait in steps:
        now += wait
        time = clock.time(stamp, now)
        assert last <= time
        assert now - MAX_DRIFT_SECONDS <= time <= now + MAX_DRIFT_SECONDS
        last = time


def test_a_full_queue_drops_its_oldest_and_says_so():
    backlog = Scheduler()
    assert sum(backlog.put("a", n) for n in range(MAX_WAITING + 2)) == 2
    assert [n for _, n in backlog.take(100, 0)] == list(range(2, MAX_WAITING + 2))


def overloaded(moving):
    """How many of 90 segments each of 12 cameras has scored, on a machine that can hold 4."""
    backlog, served = Scheduler(), []
    for turn in range(90):
        for camera in range(12):
            backlog.put(camera, turn, is_urgent=camera < moving)
        served += [camera for camera, _ in backlog.take(4, 0)]
    return [served.count(camera) for camera in range(12)]


@pytest.mark.parametrize("moving", [0, 12])
def test_overload_is_shared_evenly_among_like_cameras(moving):
    assert set(overloaded(moving)) == {30}


def test_under_overload_moving_cameras_come_first_and_none_starves():
    counts = overloaded(moving=2)
    assert min(counts[:2]) >= 88
    assert min(counts[2:]) >= 17
    assert overloaded(moving=11)[-1] >= 3


@given(st.lists(st.sampled_from([0.5, 0.5, 0.5, 4, 40, None]), max_size=30))
def test_calm_stretches_are_consecutive_and_well_away_from_any_alert(script):
    sampler, now, alerts, stretches = CalmSampler(), 0, [], []
    for step in [*script, *[0.5] * 6]:
        if step is None:
            alerts.append(now)
            sampler.disturb(now)
            continue
        for gap in [step, *[0.5] * 60]:
            now += gap
            stretches += filter(None, [sampler.step(now, now)])
    assert stretches
    for times in stretches:
        assert times == [times[0] + n / 2 for n in range(60)]
        assert not any(times[0] - MARGIN_SECONDS < at < times[-1] + MARGIN_SECONDS for at in alerts)


def test_a_calm_camera_gives_its_first_stretch_soon_and_then_four_an_hour():
    sampler = CalmSampler()
    sent = [n / 2 for n in range(1, 7200) if sampler.step(n / 2, None)]
    assert (sent[0], len(sent)) == (90, 4)


def test_three_quick_crashes_quarantine_a_camera_and_rare_ones_do_not():
    record, waits = CrashHistory(), []
    for now in (0, 1000, 2000, 2010, 2020, 2030 + QUARANTINE_SECONDS, 9000):
        record.crashed(now)
        waits.append(record.quarantined_for(now))
    assert waits == [0, 0, 0, 0, QUARANTINE_SECONDS, QUARANTINE_SECONDS, 0]
