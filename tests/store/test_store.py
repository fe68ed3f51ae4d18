import os
import sqlite3
import subprocess
from contextlib import closing

import numpy as np
import pytest

from monitor import messages
from monitor.store import Kind, Piece, Verdict, alerts_db
from monitor.store.database import Database
from prodisc.errors import InputError
from tests.conftest import missing
from tests.hub.driving import DAY, FRIDAY, HOUR, JPEG, Driven, cameras, timed_features
from tests.service.rig import PATIENCE, monitor_command, write_config

pytestmark = pytest.mark.usefixtures("quick_retries")


def kept(site, id):
    site.store.flush()
    return {path.name.partition(".")[2] for path in site.data_dir.glob(f"evidence/prodisc-{id}.*")}


def test_alerts_are_filtered_and_paged_newest_first(tmp_path):
    with Driven(tmp_path, cameras=cameras("a", "b' OR 1 --"), offline_after=DAY) as site:
        ids = []
        for name in ["a", "b' OR 1 --"] * 3:
            ids.append(site.end(site.open(name), name))
            site.wait(10)
        site.hub.judge(ids[0], Verdict.REAL)
        site.hub.judge(ids[1], Verdict.FALSE)

        def found(**filters):
            return [ids.index(alert.id) for alert in site.store.alerts.find(**filters)]

        assert found(camera="b' OR 1 --") == [5, 3, 1]
        assert found(since=FRIDAY + 10, until=FRIDAY + 30) == [2, 1]
        assert found(verdict=Verdict.FALSE) == [1]
        assert found(verdict="unreviewed", camera="a") == [4, 2]
        assert found(kind=Kind.OFFLINE) == []
        assert found(limit=2, before=site.store.alerts.get(ids[4]).seq) == [3, 2]


def test_the_oldest_alerts_make_room_with_their_curves(tmp_path, monkeypatch):
    monkeypatch.setattr(alerts_db, "MAX_ALERTS", 3)
    with Driven(tmp_path) as site:
        ids = [site.end(site.open()) for _ in range(5)]
        assert [alert.id for alert in site.stored()] == ids[2:]
        assert [len(site.store.alerts.curve(id)[0]) for id in ids] == [0, 0, 12, 12, 12]


def test_history_keeps_each_seconds_peak_for_a_week_and_across_restarts(tmp_path):
    with Driven(tmp_path) as site:
        for score in (0.25, 0.75, 0.5, 0.0):
            site.handle(messages.Scored("gate", score, 0))
            site.clock.wall += 0.4
    with Driven(tmp_path, FRIDAY + 65) as site:
        site.handle(messages.Scored("gate", 1.0, 0))
        times, scores = site.store.scores.between("gate", 0, FRIDAY + DAY)
        assert list(times - FRIDAY) == [0, 1, 65]
        np.testing.assert_allclose(scores, [0.75, 0, 1], atol=2e-5)
        site.clock.wall += 7 * DAY
        site.handle(messages.Scored("gate", 0.5, 0))
        site.store.flush()
        times, _ = site.store.scores.between("gate", FRIDAY + 60, 2 * FRIDAY)
        assert list(times) == [site.clock.wall]


def test_a_late_score_erases_no_history(tmp_path):
    with Driven(tmp_path) as site:
        site.watch("gate")
        site.wait(60, scored=["gate"])
        site.handle(messages.Scored("gate", 0.9, latency=0.5))
        site.wait(1, scored=["gate"])
        site.store.flush()
        times, scores = site.store.scores.between("gate", 0, 2 * FRIDAY)
    assert list(times - FRIDAY) == list(range(62))
    assert scores.max() == pytest.approx(0.9, abs=2e-5)


def test_a_removed_cameras_history_goes_after_a_week(tmp_path):
    with Driven(tmp_path) as site:
        site.watch("gate")
        site.reload(cameras=cameras("yard"))
        for days, left in ((6, 1), (2, 0)):
            site.wait(days * DAY, step=DAY)
            site.store.flush()
            assert len(site.store.scores.between("gate", 0, 2 * FRIDAY)[0]) == left


