"""Makes the sink for a receiver, and tries them all with a test message."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

from monitor.config import Config, Receiver
from monitor.config.receivers import MAX_RECEIVERS, named
from monitor.notify.heartbeat import beat
from monitor.notify.sink import DeliveryError, Sink, Site
from monitor.notify.web import Alertmanager, Webhook
from monitor.store import Alert, Kind
from prodisc.errors import InputError


def make_sink(receiver: Receiver, site: Site) -> Sink:
    if receiver.mqtt:
        from monitor.notify.mqtt import Mqtt  # an extra

        return Mqtt(receiver, site)
    if receiver.apprise:
        from monitor.notify.people import Apprise  # an extra

        return Apprise(receiver, site)
    return Webhook(receiver, site) if receiver.webhook else Alertmanager(receiver, site)


def send_tests(config: Config) -> dict[str, str | None]:
    """Each receiver's name, and why its test failed. It needs no `data_dir`."""
    if not (config.notify or config.heartbeat):
        raise InputError("the camera file has no receivers; add one under `notify`")
    alert = Alert("test", Kind.TEST, time.time(), "ProDisc Monitor can reach this receiver.")

    def send(receiver: Receiver) -> None:
        with closing(make_sink(receiver, Site(config, lambda _: None))) as sink:
            sink.send(alert)
            sink.send(replace(alert, ended_at=alert.started_at, reason="test"))

    with ThreadPoolExecutor(MAX_RECEIVERS) as pool:
        tries = {name: pool.submit(send, each) for name, each in named(config.notify).items()}
        if config.heartbeat:
            tries["heartbeat"] = pool.submit(beat, config.heartbeat.get_secret_value())
    errors = {name: each.exception() for name, each in tries.items()}
    return {name: str(as_delivery_error(e)) if e else None for name, e in errors.items()}


def as_delivery_error(error: BaseException) -> DeliveryError:
    """A library's own error may quote the address, so only its type is kept."""
    return error if isinstance(error, DeliveryError) else DeliveryError(type(error).__name__)
