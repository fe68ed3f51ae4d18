"""What the commands share: how they fail, and the flags that describe a camera."""

import json
import os
from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from prodisc import __version__
from prodisc.errors import InputError
from prodisc.settings import CameraSettings
from prodisc.wording import phrase_advice

DataArgument = Annotated[
    Path,
    typer.Argument(
        metavar="DATA",
        help="A labels CSV, or a folder: one that holds labels.csv, one sorted into normal/ and "
        "other subfolders, or UCF-Crime or ShanghaiTech as published.",
    ),
]
ModelOption = Annotated[
    Path | None, typer.Option("--model", help="A model file. By default, the starter model.")
]
ThresholdOption = Annotated[
    float | None,
    typer.Option("--threshold", help=CameraSettings.model_fields["threshold"].description),
]
WatchOption = Annotated[
    list[str] | None,
    typer.Option("--watch", metavar="PHRASE", help="One more thing to alert on. Repeatable."),
]
NormalOption = Annotated[
    list[str] | None,
    typer.Option("--normal", metavar="PHRASE", help="A thing that is ordinary here. Repeatable."),
]
IgnoreOption = Annotated[
    list[str] | None,
    typer.Option(
        "--ignore",
        metavar="POLYGON",
        help="An area to leave out, in fractions of the picture, such as "
        "'[[0,0],[0.3,0],[0.3,0.1]]'. Repeatable.",
    ),
]
PrivacyOption = Annotated[
    list[str] | None,
    typer.Option(
        "--privacy",
        metavar="POLYGON",
        help="An area to black out, for the detector and in pictures. Repeatable.",
    ),
]
RotateOption = Annotated[
    int,
    typer.Option(
        "--rotate", metavar="DEGREES", help=CameraSettings.model_fields["rotate"].description
    ),
]
DeviceOption = Annotated[str, typer.Option("--device", help="auto, cpu, cuda or cuda:N.")]
WeightsOption = Annotated[
    Path | None,
    typer.Option("--clip-weights", help="CLIP's weights file, for a machine without internet."),
]
SecondLookWeightsOption = Annotated[
    Path | None,
    typer.Option("--second-look-weights", help="The same, for the second look's CLIP ViT-L/14."),
]


class Preset(StrEnum):
    DEFAULT = "default"
    PAPER = "paper"


def run(command: Callable[..., None], obj: object = None) -> None:
    """Run a function as the command line. Bad input ends it with one message and status 1."""
    parser, extra = map(typer.main.get_command, map(_app, (command, _version)))
    parser.params += extra.params
    try:
        parser(obj=obj)
    except InputError as error:
        raise SystemExit(f"error: {error}") from None
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        raise SystemExit(f"error: {place}{error.strerror or error}") from None


def _app(command: Callable[..., None]) -> typer.Typer:
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.command()(command)
    return app


def _show_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(f"ProDisc Monitor {__version__}")
        raise typer.Exit


def _version(
    version: Annotated[
        bool,
        typer.Option(
            "--version",
            help="Show the version and exit.",
            callback=_show_version,
            is_eager=True,
            expose_value=False,
        ),
    ] = False,
) -> None:
    """Lends its one option to every command."""


def camera_settings(
    threshold: float | None = None,
    watch: Sequence[str] | None = None,
    normal: Sequence[str] | None = None,
    ignore: Sequence[str] | None = None,
    rotate: int = 0,
    privacy: Sequence[str] | None = None,
) -> CameraSettings:
    """The settings that these flags give, checked as those of a camera file are."""
    flags = {
        "threshold": threshold,
        "watch": watch or (),
        "normal": normal or (),
        "ignore": [each for text in ignore or () for each in _polygons("--ignore", text)],
        "privacy": [each for text in privacy or () for each in _polygons("--privacy", text)],
        "rotate": rotate,
    }
    try:
        settings = CameraSettings.model_validate(flags)
    except ValidationError as error:
        fault = error.errors()[0]
        cause = fault["msg"].removeprefix("Value error, ")
        if not fault["loc"]:
            raise InputError(cause) from None
        raise InputError(f"--{fault['loc'][0]}: {cause} (given {fault['input']!r})") from None
    for advice in filter(None, map(phrase_advice, settings.phrases)):
        typer.echo(f"warning: {advice}", err=True)
    return settings


def refuse_overwriting(out: Path, inputs: Iterable[Path | None]) -> None:
    """A slip in the arguments must not cost anyone a recording, their labels or a model."""
    if os.path.realpath(out) in {os.path.realpath(path) for path in inputs if path}:
        raise InputError(f"{out}: is also an input; write to another file")


def _polygons(flag: str, text: str) -> list[Any]:
    """One polygon, or a list of them as a camera file has it."""
    try:
        parsed = json.loads(text)
        return list(parsed) if isinstance(parsed[0][0], list) else [parsed]
    except (ValueError, LookupError, TypeError, RecursionError):
        raise InputError(
            f"{flag}: {text!r} is not a polygon, such as '[[0,0],[0.3,0],[0.3,0.1]]'"
        ) from None
