"""Clips that alerts share, and clips that could not be masked, in the console and on disk."""

import time

import pytest

from monitor import messages
from monitor.store import Piece
from tests.web.rig import Site


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path, {"gate": {}}, b"picture") as site:
        yield site


def lead_in(site, id, at):
    site.hub.handle(messages.LeadIn("gate", messages.Clip("gate", id, at, 10, "h264", b"lead-in")))


def videos(site):
    site.hub.store.flush()
    files = (site.folder / "prodisc-data/evidence").iterdir()
    return [path.read_bytes() for path in files if path.suffix in (".mp4", ".lead-in")]


def test_a_shared_clip_is_stored_once_played_from_each_start_and_outlives_the_older_alert(site):
    evidence, start, ids = site.hub.store.evidence, time.time() - 100, []
    for at in (start + 10, start + 25):
        evidence.stamp = at
        ids.append(site.alert("gate", at=at))
        lead_in(site, ids[-1], at - 10)
    first, second = ids
    assert len(videos(site)) == 2
    size = evidence.size - 2 * len(b"lead-in")
    site.hub.handle(messages.Clip("gate", second, start, 45, "h264", b"whole", (first,)))
    assert videos(site) == [b"whole"]
    assert evidence.size == size + len(b"whole")
    client = site.operator()
    for id, skip in ((first, 7.0), (second, 22.0)):
        assert f"clip.mp4#t={skip}" in client.get(f"/alerts/{id}").text
        assert client.get(f"/alerts/{id}/clip.mp4").content == b"whole"
    evidence.sweep(start + 20 + evidence.limits.seconds, float("inf"))
    assert not evidence.path(first, Piece.SNAPSHOT)
    assert client.get(f"/alerts/{second}/clip.mp4").content == b"whole"


@pytest.mark.parametrize("is_masked", [True, False])
def test_the_page_and_the_log_say_why_a_clip_could_not_be_masked(site, caplog, is_masked):
    id = site.alert("gate")
    lead_in(site, id, time.time() - 15)
    site.hub.handle(messages.NoClip("gate", id, "the queue was full", is_masked))
    assert videos(site) == [b"lead-in"] * is_masked
    page = site.operator().get(f"/alerts/{id}").text
    assert "because the queue was full" in page
    assert ("<video" in page) == is_masked
    assert "still being recorded" not in page
    assert f"id={id}: the queue was full" in caplog.text
