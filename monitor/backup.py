"""prodisc-backup and prodisc-restore. A backup is a whole `data_dir`, so both make one copy."""

import os
import re
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated

import typer

from monitor.processes import claiming
from prodisc.commands import common
from prodisc.errors import InputError

_ALERTS, _SCORES = "alerts.db", "scores.db"
# Drafts, the databases' side files, and what a file system keeps for itself.
_LEFT_OUT = re.compile(r"\.\d+\..*|(alerts|scores)\.db-(wal|shm|journal)|lost\+found")

DataDir = Annotated[Path, typer.Argument(metavar="DATA_DIR", help="The monitor's data_dir.")]
Backup = Annotated[Path, typer.Argument(metavar="BACKUP", help="The backup's folder.")]


def back_up(data_dir: DataDir, backup: Backup) -> None:
    """Copy all of DATA_DIR into BACKUP, a new or empty folder. The monitor can keep running."""
    copy_data_dir(data_dir, backup)
    typer.echo(f"Backed up to {typer.format_filename(backup)}")


def restore(backup: Backup, data_dir: DataDir) -> None:
    """Copy BACKUP into DATA_DIR, which must be new or empty."""
    copy_data_dir(backup, data_dir)
    typer.echo(f"Restored to {typer.format_filename(data_dir)}")


def copy_data_dir(source: Path, target: Path) -> None:
    """`alerts.db` is read first, so that its alerts have their files, and gets its name last."""
    if not (source / _ALERTS).is_file():
        raise InputError(f"{source}: has no {_ALERTS}, so it is no data_dir or finished backup")
    if target.resolve().is_relative_to(source.resolve()):
        raise InputError(f"{target}: is inside {source}; name a folder elsewhere")
    if target.is_dir() and any(path.name != "lost+found" for path in target.iterdir()):
        raise InputError(f"{target}: is not empty; move it away, or name a new folder")
    with claiming(target):
        unfinished = target / f"{_ALERTS}.unfinished"
        _copy_database(source / _ALERTS, unfinished)
        for path in _entries(source):
            if path.name == _SCORES:
                _copy_database(path, target / _SCORES)
            elif path.name != _ALERTS:
                _copy(path, target / path.name)
        _copy_owner(source, target)
        os.sync()
        unfinished.rename(target / _ALERTS)


def _entries(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if not _LEFT_OUT.fullmatch(path.name)]


def _copy(source: Path, target: Path) -> None:
    """The monitor replaces files whole. Their times are kept, because evidence expires by them."""
    if source.is_symlink() and not source.exists():
        raise InputError(f"{source}: links to {source.readlink()}, which is missing")
    with suppress(FileNotFoundError):  # It has just expired.
        if source.is_dir():
            target.mkdir(mode=0o700)
            listed = _entries(source)
            for path in listed:
                _copy(path, target / path.name)
            # Meanwhile a clip may have taken the place of its lead-in.
            for path in set(_entries(source)) - set(listed):
                _copy(path, target / path.name)
        else:
            shutil.copy2(source, target)
        _copy_owner(source, target)


def _copy_database(source: Path, target: Path) -> None:
    target.touch(mode=0o600)
    try:
        with closing(sqlite3.connect(source)) as live, closing(sqlite3.connect(target)) as copy:
            live.backup(copy)
            # One file, which read-only media can hold.
            copy.execute("PRAGMA journal_mode = DELETE")
            if copy.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise InputError(f"{source}: is damaged")
    except sqlite3.Error as error:
        raise InputError(f"{source}: cannot be copied to {target.parent}: {error}") from None
    _copy_owner(source, target)


def _copy_owner(source: Path, target: Path) -> None:
    """So that what root restores still belongs to the service's user."""
    with suppress(PermissionError):
        status = source.stat()
        os.chown(target, status.st_uid, status.st_gid)


def backup_main() -> None:
    common.run(back_up)


def restore_main() -> None:
    common.run(restore)
