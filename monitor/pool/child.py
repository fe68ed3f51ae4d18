"""A watcher process that is one of several."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from monitor import messages
from monitor.pool.process import Child, log_output

LOAD_SECONDS = 10.0


class PooledChild(Child):
    """It takes the model as bytes, since the hub's file is not its own, and reports its load."""

    def __init__(self, output: Callable[[str], None] = log_output) -> None:
        self._copies: deque[tuple[TemporaryDirectory[str], Path, Path | None]] = deque()
        self._sample: tuple[float, messages.WatcherHeartbeat] | None = None
        super().__init__(output)

    def send(self, commands: Sequence[messages.Command]) -> None:
        super().send([self._with_local_model(command) for command in commands])

    def _with_local_model(self, command: messages.Command) -> messages.Command:
        if not isinstance(command, messages.LoadModel):
            return command
        folder = TemporaryDirectory(prefix="prodisc-")
        copy = Path(folder.name, "model.safetensors")
        copy.write_bytes(command.content)
        self._copies.append((folder, copy, command.path))
        return replace(command, path=copy, content=b"")

    def _hear(self, message: messages.Message, deliver: messages.Send) -> None:
        match message:
            case messages.WatcherHeartbeat():
                self._measure(message, deliver)
            case messages.Ready() | messages.Refused(_, None):
                folder, copy, original = self._copies.popleft()
                folder.cleanup()
                if isinstance(message, messages.Refused):
                    reason = message.reason.replace(str(copy), str(original or "the starter model"))
                    message = messages.Refused(reason)
        super()._hear(message, deliver)

    def _measure(self, pulse: messages.WatcherHeartbeat, deliver: messages.Send) -> None:
        """Another patience marks other work, such as loading a model, which is not the cameras'."""
        now = time.monotonic()
        if self._sample and self._sample[1].patience == pulse.patience:
            then, before = self._sample
            if now - then < LOAD_SECONDS:
                return
            deliver(messages.Load((pulse.cpu_seconds - before.cpu_seconds) / (now - then)))
        self._sample = now, pulse
