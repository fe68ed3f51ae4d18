"""SIGHUP to the real monitor, with its real watcher and model."""

import signal
from dataclasses import replace

from tests.service.rig import Monitor, pattern_video, write_config


def test_sighup_changes_cameras_thresholds_and_the_model_and_refuses_bad_ones(tmp_path):
    from prodisc.detector.model import (
        Model,  # Only here, so that the other tests start without torch.
    )

    starter, path = Model.load(), tmp_path / "site.safetensors"
    starter.save(path)
    camera = {"url": pattern_video(tmp_path / "a.mp4", size="160x120", rate=4)}
    with Monitor(tmp_path, model=path, cameras={"gate": camera}) as monitor:

        def reload(outcome, count=1, **keys):
            write_config(tmp_path, model=path, cameras={"gate": camera, "yard": camera}, **keys)
            monitor.process.send_signal(signal.SIGHUP)
            monitor.wait_for_log(outcome, count)
            return monitor.metrics()

        monitor.wait_for_metric("camera_up", "gate")
        reload(r"reload refused.*cams.yaml, line \d+: .*did you mean `threshold`", treshold=0.9)
        path.write_bytes(path.read_bytes()[:9999])
        metrics = reload("reload refused.*site.safetensors: not a model file", threshold=0.9)
        assert metrics["prodisc_config_last_reload_successful",] == 0
        assert metrics["prodisc_alert_threshold", "gate"] == starter.threshold
        assert ("prodisc_camera_up", "yard") not in metrics

        replace(starter, threshold=0.875).save(path)
        metrics = reload("reloaded: 2 camera")
        assert metrics["prodisc_alert_threshold", "gate"] == 0.875
        monitor.wait_for_metric("camera_up", "yard")
        assert reload("reloaded", 2, threshold=0.9)["prodisc_alert_threshold", "gate"] == 0.9
        assert monitor.log.count("camera 'gate' is watching") == 1
        assert monitor.stop() == 0
    modes = {path.stat().st_mode & 0o777 for path in tmp_path.glob("prodisc-data/**/*")}
    assert modes == {0o600, 0o700}
