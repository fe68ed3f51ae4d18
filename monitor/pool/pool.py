"""The pool: a supervised watcher for each local process, GPU or Ray node. It may be just one."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from monitor import messages
from monitor.pool.placement import Slot
from monitor.pool.router import Router, WatcherHandle
from monitor.pool.supervisor import Supervisor, WatcherLink, WatcherProcess
from monitor.quarantine import Quarantine
from prodisc.errors import InputError
from prodisc.files import replacing

TICK_SECONDS = 0.5
LOOK_SECONDS = 2.0

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class WatcherSpec:
    """Where and how to run one watcher."""

    name: str  # empty for the only watcher of a pool of one
    cores: float
    labels: Mapping[str, str] | None
    spawn: Callable[[], WatcherLink]
    device: str | None = None


def local_watchers(count: int, gpus: Sequence[int] = ()) -> list[WatcherSpec]:
    """One for each GPU, or else `count` that share the cores."""
    cores = len(os.sched_getaffinity(0)) / (len(gpus) or count)
    if gpus:
        return [WatcherSpec(f"gpu{n}", cores, None, WatcherProcess, f"cuda:{n}") for n in gpus]
    if count == 1:
        return [WatcherSpec("", cores, None, WatcherProcess)]
    spawn = partial(WatcherProcess, max(1, int(cores)))
    return [WatcherSpec(f"local{n}", cores, None, spawn) for n in range(count)]


class Pool(Collector):
    """Any thread may call it."""

    def __init__(
        self, deliver: messages.Send, data_dir: Path, find: Callable[[], list[WatcherSpec]]
    ) -> None:
        """`find` is asked again and again. It may block, or raise InputError to end the monitor."""
        self._deliver, self._find, self._quarantine = deliver, find, Quarantine()
        self._router = Router(deliver, time.monotonic)
        self._logins_path = data_dir / "logins.json"
        self._router.logins = self._read_logins()
        self._supervisors: dict[str, Supervisor] = {}
        self._lock, self._writing = threading.Lock(), threading.Lock()
        self._has_model, self._stopping = threading.Event(), threading.Event()

    def start(self) -> None:
        for work in (self._follow_specs, self._keep_time):
            threading.Thread(target=work, name="pool", daemon=True).start()

    def command(self, commands: Sequence[messages.Command]) -> None:
        with self._lock:
            self._router.command(commands)
        if any(isinstance(command, messages.LoadModel) for command in commands):
            self._has_model.set()

    def stop(self) -> None:
        with self._lock:
            self._stopping.set()
            self._router.is_stopping = True
            threads = [_stop_soon(supervisor) for supervisor in self._supervisors.values()]
        for thread in threads:
            thread.join()

    def collect(self) -> Iterator[Metric]:
        load = GaugeMetricFamily(
            "prodisc_watcher_load", "1 is all that a running watcher can do.", labels=["watcher"]
        )
        owners = GaugeMetricFamily(
            "prodisc_camera_watcher", "1 for the camera's watcher.", labels=["camera", "watcher"]
        )
        with self._lock:
            for slot in self._router.ready_slots():
                load.add_metric([slot.name], slot.load)
                for camera in slot.demands:
                    owners.add_metric([camera, slot.name], 1)
        yield from (load, owners)

    def _keep_time(self) -> None:
        while not self._stopping.wait(TICK_SECONDS):
            with self._lock:
                self._router.tick()

    def _follow_specs(self) -> None:
        self._has_model.wait()
        while True:
            try:
                specs = {spec.name: spec for spec in self._find()}
            except InputError as error:
                self._deliver(messages.Refused(str(error)))
                return
            with self._lock:
                if self._stopping.is_set():
                    return
                for name in self._supervisors.keys() - specs.keys():
                    self._leave(name)
                for name in sorted(specs.keys() - self._supervisors.keys()):
                    self._join(specs[name])
            self._stopping.wait(LOOK_SECONDS)

    def _join(self, spec: WatcherSpec) -> None:
        if spec.name:
            log.info("starting watcher %s on %g core(s)", spec.name, spec.cores)
        supervisor = Supervisor(lambda message: hear(message), self._quarantine, spec.spawn)
        watcher = WatcherHandle(
            Slot(spec.name, spec.cores, spec.labels), supervisor.command, spec.device
        )
        hear = partial(self._hear, watcher)
        self._supervisors[spec.name], self._router.watchers[spec.name] = supervisor, watcher
        supervisor.start()

    def _leave(self, name: str) -> None:
        log.warning("the node of watcher %s has left the cluster", name)
        self._router.lose(self._router.watchers.pop(name))
        _stop_soon(self._supervisors.pop(name))

    def _hear(self, watcher: WatcherHandle, message: messages.Message) -> None:
        with self._lock:
            if self._router.watchers.get(watcher.slot.name) is watcher:
                self._router.hear(watcher, message)
        if isinstance(message, messages.RefusedLogins):
            self._save_logins(message)

    def _read_logins(self) -> messages.RefusedLogins | None:
        try:
            return messages.RefusedLogins(self._logins_path.read_bytes())
        except FileNotFoundError:
            pass
        except OSError as error:
            log.warning("%s: cannot be read: %s", self._logins_path, error.strerror)
        return None

    def _save_logins(self, logins: messages.RefusedLogins) -> None:
        try:
            with self._writing, replacing(self._logins_path) as draft:
                draft.write_bytes(logins.data)
        except (OSError, InputError) as error:
            log.warning("refused logins will be forgotten at a restart: %s", error)


def _stop_soon(supervisor: Supervisor) -> threading.Thread:
    thread = threading.Thread(target=supervisor.stop, daemon=True)
    thread.start()
    return thread
