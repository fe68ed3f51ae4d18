"""All that these tests ask of the product's own modules. A rename changes only this file."""

from monitor.config import load_config
from prodisc.detector.model import Model
from prodisc.detector.scoring import Scorer
from prodisc.settings import CameraSettings


def read_camera_file(path):
    return load_config(path)


def scores_with_baseline(model, settings, baseline, features, withdrawn_alert=None):
    """One camera's scores, when it starts from the bytes of its file in `learnt/`."""
    scorer = Scorer(Model.load(model), CameraSettings(**settings), baseline)
    if withdrawn_alert:
        scorer.retract(withdrawn_alert)
    return [scorer.step((number + 1) / 2, each).score for number, each in enumerate(features)]
