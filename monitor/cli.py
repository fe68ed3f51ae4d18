"""The monitor's command line."""

from pathlib import Path
from typing import Annotated

import typer

from monitor.logs import start_logging
from prodisc.commands import common
from prodisc.errors import InputError


def monitor(
    cameras: Annotated[Path, typer.Option(metavar="FILE", help="The camera file (YAML).")],
    ray: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Run the watchers on the Ray cluster at host:port."),
    ] = None,
    check: Annotated[bool, typer.Option("--check", help="Validate the file and exit.")] = False,
    probe: Annotated[
        bool, typer.Option("--probe", help="Try each camera once, estimate the load, and exit.")
    ] = False,
    test_notify: Annotated[
        bool, typer.Option("--test-notify", help="Send each receiver a test message, and exit.")
    ] = False,
) -> None:
    """Watch RTSP cameras and raise an alert when something abnormal happens."""
    from monitor.config import load_config  # Here, so that --help is quick.

    try:
        config = load_config(cameras)
        for warning in config.warnings():
            typer.echo(f"warning: {warning}", err=True)
        if check:
            counts = f"{len(config.cameras)} camera(s), {len(config.notify)} receiver(s)"
            rules = f", {len(config.rules)} rule(s)" if config.rules else ""
            typer.echo(f"{cameras}: OK, {counts}{rules}")
            return
        start_logging(config.secrets())
        if probe:
            from monitor.probe import report

            raise typer.Exit(0 if report(config) else 1)
        if test_notify:
            from monitor.notify.delivery import send_tests

            failures = send_tests(config)
            for name, failure in failures.items():
                typer.echo(f"{name}: failed ({failure})" if failure else f"{name}: sent")
            raise typer.Exit(1 if any(failures.values()) else 0)
        from monitor.app import serve

        serve(cameras, config, ray)
    except InputError as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(1) from None


def main() -> None:
    common.run(monitor)
