"""prodisc-eval: measures a model against labelled videos."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from prodisc.commands import common


def evaluate(
    data: common.DataArgument,
    model: common.ModelOption = None,
    report: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write report.html, with figures, here.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    threshold: common.ThresholdOption = None,
    watch: common.WatchOption = None,
    normal: common.NormalOption = None,
    ignore: common.IgnoreOption = None,
    device: common.DeviceOption = "auto",
    clip_weights: common.WeightsOption = None,
) -> None:
    """Report a model's accuracy. Of data that has splits, the test split is used."""
    settings = common.camera_settings(threshold, watch, normal, ignore)

    from prodisc.detector.model import Model
    from prodisc.evaluation.metrics import measure
    from prodisc.evaluation.report import Report
    from prodisc.evaluation.scored import judge_videos
    from prodisc.evaluation.summary import summarise
    from prodisc.training.labels import read_data

    videos = read_data(data, "test")
    detector = Model.load(model)
    page = Report(report, detector, len(videos)) if report else None
    trained_on = set(detector.training.get("trained_on", ()))
    results, seen = [], 0
    for example, result in judge_videos(detector, videos, settings, device, clip_weights):
        results.append(result)
        seen += example.digest in trained_on
        if page:
            page.sample(example)

    level = settings.threshold or detector.level
    metrics = measure(results)
    lines = summarise(metrics, level, seen)
    if as_json:
        typer.echo(json.dumps(asdict(metrics) | {"threshold": level, "seen_in_training": seen}))
    else:
        width = max(len(name) for name, _ in lines)
        typer.echo("\n".join(f"{name:{width}}  {value}" for name, value in lines))
    if page:
        title = f"{model.name if model else 'The starter model'} on {data}"
        typer.echo(f"Wrote {page.write(title, lines, results, level)}", err=True)


def main() -> None:
    common.run(evaluate)
