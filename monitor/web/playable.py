"""An H.264 copy of a clip for browsers, made in a child process so that the hub never decodes."""

import subprocess
import sys
from pathlib import Path

from monitor.processes import python_environment
from prodisc.errors import InputError

CONVERSION_SECONDS = 120.0


def as_h264(clip: Path) -> bytes:
    """The MP4 to play. Blocks for seconds, and raises InputError if it cannot be made."""
    command = [sys.executable, "-P", "-m", "monitor.ingest.transcode", str(clip)]
    try:
        return subprocess.run(
            command,
            env=python_environment(),
            capture_output=True,
            timeout=CONVERSION_SECONDS,
            check=True,
        ).stdout
    except (OSError, subprocess.SubprocessError):
        raise InputError(f"{clip.name}: could not be converted to H.264") from None
