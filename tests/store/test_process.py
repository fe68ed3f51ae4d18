"""The monitor's own process, and what it leaves in `data_dir`."""

import signal

import av
import pytest

from tests.service.rig import Monitor, wait_for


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
