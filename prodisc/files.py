"""Writing a file so that an interruption never leaves half of it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from prodisc.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write to, which replaces `path` only if the block succeeds."""
    if path.is_dir():
        raise InputError(f"{path}: is a folder; name a file")
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: is a pipe or a device; name a file")
    target = Path(os.path.realpath(path))  # A link, such as /dev/stdout, must stay a link.
    draft = target.with_name(f".{os.getpid()}.{target.name}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.touch()
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from None
    try:
        yield draft
        with draft.open("rb") as written:  # Or a power cut can leave zeros under the final name.
            os.fsync(written.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
