import re
import subprocess

from monitor.probe import LoadEstimate, ProbeResult, _conclusion
from tests.ingest.cameras import WebCamera
from tests.service import rig


def test_the_probe_describes_each_camera_or_says_why_not(tmp_path, server, recorder, pattern, dead):
    server.publish("cam", rig.pattern_video(tmp_path / "a.mp4", rig.H265, seconds=12, rate=12.5))
    (tmp_path / "empty.mp4").touch()
    untrusted = WebCamera({}, rig.certificate(tmp_path / "a.crt"))
    wrong = {"username": "u", "password": "MARKED"}
    cameras = {
        "[red]": {"url": server.url("cam")},
        "file": {"url": pattern},
        "empty": {"url": tmp_path / "empty.mp4"},
        "typo": {"url": server.url("cma?password=MARKED")},
        "tls": {"url": untrusted.url("cam")},
        "busy": {"url": recorder.url("busy")},
        "dead": {"url": f"rtsp://u:MARKED@{dead}/"},
        **{f"nvr{n}": {"url": recorder.url(n), **wrong} for n in range(3)},
    }
    command = rig.monitor_command(rig.write_config(tmp_path, cameras=cameras), "--probe")
    with untrusted:
        run = subprocess.run(command, capture_output=True, text=True, timeout=2 * rig.PATIENCE)
    for line in (
        r"\[red\] +ok +hevc +320x240 +\d+\.\d +\d\.\d s",  # Its first frames are timed by arrival.
        r"file +ok +h264 +320x240 +10\.0 +1\.0 s",
        r"empty: unreadable: ",
        r"typo: no such stream: check the path",
        r"tls: certificate refused: .*`tls_ca`.*\ntls: .*self.signed",
        r"busy: turned away: ",
        r"dead: unreachable: check its address",
        r"nvr2: login refused: check its username",
        r"Estimated load of 10 camera\(s\) .*: \d+% .*, [1-9]\d*% if every picture changed",
    ):
        assert re.search(f"^{line}", run.stdout, re.MULTILINE), run.stdout + run.stderr
    assert run.returncode == 1
    assert len(recorder.wrong) == 1
    assert "MARKED" not in run.stdout + run.stderr


def test_too_many_cameras_are_told_which_to_move_to_substreams():
    results = {f"cam{n}": ProbeResult(width=640, height=360) for n in range(9)}
    said = _conclusion(
        LoadEstimate("cpu", 2, 0.9, 2, 4), results | {"big": ProbeResult(width=1920, height=1080)}
    )
    assert "room for about 4 like these" in said
    assert "Use the substreams of big:" in said
