"""prodisc-score: scores recordings as a camera would."""

import csv
from pathlib import Path
from typing import Annotated

import typer

from prodisc.commands import common
from prodisc.errors import InputError
from prodisc.files import replacing

COLUMNS = ("video", "start", "end", "score", "alert")


def score(
    inputs: Annotated[
        list[str], typer.Argument(metavar="INPUT...", help="Videos, frame folders or .npy files.")
    ],
    out: Annotated[Path, typer.Option(help="The CSV to write, with a row per segment.")],
    model: common.ModelOption = None,
    threshold: common.ThresholdOption = None,
    watch: common.WatchOption = None,
    normal: common.NormalOption = None,
    ignore: common.IgnoreOption = None,
    rotate: common.RotateOption = 0,
    device: common.DeviceOption = "auto",
    clip_weights: common.WeightsOption = None,
) -> None:
    """Score every half second of each input, starting each afresh."""
    settings = common.camera_settings(threshold, watch, normal, ignore, rotate)
    paths = [Path(name) for name in inputs]
    common.refuse_overwriting(out, [*paths, model, clip_weights])
    if out.is_file() and not _is_replaceable(out):
        raise InputError(f"{out}: exists and does not hold scores; write to another file")

    from prodisc.datasets.labels import Video, inert
    from prodisc.detector.model import Model
    from prodisc.evaluation.scored import score_videos

    videos = [Video(path, abnormal=False) for path in paths]
    scored = score_videos(Model.load(model), videos, settings, device, clip_weights)
    summary = []
    with (
        replacing(out) as draft,
        draft.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file,
    ):
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(COLUMNS)
        for name, (example, result) in zip(inputs, scored, strict=True):
            segments = zip(example.views[0].spans, result.scores, result.alerts, strict=True)
            writer.writerows(
                (inert(name), f"{start:.3f}", f"{end:.3f}", f"{value:.6f}", int(alert))
                for (start, end), value, alert in segments
            )
            starts = ", ".join(f"{time:.1f} s" for time in result.alert_starts)
            alerts = f"alert at {starts}" if starts else "no alert"
            summary.append(f"{name}: highest score {result.scores.max():.2f}, {alerts}")
    typer.echo(typer.format_filename("\n".join(summary)))


def _is_replaceable(out: Path) -> bool:
    """`--out *.mp4` names a recording as the output, and `--out labels.csv` someone's work."""
    with out.open("rb") as file:
        start = file.readline(1024).lower()
    return b"\0" not in start and not (b"path" in start and b"label" in start)


def main() -> None:
    common.run(score)
