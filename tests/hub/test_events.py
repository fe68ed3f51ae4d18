"""Several alerts on one camera, and what people are told of the second look."""

import logging

from monitor import messages
from monitor.messages import LookResult
from monitor.notify import wording
from monitor.store import Verdict
from tests.hub.driving import Driven


def test_each_event_has_its_own_alert_peak_and_verdict(tmp_path, receiver):
    with Driven(tmp_path, notify=receiver.notify) as site:
        fall, fire = site.open(event="fall"), site.open(event="fire")
        site.handle(messages.Scored("gate", 0.99, 0, {fall: 0.8, fire: 0.99}))
        site.hub.judge(fall, Verdict.FALSE)
        assert [alert.id for alert in site.hub.camera("gate").open_alerts] == [fire]
        site.handle(messages.Unassigned("gate"))
        [added] = [x for x in site.commands if isinstance(x, messages.AddCamera) and x.open_alerts]
        assert added.open_alerts == {fire: (0.7, "fire", None)}
        site.end(fire)
        receiver.wait_for(4)
        assert [alert.id for alert in site.stored(event="fire")] == [fire]
    assert sorted(receiver.told("event", "state", "score")) == [
        ("fall", "firing", 0.75),
        ("fall", "resolved", 0.8),
        ("fire", "firing", 0.75),
        ("fire", "resolved", 0.99),
    ]


def test_a_skipped_look_shows_in_the_log_the_metrics_and_the_alert(tmp_path, receiver, caplog):
    with Driven(tmp_path, notify=receiver.notify) as site, caplog.at_level(logging.WARNING):
        for look in (LookResult.TAKEN, *[LookResult.OVERLOADED] * 3):
            site.handle(messages.Scored("gate", 0.1, 0, look=look))
        site.handle(messages.SecondLookState("no weights here"))
        site.open(event="fall", second_look=LookResult.OVERLOADED)
        assert receiver.wait_for(1)[0]["second_look"] == "overloaded"
        assert [site.metric("second_looks_total", x) for x in ("taken", "overloaded")] == [1, 3]
        text = wording.text(site.stored()[0], site.hub.config)
    assert "Not checked by the second look, which was overloaded" in text
    assert caplog.text.count("the second look is overloaded") == 1
    assert "at a stricter threshold: no weights here" in caplog.text