def test_evidence_goes_at_its_age_limit_and_nothing_else_does(tmp_path):
    with Driven(tmp_path) as site:
        id = site.clip(site.end(site.open()))
        assert kept(site, id) == {"jpg", "mp4", "rows"}
    theirs = [site.data_dir / "evidence" / name for name in (f"{id}.mp4", f"my prodisc-{id}.jpg")]
    left_by_a_crash = site.data_dir / "evidence" / f".123.prodisc-{id}.mp4"
    for path in (*theirs, left_by_a_crash):
        path.touch()
    with Driven(tmp_path, FRIDAY + 29 * DAY) as site:
        site.hub.tick()
        site.store.evidence.save(id, Piece.PLAYABLE, b"a late copy")
        assert len(kept(site, id)) == 4
        site.wait(25 * HOUR, step=HOUR)
        assert not kept(site, id)
        assert site.store.alerts.get(id)
    assert set(site.data_dir.glob("evidence/*")) == set(theirs)


@pytest.mark.parametrize("step", [400 * DAY, -400 * DAY])
def test_a_clock_that_is_wrong_for_hours_deletes_nothing_early(tmp_path, step):
    with Driven(tmp_path) as site:
        ids = [site.end(site.open())]
        for change in (step, -step):
            site.store.flush()
            site.clock.wall += change
            site.wait(5 * HOUR, step=HOUR)
            ids.append(site.end(site.open()))
        site.store.flush()
        site.wait(3 * DAY, step=HOUR)
        assert all("jpg" in kept(site, id) for id in ids)
        site.wait(29 * DAY, step=DAY)
        assert not any(kept(site, id) for id in ids)


def test_the_budget_takes_old_clips_before_snapshots(tmp_path):
    with Driven(tmp_path, keep_gb=0.001) as site:
        ids = [site.clip(site.end(site.open()), 300_000) for _ in range(5)]
        assert ["mp4" in kept(site, id) for id in ids] == [False] * 3 + [True] * 2
        assert all(site.store.evidence.path(id, Piece.SNAPSHOT).read_bytes() == JPEG for id in ids)
        on_disk = sum(path.stat().st_size for path in site.data_dir.glob("evidence/*"))
        assert site.metric("evidence_bytes") == on_disk <= 1_000_000


def test_migrations_keep_the_rows_and_a_failed_one_changes_nothing(tmp_path):
    path, scripts = tmp_path / "a.db", ["CREATE TABLE t (a)", "ALTER TABLE t ADD b DEFAULT 2"]
    with closing(Database(path, scripts[:1])) as database:
        database.write(("INSERT INTO t VALUES (1)", ()))
    with pytest.raises(InputError):
        Database(path, [scripts[0], "DELETE FROM t; nonsense"])
    with closing(Database(path, scripts)) as database:
        assert database.read("SELECT * FROM t") == [(1, 2)]
        assert database.read("PRAGMA journal_mode") == [("wal",)]


def execute(path, statement):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute(statement)


def scribble(path):
    with path.open("r+b") as file:
        file.seek(4096)
        file.write(b"\xa5" * 8192)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_bytes(b"holiday plans" * 99), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:6000]), "damaged"),
        (scribble, "damaged"),
        (
            lambda path: execute(path, f"PRAGMA user_version = {len(alerts_db.MIGRATIONS) + 1}"),
            "newer",
        ),
        (lambda path: execute(path, "PRAGMA application_id = 0"), "another program"),
    ],
    ids=["no database", "cut short", "scribbled on", "newer", "foreign"],
)
def test_a_store_that_cannot_be_trusted_is_refused_and_left_as_it_is(tmp_path, spoil, cause):
    with Driven(tmp_path) as site:
        site.open()
    spoil(path := site.data_dir / "alerts.db")
    before = path.read_bytes()
    with pytest.raises(InputError, match=f"alerts.db: .*{cause}"):
        Driven(tmp_path)
    assert path.read_bytes() == before


