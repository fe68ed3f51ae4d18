"""The outbox, through real webhook receivers."""

import hmac
import socket
import time
from email.utils import formatdate

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor import messages
from monitor.notify import delivery, webhooks
from monitor.notify.sink import DeliveryError, RejectedError
from monitor.store import Alert, Kind
from tests.hub.driving import Driven, cameras
from tests.service.rig import Receiver, wait_for

pytestmark = pytest.mark.usefixtures("quick_retries")

DOWN = (503, {})


def test_an_alert_is_delivered_in_order_despite_failures(tmp_path, receiver):
    statuses = [503, 429, 500]
    receiver.answer = lambda _: (statuses.pop(0) if statuses else 200, {})
    with Driven(tmp_path, notify=receiver.notify, public_url="https://cctv.example/") as site:
        id = site.open()
        site.handle(messages.Scored("gate", 0.875, 0.1))
        site.wait(4.5, step=0.5)
        site.end(id)
        site.wait_until_delivered()
        assert site.metric("notifications_total", "retried", "webhook") == 3
        assert site.metric("notifications_total", "sent", "webhook") == 2
    firing, resolved = receiver.messages
    assert firing == {
        "id": id,
        "camera": "gate",
        "kind": "anomaly",
        "state": "firing",
        "score": 0.75,
        "threshold": 0.7,
        "started_at": "2027-01-15T08:00:00.000Z",
        "ended_at": None,
        "reason": None,
        "description": "a fire",
        "box": [0, 0.25, 0.5, 1],
        "cameras": None,
        "url": f"https://cctv.example/alerts/{id}",
    }
    changes = {"state": "resolved", "score": 0.875, "reason": "calm"}
    assert resolved == firing | changes | {"ended_at": "2027-01-15T08:00:04.500Z"}


def test_a_signed_message_can_be_verified_as_the_docs_say(tmp_path, receiver):
    with Driven(tmp_path, notify=[{"webhook": receiver.url, "secret": "0123"}]) as site:
        site.open()
        receiver.wait_for(1)
    headers, body = receiver.requests[0].headers, receiver.accepted[0]
    signed = headers["X-Prodisc-Timestamp"].encode() + b"." + body
    assert (
        headers["X-Prodisc-Signature"] == "sha256=" + hmac.digest(b"0123", signed, "sha256").hex()
    )


def test_a_rejected_alert_holds_up_no_other_and_is_given_up_in_the_end(
    tmp_path, receiver, monkeypatch
):
    receiver.answer = lambda body: (400 if b"poison" in body else 200, {})
    with Driven(tmp_path, notify=receiver.notify) as site:
        site.end(site.open(description="poison"))
        good = site.end(site.open())
        receiver.wait_for(2)
        assert receiver.told("id") == [(good,), (good,)]
        assert site.metric("notifications_total", "dropped", "webhook") == 0
        monkeypatch.setattr(delivery, "REJECTED_SECONDS", 0)
        site.wait_until_delivered()
        assert site.metric("notifications_total", "dropped", "webhook") == 2


def test_a_silent_receiver_delays_no_other(tmp_path, receiver, monkeypatch):
    monkeypatch.setattr(webhooks, "TIMEOUT_SECONDS", None)
    silent = socket.create_server(("127.0.0.1", 0))
    notify = [{"webhook": f"http://127.0.0.1:{silent.getsockname()[1]}"}, *receiver.notify]
    with Driven(tmp_path, notify=notify) as site, silent:
        site.end(site.open())
        receiver.wait_for(2)
        assert site.metric("notifications_total", "retried", "webhook") == 0
        assert site.metric("outbox_pending", "webhook") == 2
        assert site.metric("outbox_oldest_seconds", "webhook") > 0


def test_messages_wait_across_a_restart_and_each_receiver_gets_only_its_own(tmp_path, receiver):
    with Receiver(lambda _: DOWN) as late:
        with Driven(tmp_path, notify=late.notify + receiver.notify) as site:
            id = site.open()
            receiver.wait_for(1)
        late.answer = receiver.answer
        with Driven(tmp_path, notify=receiver.notify + late.notify) as site:
            site.wait_until_delivered()
    expected = [(id, None), (id, "monitor stopped")]
    assert late.told("id", "reason") == receiver.told("id", "reason") == expected


@pytest.mark.parametrize("by_restart", [False, True])
def test_a_corrected_address_gets_what_the_wrong_one_did_not(tmp_path, receiver, by_restart):
    with Receiver(lambda _: (404, {})) as wrong, Driven(tmp_path, notify=wrong.notify) as site:
        id = site.end(site.open())
        if not by_restart:
            site.reload(notify=receiver.notify)
            site.wait_until_delivered()
    with Driven(tmp_path, notify=receiver.notify) as site:
        site.wait_until_delivered()
    assert receiver.told("id", "state") == [(id, "firing"), (id, "resolved")]


