"""prodisc-extract: turns labelled videos into features, for training elsewhere."""

from pathlib import Path
from typing import Annotated

import typer

from prodisc.commands import common
from prodisc.commands.common import Preset


def extract(
    data: common.DataArgument,
    out: Annotated[Path, typer.Option(help="The folder for the features and their labels file.")],
    preset: Annotated[
        Preset, typer.Option(help="The features that this preset of prodisc-train takes.")
    ] = Preset.DEFAULT,
    ignore: common.IgnoreOption = None,
    privacy: common.PrivacyOption = None,
    rotate: common.RotateOption = 0,
    device: common.DeviceOption = "auto",
    clip_weights: common.WeightsOption = None,
    second_look_weights: common.SecondLookWeightsOption = None,
) -> None:
    """Write each video's features and a labels file. Run it again to resume."""
    camera = common.camera_settings(ignore=ignore, rotate=rotate, privacy=privacy)

    from prodisc.datasets import extraction
    from prodisc.datasets.loading import stream_examples
    from prodisc.features import CAMERA_FEATURES, CLIP_FEATURES

    spec, crops = (CLIP_FEATURES, True) if preset is Preset.PAPER else (CAMERA_FEATURES, False)
    tables = extraction.read_tables(data)
    targets = extraction.plan(data, tables, out)
    examples = stream_examples(
        list(targets),
        spec,
        crops,
        ignore=camera.ignore,
        privacy=camera.privacy,
        rotate=camera.rotate,
        device=device,
        weights=clip_weights,
        second_look_weights=second_look_weights,
    )
    extraction.write_all(examples, spec, tables, targets, out)
    typer.echo(f"Wrote the features of {len(targets)} videos and {' and '.join(tables)} to {out}")


def main() -> None:
    common.run(extract)
