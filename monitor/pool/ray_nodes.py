"""Joins a Ray cluster, and lists the watchers that its nodes can run."""

import logging
import os
import socket
from collections.abc import Iterator
from functools import partial
from typing import Any

# Ray reads these as it is imported. Its signal handler would print a stack at every SIGTERM.
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_DISABLE_FAILURE_SIGNAL_HANDLER"] = "1"
os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"
os.environ.setdefault("RAY_AUTH_MODE", "token")

import ray
from ray.exceptions import AuthenticationError, RayError

from monitor.config.values import Listen
from monitor.pool.pool import WatcherSpec
from monitor.pool.ray_actor import ActorLink
from prodisc.errors import InputError

CONNECT_SECONDS = 3.0

log = logging.getLogger(__name__)


class RayNodes:
    """A head that is down is an outage and no mistake: the hub must be up to tell of it."""

    def __init__(self, head: Listen) -> None:
        self._head = head
        self._specs: list[WatcherSpec] = []
        self._complaint = ""

    def __call__(self) -> list[WatcherSpec]:
        try:
            if not ray.is_initialized():
                self._connect()
            nodes = [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
            self._specs = [spec for node in nodes for spec in _specs(node)]
            self._complain("" if self._specs else "has no node with a CPU for a watcher")
        except (OSError, RayError) as error:
            self._complain(f"does not answer ({error}); trying again")
        return self._specs

    def _connect(self) -> None:
        # Ray would try in silence for minutes.
        socket.create_connection((self._head.host, self._head.port), CONNECT_SECONDS).close()
        try:
            ray.init(str(self._head), log_to_driver=False, logging_level=logging.ERROR)
        except AuthenticationError:
            raise InputError(
                f"--ray {self._head}: authentication failed. Start Ray with "
                "RAY_AUTH_MODE=token, and give this user its token in ~/.ray/auth_token"
            ) from None
        except (ConnectionError, RuntimeError, ValueError) as error:
            raise InputError(
                f"--ray {self._head}: cannot join: {error.__cause__ or error} "
                "(the hub must run on a node of the cluster)"
            ) from None

    def _complain(self, complaint: str) -> None:
        if complaint and complaint != self._complaint:
            log.error("Ray at %s %s", self._head, complaint)
        self._complaint = complaint


def _specs(node: dict[str, Any]) -> Iterator[WatcherSpec]:
    """One for each GPU, or else one for the whole node. A node with no CPUs has none."""
    cpus, gpus = (int(node["Resources"].get(kind, 0)) for kind in ("CPU", "GPU"))
    count = min(cpus, gpus or 1)
    for number in range(count):
        name = f"{node['NodeManagerAddress']}/{node['NodeID'][:6]}" + (f"/{number}" if gpus else "")
        spawn = partial(ActorLink, node["NodeID"], cpus // count, min(gpus, 1))
        yield WatcherSpec(name, cpus // count, node["Labels"], spawn)
