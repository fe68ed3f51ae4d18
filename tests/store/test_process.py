"""The monitor's own process, and what it leaves in `data_dir`."""

import os
import signal
import subprocess
import sys

import av
import pytest

from prodisc import __version__
from tests.service.rig import ROOT, Monitor, Process, monitor_command, wait_for, write_config


@pytest.mark.parametrize("victim", ["watcher", "hub"])
def test_what_came_before_an_alert_survives_sigkill(tmp_path, pattern, receiver, victim):
    keys = {"cameras": {"gate": {"url": pattern, "threshold": 1e-30}}, "notify": receiver.notify}
    with Monitor(tmp_path, **keys) as monitor:
        clip = tmp_path / f"prodisc-data/evidence/prodisc-{receiver.wait_for(1)[0]['id']}.mp4"
        wait_for(clip.with_suffix(".lead-in").exists, "the lead-in")
        if victim == "watcher":
            monitor.watcher().kill()
            wait_for(clip.exists, "the clip")
        else:
            monitor.stop(signal.SIGKILL)
    if victim == "hub":
        Monitor(tmp_path, **keys).__exit__()
    with av.open(clip) as container:
        assert len(list(container.decode(video=0))) >= 5


def test_sighup_before_the_monitor_is_ready_becomes_a_reload(tmp_path, pattern):
    """The camera file is a pipe at first, which holds the monitor at a known, early point."""
    path = write_config(tmp_path, cameras={"gate": {"url": pattern}})
    real = path.rename(tmp_path / "real.yaml")
    os.mkfifo(path)
    with Process(monitor_command(path), tmp_path / "log") as monitor:
        with os.fdopen(wait_for(lambda: opened_by_a_reader(path)), "wb") as pipe:
            monitor.process.send_signal(signal.SIGHUP)
            pipe.write(real.read_bytes())
            real.rename(path)
        monitor.wait_for_log("reloaded")


def opened_by_a_reader(pipe):
    try:
        return os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)
    except OSError:
        return None


@pytest.mark.parametrize(
    "code", ["from monitor.__main__ import main", "from prodisc.commands.score import main"]
)
def test_commands_tell_their_version(code):
    command = [sys.executable, "-c", f"{code}; main()", "--version"]
    printed = subprocess.check_output(command, cwd=ROOT, text=True)
    assert printed == f"ProDisc Monitor {__version__}\n"
