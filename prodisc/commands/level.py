"""prodisc-level: the threshold for a wanted number of false alerts per day."""

import math
from pathlib import Path
from typing import Annotated

import typer

from prodisc.commands import common
from prodisc.errors import InputError


def choose_threshold(
    inputs: Annotated[
        list[Path],
        typer.Argument(metavar="INPUT...", help="Recordings of one camera where nothing happens."),
    ],
    per_day: Annotated[
        float, typer.Option(metavar="N", help="False alerts per day that you can accept.")
    ] = 1,
    model: common.ModelOption = None,
    watch: common.WatchOption = None,
    normal: common.NormalOption = None,
    ignore: common.IgnoreOption = None,
    privacy: common.PrivacyOption = None,
    rotate: common.RotateOption = 0,
    device: common.DeviceOption = "auto",
    clip_weights: common.WeightsOption = None,
    second_look_weights: common.SecondLookWeightsOption = None,
) -> None:
    """Find a camera's threshold from its normal footage, which should include its busy hours."""
    if not 0 < per_day < math.inf:
        raise InputError(f"--per-day: must be a number above 0, not {per_day:g}")
    settings = common.camera_settings(None, watch, normal, ignore, rotate, privacy)

    from prodisc.datasets.labels import Video
    from prodisc.detector.model import Model
    from prodisc.evaluation.scored import score_videos
    from prodisc.evaluation.threshold import check_enough, choose_for_rate
    from prodisc.terminal import duration
    from prodisc.video.reading import probe

    detector = Model.load(model)
    videos = [Video(path, abnormal=False) for path in inputs]
    lengths = [0 if video.is_features else probe(video.path) for video in videos]
    if all(lengths):  # Refuse before hours of encoding, where the files state their length.
        check_enough(sum(lengths), per_day)
    scored = score_videos(detector, videos, settings, device, clip_weights, second_look_weights)
    # A second copy of a recording is no more footage.
    results = {example.digest: result for example, result in scored}
    choice = choose_for_rate(list(results.values()), per_day)

    typer.echo(f"threshold: {choice.threshold:g}")
    length = duration(choice.seconds)
    remarks = [f"Alerts at this threshold in {length} of footage: {choice.alerts}."]
    if any(each.lacks_looks for each in results.values()):
        remarks.append("Second looks were missing, so it does not hold for a camera that has them.")
    if choice.fitted:
        remarks.append(
            f"That is too few to count by, so the threshold for {per_day:g} per day is estimated "
            "from how fast the highest scores thin out. More footage makes it surer."
        )
    if choice.threshold < detector.threshold:
        remarks.append(
            f"It is under the model's own threshold, {detector.threshold:g}. It catches more, but "
            "holds only for hours as calm as these."
        )
    elif choice.threshold > detector.threshold:
        remarks.append(
            f"It is over the model's own threshold, {detector.threshold:g}, so it misses more "
            "events. A mask, a normal phrase or training may calm this camera at less cost."
        )
    typer.echo("\n".join(remarks), err=True)


def main() -> None:
    common.run(choose_threshold)
