"""What must outlast any watcher: refused logins, and which cameras crash watchers."""

import logging
import threading
import time
from dataclasses import replace
from pathlib import Path

from monitor import messages
from monitor.quarantine import Record
from prodisc.errors import InputError
from prodisc.files import replacing

log = logging.getLogger(__name__)


class Precautions:
    """Several supervisors may share one, so that a camera's record follows it."""

    def __init__(self, data_dir: Path) -> None:
        self.logins: messages.RefusedLogins | None = None
        self._path = data_dir / "logins.json"
        self._records: dict[str, tuple[str | Path, Record]] = {}
        self._writing = threading.Lock()
        try:
            self.logins = messages.RefusedLogins(self._path.read_bytes())
        except FileNotFoundError:
            pass
        except OSError as error:
            log.warning("%s: cannot be read: %s", self._path, error.strerror)

    def vetted(self, command: messages.Command) -> messages.Command:
        if not isinstance(command, messages.AddCamera):
            return command
        source, record = self._records.get(command.camera, (None, Record()))
        if source != command.source:  # Another stream gets a clean record.
            self._records[command.camera] = (command.source, record := Record())
        return replace(command, quarantined_for=record.quarantined_for(time.monotonic()))

    def crashed(self, camera: str) -> None:
        if camera in self._records:
            self._records[camera][1].crashed(time.monotonic())

    def keep(self, logins: messages.RefusedLogins) -> None:
        self.logins = logins
        try:
            with self._writing, replacing(self._path) as draft:
                draft.write_bytes(logins.data)
        except (OSError, InputError) as error:
            log.warning("refused logins will be forgotten at a restart: %s", error)
