"""python -m demo.welcome CAMERA_FILE says where to look, before the monitor starts."""

from pathlib import Path

import typer

from monitor.config import load_config
from monitor.processes import claiming
from monitor.web.login import stored_password


def welcome(cameras: Path) -> None:
    """Print the demo's addresses and the console's password."""
    config = load_config(cameras)
    with claiming(config.data_dir):
        password = stored_password(config.data_dir)
    typer.echo(f"""
Two drawn cameras. The warehouse catches fire 15 s after the model is ready, then every 45 s.
Marking a fire as a false alarm teaches the camera to pass over the next ones.

  console   http://{config.console.host}:{config.console.port}
  password  {password}
  metrics   http://{config.listen.host}:{config.listen.port}/metrics

Alerts also appear below. Ctrl-C stops it.
""")


if __name__ == "__main__":
    typer.run(welcome)