def test_a_read_only_store_is_called_so_and_not_damaged(tmp_path):
    with Driven(tmp_path) as site:
        site.open()
    mount = 'mount --bind "$0" "$0" && mount -o remount,bind,ro "$0" && "$@"'
    mounted = ["unshare", "-rm", "sh", "-c", mount, site.data_dir]
    if subprocess.run([*mounted, "true"], capture_output=True).returncode:
        missing("cannot mount in a private namespace")
    command = monitor_command(write_config(tmp_path, cameras=cameras("gate")))
    result = subprocess.run([*mounted, *command], capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == 1
    assert "prodisc-data: is read-only" in result.stderr
    assert "damaged" not in result.stderr


def test_too_old_an_sqlite_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 26, 0))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.26.0")
    with pytest.raises(InputError, match=r"has SQLite 3\.26\.0, and the monitor needs 3\.31"):
        Driven(tmp_path)


@pytest.mark.parametrize("is_restart", [True, False], ids=["restart", "clock set back"])
def test_a_minute_that_is_entered_again_keeps_its_scores(tmp_path, is_restart):
    with Driven(tmp_path) as site:
        site.wait(3, scored=["gate"])
    with Driven(tmp_path, FRIDAY + (30 if is_restart else 300)) as site:
        site.handle(messages.Scored("gate", 0.5, 0))
        site.clock.wall = FRIDAY + 30
        site.handle(messages.Scored("gate", 0.5, 0))
        site.store.flush()
        assert list(site.store.scores.between("gate", 0, FRIDAY + 60)[0] - FRIDAY) == [1, 2, 3, 30]


def test_a_removed_cameras_samples_and_baseline_expire(tmp_path):
    with Driven(tmp_path, cameras=cameras("gate", "yard")) as site:
        site.handle(messages.CalmSample("gate", timed_features(FRIDAY)))
        for name in ("gate", "yard"):
            site.handle(messages.BaselineUpdate(name, name.encode()))
    for path in site.data_dir.glob("learnt/*"):
        os.utime(path, (FRIDAY, FRIDAY))
    for days, samples, baselines in ((29, 1, {b"gate", b"yard"}), (31, 0, {b"yard"})):
        with Driven(tmp_path, FRIDAY + days * DAY, cameras=cameras("yard")) as site:
            site.hub.tick()
        assert len(list(site.store.archive.stretches())) == samples
        assert {path.read_bytes() for path in site.data_dir.glob("learnt/*")} == baselines


def lead_in(site, id, content=b"lead-in"):
    site.handle(messages.LeadIn("gate", messages.Clip("gate", id, FRIDAY, 10, "h264", content)))
    return id


def test_a_lead_in_is_not_shown_and_gives_way_to_the_whole_clip(tmp_path):
    with Driven(tmp_path) as site:
        id = lead_in(site, site.open())
        assert kept(site, id) == {"jpg", "lead-in", "rows"}
        site.clip(id)
        assert kept(site, id) == {"jpg", "mp4", "rows"}
        assert site.store.evidence.read(id, Piece.CLIP) == bytes(100)


def test_the_next_watchers_clip_does_not_replace_the_one_that_shows_the_onset(tmp_path):
    with Driven(tmp_path) as site:
        id = lead_in(site, site.open())
        site.handle(messages.Unassigned("gate"))
        site.handle(messages.AlertResumed("gate", id))
        site.clip(lead_in(site, id, b"later"))
        assert kept(site, id) == {"jpg", "mp4", "rows"}
        assert site.store.evidence.read(id, Piece.CLIP) == b"lead-in"
        on_disk = sum(path.stat().st_size for path in site.data_dir.glob("evidence/*"))
        assert site.metric("evidence_bytes") == on_disk
