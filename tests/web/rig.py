"""A real hub, store and console in this process, told what a watcher would say; and a browser."""

import os
import re
import time
from contextlib import ExitStack, closing
from queue import SimpleQueue
from threading import Thread
from uuid import uuid4

import httpx
import numpy as np
from selenium import webdriver
from selenium.common import StaleElementReferenceException
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

from monitor import messages
from monitor.config import load_config
from monitor.health import Status
from monitor.hub.api import HubApi
from monitor.hub.hub import Hub
from monitor.web import Console
from prodisc.features import CAMERA_FEATURES
from tests.service.rig import PATIENCE, program, write_config

PASSWORD = "MARKED console pässword"
THRESHOLD = 0.7


class Site(ExitStack):
    """`commands` holds what the hub asked of its watcher."""

    def __init__(self, folder, cameras=("gate", "yard"), picture=b"a picture", **config):
        super().__init__()
        self.folder, self.picture, self.commands = folder, picture, []
        if not isinstance(cameras, dict):
            cameras = {name: {} for name in cameras}
        self._config = {
            "console": "127.0.0.1:0",
            "console_password": PASSWORD,
            "time_zone": "Asia/Tokyo",
            "cameras": {
                name: {"url": "rtsp://127.0.0.1/never-opened"} | keys
                for name, keys in cameras.items()
            },
        } | config
        self._inbox = SimpleQueue()
        self.hub = self.enter_context(closing(Hub(self._load(), self._inbox.put)))
        self.url = self.enter_context(Console(HubApi(self.hub))).url
        watcher = Thread(target=self._obey, daemon=True)
        watcher.start()
        self.callback(watcher.join)
        self.callback(self._inbox.put, None)
        self.hub.handle(messages.Ready(THRESHOLD, "model-one", "cpu"))

    def reload(self, **changes):
        self.hub.reload(self._load(**changes))

    def score(self, camera, score):
        if not self.hub.camera(camera).is_scored:
            self.hub.handle(messages.Health(camera, Status.WATCHING))
        self.hub.handle(messages.Scored(camera, score, 0.1))

    def alert(self, camera, description="a fire", at=None, end=True, clip=None, codec="h264"):
        id, at = str(uuid4()), at or time.time() - 5
        box, lead_in = (0.25, 0.2, 0.5, 0.9), _features(at)
        self.hub.handle(
            messages.AlertOpened(
                camera, id, at, 0.9, THRESHOLD, description, box, self.picture, lead_in
            )
        )
        if end:
            self.hub.handle(messages.AlertEnded(camera, id, at + 4, "calm", _features(at + 4)))
        if clip:
            self.hub.handle(messages.Clip(camera, id, at - 4, 4, codec, clip))
        self.hub.store.flush()
        return id

    def visitor(self, **options):
        # The server closes a connection after 5 idle seconds, and httpx's default races with that.
        options |= {"limits": httpx.Limits(keepalive_expiry=1), "timeout": PATIENCE}
        client = httpx.Client(base_url=self.url, trust_env=False, **options)
        return self.enter_context(client)

    def operator(self, password=PASSWORD):
        client = self.visitor()
        assert client.post("/login", data={"password": password}).status_code == 303
        return client

    def _load(self, **changes):
        keys = {key: value for key, value in (self._config | changes).items() if value is not None}
        return load_config(write_config(self.folder, **keys))

    def _obey(self):
        for commands in iter(self._inbox.get, None):
            self.commands += commands
            for command in commands:
                match command:
                    case messages.TakePreview(camera) if self.hub.camera(camera).is_scored:
                        self.hub.handle(messages.Preview(camera, time.time(), self.picture))
                    case messages.CaptureMissed(camera, id):
                        now = time.time()
                        self.hub.handle(
                            messages.MissedEvent(camera, id, now, self.picture, _features(now))
                        )


def _features(until, count=20):
    times = until - 0.5 * np.arange(count)[::-1]
    values = np.ones((count, CAMERA_FEATURES.width), np.float32)
    return messages.TimedFeatures(
        CAMERA_FEATURES, times, values, np.linspace(0.1, 0.9, count, dtype=np.float32)
    )


def form_token(client):
    return re.search(r'name="token" value="(\w+)"', client.get("/").text)[1]


def send_form(client, path, **fields):
    """Post as one of the console's own pages would."""
    return client.post(path, data={"token": form_token(client), **fields})


class Browser(webdriver.Chrome):
    """Debian's Chromium, which may reach nothing but loopback."""

    def __init__(self):
        options = webdriver.ChromeOptions()
        options.binary_location = program("chromium")
        options.add_argument("--headless")
        options.add_argument("--disable-gpu")
        options.add_argument("--disable-dev-shm-usage")
        options.add_argument("--no-proxy-server")
        options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
        if os.geteuid() == 0:
            options.add_argument("--no-sandbox")  # Chromium's sandbox does not run as root.
        options.set_capability("goog:loggingPrefs", {"browser": "WARNING"})
        super().__init__(options, webdriver.ChromeService(program("chromedriver")))
        self.resize(1366, 900)

    def resize(self, width, height, is_phone=False):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": is_phone}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def one(self, selector):
        return self.until(lambda: self.find_element(By.CSS_SELECTOR, selector))

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.innerText.trim())"
        return self.execute_script(script, selector)

    def press(self, *keys):
        webdriver.ActionChains(self, duration=0).send_keys(*keys).perform()

    def until(self, condition):
        wait = WebDriverWait(self, PATIENCE, 0.05, [StaleElementReferenceException])
        return wait.until(lambda _: condition())

    def arrives_at(self, fragment):
        """Waits until the page at such an address has loaded, with its scripts."""
        script = "return document.readyState == 'complete' && location.href"
        self.until(lambda: fragment in (self.execute_script(script) or ""))

    def log_in(self, url, password=PASSWORD):
        self.get(url)
        self.one("[name=password]").send_keys(password, webdriver.Keys.ENTER)
        self.one("header")
        self.arrives_at(url)
