"""Fetches a URL while the monitor is scoring, so that someone notices when it stops."""

import logging
import math
from threading import Thread

import httpx

from monitor.notify.sink import DeliveryError
from monitor.notify.web import request

log = logging.getLogger(__name__)

BEAT_SECONDS = 60.0


def beat(url: str) -> None:
    with httpx.Client() as client:
        request(client, "GET", url)


class Heartbeat:
    def __init__(self) -> None:
        self._beaten_at = -math.inf
        self._has_failed = False

    def tick(self, now: float, url: str) -> None:
        if now - self._beaten_at >= BEAT_SECONDS:
            self._beaten_at = now
            Thread(target=self._beat, args=[url], name="heartbeat", daemon=True).start()

    def _beat(self, url: str) -> None:
        try:
            beat(url)
            self._has_failed = False
        except DeliveryError as error:
            if not self._has_failed:
                log.warning("heartbeat: failed (%s); trying again every minute", error)
            self._has_failed = True
