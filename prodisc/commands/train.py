"""prodisc-train: labelled videos in, a model with a threshold and an estimate out."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from prodisc.commands import common
from prodisc.commands.common import Preset
from prodisc.errors import InputError
from prodisc.files import replacing

MAX_FOLDS = 100
MAX_SEED = 2**32 - 1


def train(
    data: common.DataArgument,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The model file to write.")],
    preset: Annotated[
        Preset, typer.Option(help="paper: the published method, from scratch on ten crops.")
    ] = Preset.DEFAULT,
    folds: Annotated[
        int, typer.Option(min=2, max=MAX_FOLDS, help="Folds for the threshold and the estimate.")
    ] = 5,
    seed: Annotated[
        int, typer.Option(min=0, max=MAX_SEED, help="The same seed gives the same model.")
    ] = 0,
    ignore: common.IgnoreOption = None,
    privacy: common.PrivacyOption = None,
    rotate: common.RotateOption = 0,
    device: common.DeviceOption = "auto",
    clip_weights: common.WeightsOption = None,
    second_look_weights: common.SecondLookWeightsOption = None,
) -> None:
    """Train a model on videos labelled normal or abnormal, and say what to expect of it.

    DATA may also be a monitor's data_dir, to learn from the verdicts on its alerts.
    """
    camera = common.camera_settings(ignore=ignore, rotate=rotate, privacy=privacy)

    from prodisc.datasets.loading import stream_examples
    from prodisc.detector.model import STARTER_PATH
    from prodisc.training.retrain import retrain
    from prodisc.training.trainer import train_on
    from prodisc.verdicts import Archive

    archive, paper = Archive(data), preset is Preset.PAPER
    from_verdicts = archive.running_model.is_file()
    weights = clip_weights, second_look_weights
    common.refuse_overwriting(out, [data, *weights, STARTER_PATH, archive.running_model])
    if out.is_file() and not _is_replaceable(out):
        raise InputError(f"{out}: exists and is not a model; write to another file")
    if from_verdicts and (paper or camera.ignore or camera.privacy or camera.rotate):
        raise InputError(
            f"{data}: verdicts hold no video, for --preset paper, --privacy, --ignore or --rotate"
        )

    scratch = out.parent  # The system's temporary folder is often held in memory.
    with replacing(out) as draft:  # Opened first, so a path that cannot be written costs no work.
        model, estimate = (
            retrain(archive, folds, seed, clip_weights, scratch)
            if from_verdicts
            else train_on(
                data,
                paper,
                folds,
                seed,
                scratch,
                encode=partial(
                    stream_examples,
                    ignore=camera.ignore,
                    privacy=camera.privacy,
                    rotate=camera.rotate,
                    device=device,
                    weights=clip_weights,
                    second_look_weights=second_look_weights,
                ),
            )
        )
        model.save(draft)
    typer.echo(f"Wrote {typer.format_filename(out)}\n\n{estimate.describe()}")


def _is_replaceable(out: Path) -> bool:
    """Empty, or safetensors: eight bytes of length, then JSON."""
    with out.open("rb") as file:
        start = file.read(10)
    return not start or start[8:] == b'{"'


def main() -> None:
    common.run(train)
