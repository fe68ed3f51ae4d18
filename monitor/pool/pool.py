"""A supervisor for each place where a watcher can run, behind the face of a single one."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from monitor import messages
from monitor.pool.child import PooledChild
from monitor.pool.members import Member
from monitor.pool.placement import Slot
from monitor.pool.precautions import Precautions
from monitor.pool.router import Router
from monitor.pool.supervisor import Link, Supervisor
from prodisc.errors import InputError

TICK_SECONDS = 0.5
LOOK_SECONDS = 2.0

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Place:
    name: str
    cores: float
    labels: Mapping[str, str] | None
    spawn: Callable[[], Link]
    device: str | None = None


def local_gpus(numbers: Sequence[int]) -> list[Place]:
    cores = len(os.sched_getaffinity(0)) / len(numbers)
    return [Place(f"gpu{n}", cores, None, PooledChild, f"cuda:{n}") for n in numbers]


class Pool(Collector):
    """Any thread may call it."""

    def __init__(
        self, deliver: messages.Send, precautions: Precautions, find: Callable[[], list[Place]]
    ) -> None:
        """`find` is asked again and again. It may block, or raise InputError to end the monitor."""
        self._deliver, self._precautions, self._find = deliver, precautions, find
        self._router = Router(deliver, time)
        self._supervisors: dict[str, Supervisor] = {}
        self._lock = threading.Lock()
        self._has_orders, self._stopping = threading.Event(), threading.Event()

    def start(self) -> None:
        self._deliver(messages.Started())
        for work in (self._follow_places, self._keep_time):
            threading.Thread(target=work, name="pool", daemon=True).start()

    def command(self, commands: Sequence[messages.Command]) -> None:
        with self._lock:
            self._router.command(commands)
        if any(isinstance(command, messages.LoadModel) for command in commands):
            self._has_orders.set()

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
            for seat in (member.seat for member in self._router.members.ready()):
                load.add_metric([seat.name], seat.load)
                for camera in seat.jobs:
                    owners.add_metric([camera, seat.name], 1)
        yield from (load, owners)

    def _keep_time(self) -> None:
        while not self._stopping.wait(TICK_SECONDS):
            with self._lock:
                self._router.tick()

    def _follow_places(self) -> None:
        self._has_orders.wait()
        while True:
            try:
                places = {place.name: place for place in self._find()}
            except InputError as error:
                self._deliver(messages.Refused(str(error)))
                return
            with self._lock:
                if self._stopping.is_set():
                    return
                for name in self._supervisors.keys() - places.keys():
                    self._leave(name)
                for name in sorted(places.keys() - self._supervisors.keys()):
                    self._join(places[name])
            self._stopping.wait(LOOK_SECONDS)

    def _join(self, place: Place) -> None:
        log.info("starting watcher %s on %g core(s)", place.name, place.cores)
        supervisor = Supervisor(lambda said: hear(said), self._precautions, place.spawn)
        member = Member(
            Slot(place.name, place.cores, place.labels), supervisor.command, place.device
        )
        hear = partial(self._hear, member)
        self._supervisors[place.name], self._router.members[place.name] = supervisor, member
        supervisor.start()

    def _leave(self, name: str) -> None:
        log.warning("the node of watcher %s has left the cluster", name)
        self._router.lose(self._router.members.pop(name))
        _stop_soon(self._supervisors.pop(name))

    def _hear(self, member: Member, message: messages.Message) -> None:
        with self._lock:
            if self._router.members.get(member.seat.name) is member:
                self._router.hear(member, message)


def _stop_soon(supervisor: Supervisor) -> threading.Thread:
    thread = threading.Thread(target=supervisor.stop, daemon=True)
    thread.start()
    return thread
