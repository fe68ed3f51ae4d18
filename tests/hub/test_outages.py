from monitor import messages
from monitor.health import Status
from tests.hub.driving import Driven, cameras

MANY = [f"cam{number}" for number in range(6)]


def test_a_camera_that_stays_dead_after_the_others_return_is_named(tmp_path, receiver):
    with Driven(tmp_path, cameras=cameras(*MANY), notify=receiver.notify) as site:
        site.watch(*MANY)
        for name in MANY:
            site.handle(messages.Health(name, Status.UNREACHABLE))
        site.wait(100)
        site.watch(*MANY[1:])
        site.wait(100, scored=MANY[1:])
        site.wait_until_delivered()
        told = {(each["camera"], each["state"], each["reason"]) for each in receiver.messages}
    assert told == {
        (None, "firing", None),
        (None, "resolved", "some cameras back"),
        ("cam0", "firing", None),
    }
