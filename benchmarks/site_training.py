"""What training on a site's own clips gains over the starter model, and costs on other events.

    python -m benchmarks.site_training [FOOTAGE]

FOOTAGE holds the development folders. By default it is $PRODISC_DATA.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from prodisc.commands import common
from prodisc.datasets.examples import Example
from prodisc.datasets.loading import read_data, stream_examples
from prodisc.detector.model import Model
from prodisc.evaluation.metrics import Accuracy, measure
from prodisc.evaluation.scored import score_example
from prodisc.features import CAMERA_FEATURES
from prodisc.training.trainer import train_for_site

SITES = ("falls_lab", "falls_home", "fights")
ELSEWHERE = ("street", "crowd")
FOLDS = 5


def read_examples(folder: Path) -> list[Example]:
    return list(stream_examples(read_data(folder), CAMERA_FEATURES))


def change(before: Accuracy, after: Accuracy) -> list[str]:
    """The videos caught, and those with a false alert."""
    old, new = before.alerts, after.alerts
    events = old.videos_with_events + old.videos_without_times
    return [
        f"{old.caught + old.flagged} to {new.caught + new.flagged} of {events}",
        f"{old.false} to {new.false} of {old.videos_with_normal}",
    ]


def table_row(root: Path, site: str, elsewhere: Sequence[Sequence[Example]], seed: int) -> str:
    starter = Model.load()
    model, estimate = train_for_site(starter, read_examples(root / site), FOLDS, seed)
    assert estimate.starter
    cells = [f"`{site}`", ", ".join(estimate.events), *change(estimate.starter, estimate.new)]
    cells.append(f"{estimate.starter.clip_auc:.1f} to {estimate.new.clip_auc:.1f}")
    for examples in elsewhere:
        both = (measure([score_example(by, each) for each in examples]) for by in (starter, model))
        cells.append("{}; false {}".format(*change(*both)))
    typer.echo(estimate.describe(), err=True)
    return f"| {' | '.join(cells)} |"


def main(
    root: Annotated[Path, typer.Argument(metavar="FOOTAGE", envvar="PRODISC_DATA")],
    site: Annotated[list[str] | None, typer.Option(help="A folder to train on.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="Deals the groups into folds.")] = 0,
) -> None:
    """Print what prodisc-train estimates in five folds, and how its model does on other events."""
    elsewhere = [read_examples(root / name) for name in ELSEWHERE]
    columns = ("site", "events trained", "caught", "false", "clip AUC", *ELSEWHERE)
    print(f"| {' | '.join(columns)} |\n|{' --- |' * len(columns)}")
    for name in site or SITES:
        print(table_row(root, name, elsewhere, seed), flush=True)


if __name__ == "__main__":
    common.run(main)
