"""The running monitor: a hub, its endpoints, its console and its supervised watchers."""

import logging
import os
import signal
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from queue import Empty, SimpleQueue

from monitor.config import Config, load_config
from monitor.config.values import host_and_port
from monitor.hub.api import HubApi
from monitor.hub.hub import Hub
from monitor.logs import start_logging
from monitor.messages import CameraMessage, Message
from monitor.pool.pool import Pool, WatcherSpec, local_watchers
from monitor.processes import Watchdog, claiming
from monitor.web import Console
from monitor.web.endpoints import Endpoints
from prodisc.errors import InputError

log = logging.getLogger(__name__)

TICK_SECONDS = 0.5

Inbox = SimpleQueue[Message | signal.Signals]  # Its `put` is safe in a signal handler.


def serve(camera_file: Path, config: Config, ray: str | None = None) -> None:
    """Run until SIGTERM or SIGINT. SIGHUP reads the camera file again."""
    os.umask(0o077)  # `data_dir` may exist already, open to others, and it will hold pictures.
    inbox = Inbox()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda number, _: inbox.put(signal.Signals(number)))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
    with claiming(config.data_dir):
        pool = Pool(inbox.put, config.data_dir, _watcher_specs(config, ray))
        with (
            closing(Hub(config, pool.command)) as hub,
            Endpoints(config.listen, hub.metrics.registry, hub.is_scoring) as endpoints,
            Console(HubApi(hub)) as console,
        ):
            log.info("%d camera(s); metrics at %s/metrics", len(config.cameras), endpoints.url)
            log.info("console at %s", console.url)
            if ray or config.gpus or config.watchers > 1:
                hub.metrics.registry.register(pool)
            hub.start()
            pool.start()
            try:
                run(hub, inbox, camera_file)
                log.info("stopping")
            finally:
                pool.stop()
            while not inbox.empty():
                if isinstance(message := inbox.get(), CameraMessage):
                    hub.handle(message)
    log.info("stopped")


def run(hub: Hub, inbox: Inbox, camera_file: Path) -> None:
    """The hub's loop, until a signal other than SIGHUP."""
    watchdog, secrets, tick_at = Watchdog(), hub.config.secrets(), 0.0
    while True:
        with suppress(Empty):
            match inbox.get(timeout=TICK_SECONDS):
                case signal.SIGHUP:
                    _reload(hub, camera_file, secrets)
                case signal.Signals():
                    return
                case message:
                    hub.handle(message)
        if (now := time.monotonic()) >= tick_at:
            tick_at = now + TICK_SECONDS
            hub.tick()
            watchdog.beat(now)


def _watcher_specs(config: Config, ray: str | None) -> Callable[[], list[WatcherSpec]]:
    if ray is None:
        return partial(local_watchers, config.watchers, config.gpus)
    try:
        head = host_and_port(ray)
    except ValueError:
        raise InputError("--ray must be the head node's host:port, such as 10.0.0.1:6379") from None
    if config.gpus or ":" in config.device:
        raise InputError("with --ray, Ray hands out the GPUs: drop `gpus` and `device: cuda:N`")
    if config.watchers > 1:
        raise InputError("with --ray, each node runs its own watchers: drop `watchers`")
    if not find_spec("ray"):
        raise InputError("--ray needs an extra: pip install '.[cluster]' in a checkout")
    from monitor.pool.ray_nodes import RayNodes

    return RayNodes(head)


def _reload(hub: Hub, camera_file: Path, secrets: set[str]) -> None:
    try:
        config = load_config(camera_file)
    except InputError as error:
        hub.reloader.refuse(error)
        return
    secrets |= config.secrets()  # The old ones too: a camera that is closing may still print one.
    start_logging(secrets)
    for warning in config.warnings():
        log.warning("%s", warning)
    hub.reload(config)
