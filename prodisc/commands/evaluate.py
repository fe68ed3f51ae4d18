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
    privacy: common.PrivacyOption = None,
    rotate: common.RotateOption = 0,
    device: common.DeviceOption = "auto",
    clip_weights: common.WeightsOption = None,
    second_look_weights: common.SecondLookWeightsOption = None,
) -> None:
    """Report a model's accuracy. Of data that has splits, the test split is used."""
    settings = common.camera_settings(threshold, watch, normal, ignore, rotate, privacy)

    from prodisc.datasets.loading import read_data
    from prodisc.detector.model import Model
    from prodisc.evaluation.metrics import measure, summarise, summarise_events
    from prodisc.evaluation.report import Report
    from prodisc.evaluation.scored import score_videos

    videos = read_data(data, "test")
    detector = Model.load(model)
    page = Report(report, detector, len(videos), settings) if report else None
    trained_on = set(detector.training.get("trained_on", ()))
    results, seen = [], 0
    scored = score_videos(detector, videos, settings, device, clip_weights, second_look_weights)
    for example, result in scored:
        results.append(result)
        seen += example.digest in trained_on
        if page:
            page.sample(example)

    threshold = settings.threshold or detector.threshold
    metrics = measure(results)
    lines = summarise(metrics, threshold, seen) + summarise_events(results)
    if as_json:
        lacking = sum(each.lacks_looks for each in results)
        extra = {"threshold": threshold, "seen_in_training": seen, "missing_second_look": lacking}
        typer.echo(json.dumps(asdict(metrics) | extra))
    else:
        width = max(len(name) for name, _ in lines)
        typer.echo("\n".join(f"{name:{width}}  {value}" for name, value in lines))
    if page:
        title = f"{model.name if model else 'The starter model'} on {data}"
        typer.echo(f"Wrote {page.write(title, lines, results, threshold)}", err=True)


def main() -> None:
    common.run(evaluate)
