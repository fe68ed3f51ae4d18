"""Which watcher has which camera."""

import random

import pytest

from monitor import messages
from monitor.health import Status
from monitor.store import Kind
from tests.cluster.simulation import Site
from tests.hub.driving import cameras

NORTH = {"node_labels": {"site": "north"}}


def many(count, **keys):
    return cameras(*(f"cam{number}" for number in range(count)), **keys)


def test_cameras_are_shared_by_cores_once_the_watchers_have_gathered(tmp_path):
    with Site(tmp_path, cameras=many(12)) as site:
        site.join("small", cores=1)
        late = site.join("large", cores=3)
        late.is_slow = True
        site.wait(5)
        late.say(messages.Ready(0.7, "model", "cpu"))
        site.wait(1)
        assert site.counts() == [3, 9]


def test_a_watcher_that_never_gets_ready_holds_nobody_up_for_long(tmp_path):
    with Site(tmp_path, cameras=many(2)) as site:
        site.join("quick")
        site.join("stuck").is_slow = True
        site.wait(16)
        assert site.counts() == [2, 0]


def test_a_new_camera_goes_by_measured_load_not_by_count(tmp_path):
    with Site(tmp_path, cameras=many(4)) as site:
        slow, _ = site.join("slow"), site.join("quick")
        site.wait(15)
        slow.say(messages.WatcherLoad(0.6))
        site.reload(cameras=many(7))
        assert site.counts() == [2, 5]


def test_a_new_node_takes_only_what_an_overloaded_one_must_give(tmp_path):
    with Site(tmp_path, cameras=many(24)) as site:
        site.cost = 0.045
        first = site.join("first")
        site.wait(30)
        first.open("cam0")
        site.join("second")
        site.wait(60)
        assert site.counts() == [15, 9]
        assert site.owner("cam0") is first, "a camera with an open alert stays"
        assert len(site.connections) == 24 + 9


def test_nothing_moves_between_comfortable_or_equally_overloaded_nodes(tmp_path):
    with Site(tmp_path, cameras=many(10)) as site:
        site.join("a"), site.join("b")
        site.wait(10)
        site.cost = 0.3
        site.wait(40)
        site.cost = 0.05
        site.wait(10)
        site.join("c")
        site.wait(40)
        assert (site.counts(), len(site.connections)) == ([5, 5, 0], 10)


def test_a_camera_that_nobody_can_take_is_offline_until_somebody_can(tmp_path):
    with Site(tmp_path, cameras=cameras("tied", **NORTH), offline_after=5) as site:
        site.wait(21)
        assert site.hub.camera("tied").status is Status.NO_WATCHER
        assert [alert.ended_at for alert in site.alerts(Kind.OFFLINE)] == [None]
        site.join("south", site="south")
        site.wait(2)
        assert site.counts() == [0]
        site.join("north", site="north", rack="1")
        site.wait(7)
        assert site.counts() == [0, 1]
        assert [alert.reason for alert in site.alerts(Kind.OFFLINE)] == ["camera back"]


def test_a_reload_connects_only_the_cameras_that_must(tmp_path):
    with Site(tmp_path, cameras=many(6)) as site:
        north, south = site.join("north", site="north"), site.join("south", site="south")
        site.wait(1)
        assert site.reload(threshold=0.9) == []
        assert site.reload(cameras=many(7)) == ["cam6"]
        assert site.reload(cameras=many(5)) == []
        assert sum(site.counts()) == 5
        must_move = sorted(south.cameras)
        assert site.reload(cameras=many(5, **NORTH)) == must_move != []
        assert len(north.cameras) == 5


@pytest.mark.parametrize("seed", range(4))
def test_whatever_happens_each_camera_has_one_fitting_watcher_if_there_is_any(tmp_path, seed):
    dice, given = random.Random(seed), many(12)
    for name in dice.sample(sorted(given), 4):
        given[name] |= NORTH
    with Site(tmp_path, cameras=given) as site:
        site.wait(15)
        alive = []
        for step in range(30):
            site.cost = dice.choice([0.02, 0.1, 0.4])
            if alive and dice.random() < 0.5:
                alive.pop(dice.randrange(len(alive))).die()
            else:
                label = dice.choice(["north", "south"])
                alive.append(site.join(str(step), dice.randint(1, 3), site=label))
            site.wait(dice.choice([1, 1, 21]))
            for name, keys in given.items():
                needs = keys.get("node_labels", {}).items()
                if able := [each for each in alive if needs <= each.handle.slot.labels.items()]:
                    assert site.owner(name) in able
                else:
                    assert site.hub.camera(name).status is Status.NO_WATCHER