def test_what_a_corrected_address_gets_during_the_reload_is_not_sent_again(
    tmp_path, receiver, monkeypatch
):
    with Receiver(lambda _: DOWN) as wrong, Driven(tmp_path, notify=wrong.notify) as site:
        redirect = delivery.DeliveryWorker.redirect

        def redirect_and_stall(*arguments):
            redirect(*arguments)
            site.wait_until_delivered()

        monkeypatch.setattr(delivery.DeliveryWorker, "redirect", redirect_and_stall)
        site.end(site.open())
        site.reload(notify=receiver.notify)
    with Driven(tmp_path, notify=receiver.notify):
        pass
    assert receiver.told("state") == [("firing",), ("resolved",)]


def test_a_removed_receivers_backlog_goes_to_nobody_else(tmp_path, receiver, caplog):
    with (
        Receiver(lambda _: DOWN) as dead,
        Driven(tmp_path, notify=dead.notify + receiver.notify) as site,
    ):
        site.end(site.open())
        receiver.wait_for(2)
        site.reload(notify=receiver.notify)
    with Driven(tmp_path, notify=receiver.notify) as site:
        site.wait_until_delivered()
    assert len(receiver.messages) == 2
    assert "removed, with 2 message(s) unsent" in caplog.text


def test_a_full_outbox_keeps_the_newest(tmp_path, receiver, monkeypatch):
    monkeypatch.setattr(delivery, "MAX_WAITING", 4)
    with Receiver(lambda _: DOWN) as dead, Driven(tmp_path, notify=dead.notify) as site:
        ids = [site.end(site.open()) for _ in range(5)]
        assert site.metric("notifications_total", "dropped", "webhook") == 6
        tries = site.metric("notifications_total", "retried", "webhook")
        # A dropped message that is still in the worker's hands could reach the new address.
        wait_for(lambda: site.metric("notifications_total", "retried", "webhook") > tries)
        site.reload(notify=receiver.notify)
        site.wait_until_delivered()
    assert [id for [id] in receiver.told("id")] == [ids[3], ids[3], ids[4], ids[4]]


@pytest.mark.parametrize(
    ("header", "seconds"),
    [("120", 120), ("date", 600), ("9" * 400, 3600), ("soon", 0), ("-5", 0), ("nan", 0)],
    ids=lambda value: str(value)[:5],
)
def test_retry_after_is_read_and_bounded(header, seconds):
    header = formatdate(time.time() + 600, usegmt=True) if header == "date" else header
    with (
        Receiver(lambda _: (429, {"Retry-After": header})) as busy,
        httpx.Client() as client,
        pytest.raises(DeliveryError) as error,
    ):
        webhooks.request(client, "POST", busy.url)
    waiting, notification = (
        delivery.RetryQueue(),
        delivery.Notification(Alert("gate", Kind.ANOMALY, 0), 0),
    )
    waiting.add(notification)
    waiting.failed(notification, error.value, now=0)
    assert waiting.next()[1] == pytest.approx(seconds, abs=20)


@given(st.lists(st.sampled_from(["open", "end", "sent", "down", "rejected"]), max_size=60))
def test_whatever_fails_every_notification_is_sent_once_and_an_end_never_before_its_start(events):
    waiting, opened, added, sent = delivery.RetryQueue(), [], [], []
    for now, event in enumerate([*events, *["sent"] * len(events)]):
        notification, _ = waiting.next()
        if event == "open" or (event == "end" and opened):
            id = str(now) if event == "open" else opened.pop(0)
            opened += [id] * (event == "open")
            added.append((id, event))
            waiting.add(delivery.Notification(Alert("gate", Kind.ANOMALY, 0, event, id=id), now))
        elif notification and event == "sent":
            sent.append((notification.alert.id, notification.alert.description))
            waiting.remove(notification)
        elif notification and event != "end":
            waiting.failed(
                notification, (DeliveryError if event == "down" else RejectedError)(""), now
            )
    assert sorted(sent, key=lambda each: each[0]) == sorted(added, key=lambda each: each[0])
    assert not waiting


def test_the_heartbeat_beats_each_minute_and_only_while_scoring(tmp_path, receiver):
    with Driven(tmp_path, heartbeat=receiver.url, cameras=cameras("gate", "yard")) as site:
        site.wait(200)
        site.watch("gate")
        site.wait(90, scored=["gate"])
        wait_for(lambda: len(receiver.requests) >= 2)
    assert [each.command for each in receiver.requests] == ["GET", "GET"]
