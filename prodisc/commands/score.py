"""prodisc-score: scores recordings as a camera would."""

import csv
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from prodisc.commands import common
from prodisc.errors import InputError
from prodisc.files import replacing
from prodisc.settings import CameraSettings

if TYPE_CHECKING:
    from prodisc.evaluation.scored import ScoredVideo

COLUMNS = ("video", "start", "end", "score", "alert", "events")


class CameraSetup(NamedTuple):
    """How a camera file has one camera scored."""

    settings: CameraSettings
    model: Path | None = None
    clip_weights: Path | None = None
    second_look_weights: Path | None = None


def score(
    context: typer.Context,
    inputs: Annotated[
        list[str], typer.Argument(metavar="INPUT...", help="Videos, frame folders or .npy files.")
    ],
    out: Annotated[Path, typer.Option(help="The CSV to write, with a row per segment.")],
    model: common.ModelOption = None,
    threshold: common.ThresholdOption = None,
    watch: common.WatchOption = None,
    normal: common.NormalOption = None,
    ignore: common.IgnoreOption = None,
    privacy: common.PrivacyOption = None,
    rotate: common.RotateOption = 0,
    device: common.DeviceOption = "auto",
    clip_weights: common.WeightsOption = None,
    second_look_weights: common.SecondLookWeightsOption = None,
    cameras: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A camera file, to take the settings from.")
    ] = None,
    camera: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Its camera. All its rules apply, whatever the time."),
    ] = None,
) -> None:
    """Score every half second of each input, starting each afresh."""
    setup = CameraSetup(common.camera_settings(threshold, watch, normal, ignore, rotate, privacy))
    if cameras or camera:
        if not (cameras and camera):
            raise InputError("--cameras FILE and --camera NAME go together")
        if flags := setup.settings.model_dump(exclude_defaults=True):
            raise InputError(f"--{next(iter(flags))}: with --cameras, set it in the camera file")
        if not context.obj:
            raise InputError("--cameras needs the command installed again: pip install .")
        setup = context.obj(cameras, camera)
    model, clip_weights = model or setup.model, clip_weights or setup.clip_weights
    second_look_weights = second_look_weights or setup.second_look_weights
    paths = [Path(name) for name in inputs]
    common.refuse_overwriting(out, [*paths, model, clip_weights, second_look_weights, cameras])
    if out.is_file() and not _is_replaceable(out):
        raise InputError(f"{out}: exists and does not hold scores; write to another file")

    from prodisc.datasets.labels import Video, inert
    from prodisc.detector.model import Model
    from prodisc.evaluation.scored import score_videos

    videos = [Video(path, abnormal=False) for path in paths]
    scored = score_videos(
        Model.load(model), videos, setup.settings, device, clip_weights, second_look_weights
    )
    summary: list[str] = []
    with (
        replacing(out) as draft,
        draft.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file,
    ):
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(COLUMNS)
        for name, (example, result) in zip(inputs, scored, strict=True):
            segments = zip(example.views[0].spans, result.scores, result.open_events, strict=True)
            for (start, end), value, events in segments:
                figures = f"{start:.3f}", f"{end:.3f}", f"{value:.6f}", int(bool(events))
                writer.writerow((inert(name), *figures, _as_text(";".join(events))))
            summary += _summarise(name, result, by_rule=bool(camera))
    typer.echo(typer.format_filename("\n".join(summary)))


def _summarise(name: str, result: "ScoredVideo", by_rule: bool) -> Iterator[str]:
    pairs = zip(result.alert_starts, result.alert_events, strict=True)
    starts = ", ".join(f"{time:.1f} s ({event})" for time, event in pairs)
    alerts = f"alert at {starts}" if starts else "no alert"
    yield f"{name}: highest score {result.scores.max():.2f}, {alerts}"
    if result.lacks_looks:
        yield "  A second look was missing, so alerts needed a stricter first score."
    for (_, end), segment in zip(result.spans, result.segments if by_rule else (), strict=False):
        for (rule, event), each in segment.by_rule.items():
            if each.opened:
                yield f"  {end:.1f} s: {event}" + (f", by the rule {rule}" if rule else "")


def _as_text(cell: str) -> str:
    """A spreadsheet would run a phrase that begins like a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@")) else cell


def _is_replaceable(out: Path) -> bool:
    """`--out *.mp4` names a recording as the output, and `--out labels.csv` someone's work."""
    with out.open("rb") as file:
        start = file.readline(1024).lower()
    return b"\0" not in start and not (b"path" in start and b"label" in start)


def main(read_camera: Callable[[Path, str], CameraSetup] | None = None) -> None:
    """The camera file belongs to the service, which lends its reader."""
    common.run(score, read_camera)
