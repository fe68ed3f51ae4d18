"""Apprise with several recipients, against a server that answers as ntfy does."""

import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import cv2
import numpy as np
import pytest

from tests.hub.driving import JPEG, Driven, cameras
from tests.service.rig import monitor_command, wait_for, write_config

pytestmark = pytest.mark.usefixtures("quick_retries")


class Ntfy(ThreadingHTTPServer):
    """JSON posted to / is a message, and a body posted to /TOPIC?filename= is an attachment."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.forbidden, self.takes_attachments, self.published = set(), True, []
        self.priorities = []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def url(self, topics):
        return f"ntfy://127.0.0.1:{self.server_port}/{topics}"

    def got(self, topic):
        """The title and the attachment of each message."""
        return [tuple(rest) for to, *rest in self.published if to == topic]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, url = self.rfile.read(int(self.headers["Content-Length"])), urlsplit(self.path)
        if url.path == "/":
            message = json.loads(body)
            topic, title, attachment = message["topic"], message["title"], None
        else:
            topic, title, attachment = url.path[1:], self.headers["X-Title"], body
        if topic in self.server.forbidden:
            self._answer(403, code=40301)
        elif attachment and not self.server.takes_attachments:
            self._answer(400, code=40014)
        else:
            self.server.published.append((topic, title, attachment))
            self.server.priorities.append(self.headers["X-Priority"])
            self._answer(200, topic=topic)

    def _answer(self, status, **fields):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(fields).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def ntfy():
    with Ntfy() as server:
        yield server
        server.shutdown()


def wait_for_retries(site):
    wait_for(lambda: site.metric("notifications_total", "retried", "apprise") >= 2)


@pytest.mark.parametrize("form", ["two topics", "two URLs", "its own retries"])
def test_a_recipient_that_refuses_costs_the_other_no_copy_even_across_a_restart(
    tmp_path, ntfy, form
):
    ntfy.forbidden = {"MARKED-bad"}
    url = {
        "two topics": ntfy.url("MARKED-good/MARKED-bad"),
        "two URLs": f"{ntfy.url('MARKED-good')}?image=no, {ntfy.url('MARKED-bad')}",
        "its own retries": ntfy.url("MARKED-good/MARKED-bad?retry=1&optional=yes"),
    }[form]
    with Driven(tmp_path, notify=[{"apprise": url}]) as site:
        site.end(site.open())
        wait_for_retries(site)
        assert ntfy.got("MARKED-good") == [("Alert on gate", JPEG)]
    assert b"MARKED" not in (site.data_dir / "alerts.db").read_bytes()
    ntfy.forbidden = set()
    with Driven(tmp_path, notify=[{"apprise": url}]) as site:
        site.wait_until_delivered()
    assert ntfy.got("MARKED-good") == ntfy.got("MARKED-bad") == [("Alert on gate", JPEG)]


@pytest.mark.parametrize("after", ["good/mended", "mended"])
def test_a_corrected_recipient_gets_what_waits_and_the_other_no_copy(tmp_path, ntfy, after):
    ntfy.forbidden = {"bad"}
    with Driven(
        tmp_path, notify=[{"apprise": f"{ntfy.url('good')}?image=no, {ntfy.url('bad')}"}]
    ) as site:
        site.open()
        wait_for_retries(site)
        site.reload(notify=[{"apprise": ntfy.url(after)}])
        site.wait_until_delivered()
    assert ntfy.got("good") == ntfy.got("mended") == [("Alert on gate", JPEG)]


def test_a_recipient_that_refuses_does_not_keep_the_end_of_an_outage_from_the_other(tmp_path, ntfy):
    ntfy.forbidden = {"bad"}
    with Driven(tmp_path, notify=[{"apprise": ntfy.url("good/bad")}]) as site:
        site.wait(61)
        wait_for_retries(site)
        site.watch("gate")
        site.wait(11, scored=["gate"])
        wait_for(lambda: len(ntfy.got("good")) >= 2)
        titles = [title for title, _ in ntfy.got("good")]
        assert titles == ["No view from gate", "Resolved: No view from gate"]
        assert site.metric("notifications_total", "dropped", "apprise") == 1


def test_a_server_without_attachments_gets_the_text(tmp_path, ntfy, caplog):
    ntfy.takes_attachments = False
    with Driven(tmp_path, notify=[{"apprise": ntfy.url("ward")}]) as site:
        site.end(site.open())
        site.end(site.open())
        site.wait_until_delivered()
    assert ntfy.got("ward") == [("Alert on gate", None)] * 2
    assert caplog.text.count("apprise: refused the picture") == 1


@pytest.mark.parametrize("takes_attachments", [True, False])
def test_the_test_message_carries_a_picture_and_says_if_that_is_refused(
    tmp_path, ntfy, takes_attachments
):
    ntfy.takes_attachments = takes_attachments
    notify = [{"name": "nurse", "apprise": ntfy.url("ward")}]
    path = write_config(tmp_path, cameras=cameras("gate"), notify=notify)
    run = subprocess.run(monitor_command(path, "--test-notify"), capture_output=True, text=True)
    assert (run.returncode, run.stdout) == (0, "nurse: sent\n")
    assert ("nurse: refused the picture" in run.stderr) != takes_attachments
    [(_, picture)] = ntfy.got("ward")
    if takes_attachments:
        assert cv2.imdecode(np.frombuffer(picture, "u1"), cv2.IMREAD_COLOR).shape == (360, 640, 3)


@pytest.mark.parametrize(
    ("query", "priorities"), [("", ["high", "low", None]), ("?priority=max", ["max"] * 3)]
)
def test_a_rules_priority_is_ntfys_unless_the_url_has_its_own(tmp_path, ntfy, query, priorities):
    rules = [{"name": each, "detect": "fall", "priority": each} for each in ("high", "low")]
    with Driven(tmp_path, notify=[{"apprise": ntfy.url("a") + query}], rules=rules) as site:
        for rule in ("high", "low", None):
            site.open(event="fall", rule=rule)
        site.wait_until_delivered()
    assert ntfy.priorities == priorities
    assert ntfy.got("a")[::2] == [("Alert on gate: high", JPEG), ("Alert on gate: fall", JPEG)]
