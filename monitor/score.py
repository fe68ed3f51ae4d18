"""prodisc-score, with the camera file that the detector itself knows nothing of."""

from pathlib import Path

from prodisc.commands import score
from prodisc.errors import InputError


def read_camera(path: Path, name: str) -> score.CameraSetup:
    from monitor.config import load_config  # Here, so that --help is quick.
    from monitor.config.rules import unknown

    config = load_config(path)
    if name not in config.cameras:
        raise InputError(f"--camera: {unknown('camera', name, config.cameras)}")
    weights = config.clip_weights, config.second_look_weights
    return score.CameraSetup(config.cameras[name].settings(None), config.model, *weights)


def main() -> None:
    score.main(read_camera)
