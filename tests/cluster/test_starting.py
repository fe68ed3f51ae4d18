"""How a pool is asked for. Nothing here starts Ray."""

import subprocess
import sys
from dataclasses import replace

import pytest

from monitor import app as service
from monitor import messages
from monitor.config import load_config
from monitor.hub.reloading import read_model
from monitor.pool.pool import Pool, local_watchers
from prodisc.errors import InputError
from prodisc.settings import CameraSettings
from tests.hub.driving import cameras
from tests.service.rig import monitor_command, pattern_video, wait_for, write_config


def config(folder, **keys):
    return load_config(write_config(folder, cameras=cameras("gate"), **keys))


def test_one_machine_never_imports_ray():
    code = "import sys, monitor.cli, monitor.app; sys.exit('ray' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("address", "keys", "cause"),
    [
        ("127.0.0.1:1", {}, r"pip install '\.\[cluster\]'"),
        ("local", {}, "host:port"),
        ("ray://127.0.0.1:1", {}, "host:port"),
        ("127.0.0.1:1", {"device": "cuda:1"}, "Ray hands out the GPUs"),
        ("127.0.0.1:1", {"watchers": 2}, "drop `watchers`"),
    ],
)
def test_a_wrong_call_says_why(tmp_path, monkeypatch, address, keys, cause):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(InputError, match=cause):
        service._watcher_specs(config(tmp_path, **keys), address)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"gpus": [0, 0]}, "gpus: lists the same GPU twice"),
        ({"gpus": [0], "device": "cpu"}, "keep one"),
        ({"gpus": [0], "watchers": 2}, "watchers: .*keep one"),
        ({"watchers": 0}, "watchers: "),
        ({"node_labels": {"site": "north wing"}}, "node_labels.site: must be a Ray label"),
        ({"node_labels": "north"}, "node_labels: must be `key: value`"),
    ],
)
def test_a_wrong_key_says_why(tmp_path, keys, cause):
    with pytest.raises(InputError, match=cause):
        config(tmp_path, **keys)


@pytest.mark.soak
def test_gpus_that_do_not_work_end_the_monitor(tmp_path):
    path = write_config(tmp_path, cameras=cameras("gate"), gpus=[62, 63])
    ended = subprocess.run(monitor_command(path), capture_output=True, text=True, timeout=300)
    assert ended.returncode == 1
    assert "cuda:62: no working GPU" in ended.stderr and "cuda:63: no working GPU" in ended.stderr


@pytest.mark.soak
def test_two_watchers_on_one_machine_take_a_camera_each(tmp_path):
    """The processor stands in for both GPUs."""
    video, said = pattern_video(tmp_path / "pattern.mp4"), []
    specs = [replace(spec, device="cpu") for spec in local_watchers(1, gpus=[0, 1])]
    pool = Pool(said.append, tmp_path, lambda: specs)
    added = [messages.AddCamera(name, video, CameraSettings()) for name in "ab"]
    pool.start()
    try:
        pool.command([read_model(config(tmp_path)), *added])
        wait_for(lambda: {m.camera for m in said if isinstance(m, messages.Scored)} == {"a", "b"})
        _, owners = pool.collect()
    finally:
        pool.stop()
    assert {sample.labels["watcher"] for sample in owners.samples} == {"gpu0", "gpu1"}
    assert {m.camera for m in said if isinstance(m, messages.BaselineUpdate)} == {"a", "b"}
