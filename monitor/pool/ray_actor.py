"""A watcher on a Ray node: the actor there, and the hub's link to it."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError

from monitor import messages
from monitor.pool.supervisor import START_SECONDS, WatcherProcess, log_output

BATCH_SECONDS = 0.25  # Scores are batched for this long, since each call costs the hub.
ANSWER_SECONDS = 10  # By default Ray takes a minute to give up on a machine that has gone silent.


class _Ended(NamedTuple):
    reason: str
    blamed_camera: str | None


_Output = messages.Message | _Ended | str  # a str is a line of output


class WatcherActor:
    """The watcher is its child: a crash then names its camera, and Ray's logs get no password."""

    def __init__(self, cores: int) -> None:
        self._outputs: SimpleQueue[_Output] = SimpleQueue()
        self._process = WatcherProcess(cores, self._outputs.put)
        threading.Thread(target=self._relay, daemon=True).start()

    def obey(self, commands: Sequence[messages.Command]) -> None:
        self._process.send(commands)

    def report(self) -> list[_Output]:
        """All output since the last call. Anything but a score goes at once."""
        batch, deadline = list[_Output](), time.monotonic() + BATCH_SECONDS
        with suppress(Empty):
            while not batch or isinstance(batch[-1], messages.Scored):
                batch.append(self._outputs.get(timeout=max(0, deadline - time.monotonic())))
        return batch + [self._outputs.get() for _ in range(self._outputs.qsize())]

    def _relay(self) -> None:
        reason = self._process.relay(self._outputs.put)
        self._outputs.put(_Ended(reason, self._process.blamed_camera))


_Actor: Any = ray.remote(WatcherActor)


class ActorLink:
    """The hub asks and the actor answers, so one that has been given up is never heard again."""

    def __init__(self, node: str, cores: int, gpus: int) -> None:
        self.is_ready = False
        self.blamed_camera: str | None = None
        self._is_killed = False
        self._actor = _Actor.options(
            num_cpus=cores,
            num_gpus=gpus,
            label_selector={"ray.io/node-id": node},
            enable_task_events=False,
        ).remote(cores)

    def send(self, commands: Sequence[messages.Command]) -> None:
        self._actor.obey.remote(commands)

    def relay(self, deliver: messages.Send) -> str:
        patience = round(START_SECONDS)
        try:
            while (batch := self._report(patience)) is not None:
                patience = ANSWER_SECONDS
                for output in batch:
                    if isinstance(output, _Ended):
                        self.blamed_camera = output.blamed_camera
                        return output.reason
                    if isinstance(output, str):
                        log_output(output)
                    else:
                        self.is_ready |= isinstance(output, messages.Ready)
                        deliver(output)
            return f"gave no answer for {patience} s"
        except RayError as error:
            causes = [line for line in str(error).splitlines() if line[:1].strip()]  # not its ids
            return f"is gone, says Ray: {' '.join(causes[-3:])}"
        finally:
            self.kill()

    def kill(self) -> None:
        if not self._is_killed:
            self._is_killed = True
            # It waits for Ray's head, which may be the very thing that has failed.
            threading.Thread(target=self._kill, daemon=True).start()

    def _kill(self) -> None:
        with suppress(RayError):
            ray.kill(self._actor)

    def _report(self, seconds: int) -> list[_Output] | None:
        """Waits a second at a time, so that a pause of the hub's machine costs no watcher."""
        answer = self._actor.report.remote()
        for _ in range(seconds):
            if self._is_killed:
                break
            with suppress(ray.exceptions.GetTimeoutError):
                batch: list[_Output] = ray.get(answer, timeout=1)
                return batch
        return None
