import errno
import shutil
from functools import partial
from types import SimpleNamespace

import pytest

from monitor import backup, messages
from monitor.store import Piece, Verdict
from tests.hub.driving import FRIDAY, JPEG, Driven, timed_features
from tests.hub.test_hub import archived
from tests.store.test_store import scribble
from tests.training.making import call

pytestmark = pytest.mark.usefixtures("quick_retries")

back_up = partial(call, SimpleNamespace(main=backup.backup_main))
restore = partial(call, SimpleNamespace(main=backup.restore_main))


@pytest.fixture(autouse=True)
def _no_wait_for_other_programs_writes(monkeypatch):
    monkeypatch.setattr(backup.os, "sync", lambda: None)


def test_a_backup_of_a_running_monitor_restores_everything(tmp_path):
    with Driven(tmp_path) as site:
        site.watch("gate")
        site.hub.judge(id := site.clip(site.end(site.open())), Verdict.FALSE)
        site.handle(messages.CalmSample("gate", timed_features(FRIDAY)))
        site.handle(messages.BaselineUpdate("gate", b"its normal"))
        (site.data_dir / "console-password").write_text("secret")
        alerts = site.stored()
        assert back_up(site.data_dir, tmp_path / "copy") == 0
        site.end(site.open())
        assert len(site.stored()) == 2
    shutil.rmtree(site.data_dir)
    assert restore(tmp_path / "copy", site.data_dir) == 0
    assert (tmp_path / "copy").stat().st_mode & 0o077 == 0
    with Driven(tmp_path) as site:
        assert site.stored() == alerts
        assert site.store.evidence.read(id, Piece.SNAPSHOT) == JPEG
        assert site.store.evidence.path(id, Piece.CLIP).stat().st_mtime == FRIDAY
        assert sorted(archived(site)) == [("calm", 4), ("false", 12)]
        assert site.store.archive.running_model.is_file()
        assert site.commands[1].baseline == b"its normal"
        assert list(site.store.scores.between("gate", 0, 2 * FRIDAY)[0]) == [FRIDAY]
        assert (site.data_dir / "console-password").read_text() == "secret"


@pytest.fixture
def data_dir(tmp_path):
    with Driven(tmp_path) as site:
        site.open()
    return site.data_dir


def test_nothing_is_ever_replaced(data_dir, tmp_path):
    assert back_up(data_dir, tmp_path / "copy") == 0
    assert "is not empty" in back_up(data_dir, tmp_path / "copy")
    assert "is not empty" in restore(tmp_path / "copy", data_dir)
    assert "is inside" in back_up(data_dir, data_dir / "copy")


def test_a_backup_that_did_not_finish_is_not_restored(data_dir, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(shutil, "copy2", refuse)
    assert "No space left" in back_up(data_dir, tmp_path / "copy")
    assert "no data_dir or finished backup" in restore(tmp_path / "copy", tmp_path / "new")


def test_a_damaged_database_fails_the_backup(data_dir, tmp_path):
    scribble(data_dir / "alerts.db")
    assert "alerts.db: " in back_up(data_dir, tmp_path / "copy")
    assert not (tmp_path / "copy/alerts.db").exists()


def test_a_clip_that_is_finished_during_the_backup_is_in_it(data_dir, tmp_path, monkeypatch):
    def finish_first(source, target, copy=shutil.copy2):
        if source == lead_in:
            lead_in.rename(lead_in.with_suffix(".mp4"))
        copy(source, target)

    (lead_in := data_dir / "evidence/a.lead-in").write_text("video")
    monkeypatch.setattr(shutil, "copy2", finish_first)
    assert back_up(data_dir, tmp_path / "copy") == 0
    assert (tmp_path / "copy/evidence/a.mp4").read_text() == "video"


def test_evidence_on_a_disk_that_is_not_there_fails_the_backup(data_dir, tmp_path):
    shutil.rmtree(data_dir / "evidence")
    (data_dir / "evidence").symlink_to(tmp_path / "unmounted")
    assert "which is missing" in back_up(data_dir, tmp_path / "copy")
