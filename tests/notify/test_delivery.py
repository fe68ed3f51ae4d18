"""The outbox, through real webhook receivers."""

import hmac
import socket
import ssl
import subprocess
import time
from email.utils import formatdate

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor import messages
from monitor.config import load_config
from monitor.notify import delivery, webhooks
from monitor.notify.sink import DeliveryError, RejectedError
from monitor.store import Alert, Kind
from prodisc.errors import InputError
from tests.hub.driving import Driven, cameras
from tests.service.rig import Receiver, program, wait_for, write_config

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
        "event": None,
        "rule": None,
        "priority": "normal",
        "second_look": None,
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


def test_an_untrusted_certificate_is_named_with_a_cure_that_works(tmp_path, receiver, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = "req -x509 -newkey ed25519 -nodes -subj /CN=hook -addext subjectAltName=IP:127.0.0.1"
    command = [program("openssl"), *make.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    receiver.get_request = lambda: (
        context.wrap_socket(receiver.socket.accept()[0], server_side=True),
        None,
    )
    notify = [{"webhook": f"https://{receiver.address}"}]
    config = load_config(write_config(tmp_path, cameras=cameras("gate"), notify=notify))
    assert "SSL_CERT_FILE" in delivery.send_tests(config)["webhook"]
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert delivery.send_tests(config) == {"webhook": None}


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


def elsewhere(receiver):
    """The same server, under another host name."""
    return receiver.url.replace("127.0.0.1", "localhost")


@pytest.mark.parametrize("by_restart", [False, True])
@pytest.mark.parametrize(
    ("old_name", "new_name", "count"),
    [(None, None, 0), ("nurse", "nurse", 2), ("nurse", "guard", 0), (None, "webhook", 2)],
)
def test_messages_reach_another_host_only_by_name(
    tmp_path, receiver, dead, by_restart, old_name, new_name, count
):
    after = [{"name": new_name, "webhook": elsewhere(receiver)}]
    with Driven(tmp_path, notify=[{"name": old_name, "webhook": f"http://{dead}"}]) as site:
        id = site.end(site.open())
        if not by_restart:
            site.reload(notify=after)
    with Driven(tmp_path, notify=after) as site:
        new = site.end(site.open())
        site.wait_until_delivered()
        assert site.metric("notifications_total", "sent", new_name or "webhook") >= 2
    assert receiver.told("id") == [(id,)] * count + [(new,)] * 2


@pytest.mark.parametrize("by_restart", [False, True])
def test_messages_stay_with_a_receiver_that_is_given_a_name(tmp_path, receiver, by_restart):
    receiver.answer = lambda _: DOWN
    after = [{"name": "nurse", "webhook": receiver.url}]
    with Driven(tmp_path, notify=receiver.notify) as site:
        id = site.end(site.open())
        if not by_restart:
            site.reload(notify=after)
    receiver.answer = lambda _: (200, {})
    with Driven(tmp_path, notify=after) as site:
        site.wait_until_delivered()
    assert receiver.told("id", "state") == [(id, "firing"), (id, "resolved")]


def test_two_receivers_that_swap_addresses_keep_their_own_messages(tmp_path, receiver, dead):
    def notify(*urls):
        return [{"name": n, "webhook": url} for n, url in zip(("a", "b"), urls, strict=True)]

    with Driven(tmp_path, notify=notify(f"http://{dead}", receiver.url)) as site:
        site.end(site.open())
        wait_for(lambda: site.metric("notifications_total", "sent", "b") == 2)
    with Driven(tmp_path, notify=notify(receiver.url, f"http://{dead}")) as site:
        site.wait_until_delivered()
        assert site.metric("notifications_total", "sent", "a") == 2


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["nurse", "nurse"], "two receivers called `nurse`"),
        ([None, "webhook"], "two receivers called `webhook`"),
        (["https://a.example/MARKED"], "letters, digits"),
        (["heartbeat"], "choose another"),
    ],
)
def test_a_name_must_be_plain_and_its_own(tmp_path, names, cause):
    notify = [{"name": name, "webhook": f"http://a.example/{n}"} for n, name in enumerate(names)]
    with pytest.raises(InputError, match=cause) as error:
        load_config(write_config(tmp_path, cameras=cameras("gate"), notify=notify))
    assert "MARKED" not in str(error.value)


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
