import pytest

from monitor.watcher.scheduler import MAX_WAITING, Scheduler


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
