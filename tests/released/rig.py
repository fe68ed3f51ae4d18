"""The product as its users reach it: commands, HTTP and files. It imports none of its code."""

import configparser
import hashlib
import importlib.util
import json
import os
import re
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import yaml
from prometheus_client.parser import text_string_to_metric_families

CHECKOUT = Path(importlib.util.find_spec("monitor").origin).parents[1]
PASSWORD = "not-a-secret"
PATIENCE_SECONDS = 300
# A stored baseline holds only for the settings that it was learnt under.
WAREHOUSE = {
    "normal": ["a truck being unloaded"],
    "watch": ["a person climbing a fence"],
    "ignore": [[[0, 0], [0.2, 0], [0.2, 0.1], [0, 0.1]]],
}
CAMERAS = {
    "warehouse": {"url": "videos/warehouse-fire.mp4", **WAREHOUSE},
    "Café 2": {"url": "videos/car-park-fire.mp4"},
    "car-park": {"url": "videos/car-park.mp4"},
    "gate": {"url": "videos/damaged.mp4", "offline_after": 2},
}


def command(name):
    """What the installed script of this name runs, from the checkout under test."""
    setup = configparser.ConfigParser()
    setup.read(CHECKOUT / "setup.cfg")
    scripts = setup["options.entry_points"]["console_scripts"]
    module, function = re.search(rf"^{name} = (.+):(.+)$", scripts, re.MULTILINE).groups()
    return [sys.executable, "-c", f"from {module} import {function}; {function}()"]


def environment():
    return os.environ | {"PYTHONPATH": str(CHECKOUT)}


def run(folder, name, *arguments):
    done = subprocess.run(
        [*command(name), *arguments], cwd=folder, env=environment(), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def flags(folder, name):
    return sorted(re.findall(r"^  (--[a-z-]+)", run(folder, name, "--help"), re.MULTILINE))


def stored_alerts(data_dir):
    """By the query that the manual gives."""
    with closing(sqlite3.connect(data_dir / "alerts.db")) as database:
        return [json.loads(record) for [record] in database.execute("SELECT record FROM alerts")]


def baseline(data_dir, camera):
    return (data_dir / "learnt" / hashlib.sha256(camera.encode()).hexdigest()).read_bytes()


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


class Receiver(ThreadingHTTPServer):
    """Keeps what is posted to each path. `/down` is always unavailable."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.requests = f"http://127.0.0.1:{self.server_port}", []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def messages(self, path, **fields):
        found = [json.loads(body) for to, _, body in list(self.requests) if to == path]
        return [each for each in found if not fields or fields.items() <= each.items()]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append((self.path, self.headers, body))
        self.send_response(503 if self.path == "/down" else 200)
        self.end_headers()

    def log_message(self, *_):
        pass


class Monitor:
    def __init__(self, process, log, listen, console):
        self._process, self._log, self.url = process, log, f"http://127.0.0.1:{listen}"
        self.console = httpx.Client(base_url=f"http://127.0.0.1:{console}", timeout=60)

    def until(self, find):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline and self._process.poll() is None:
            with suppress(httpx.ConnectError):
                if found := find():
                    return found
            time.sleep(0.2)
        raise AssertionError(f"it never happened; the monitor's log:\n{self._log.read_text()}")

    def post(self, path, **form):
        page = self.console.get("/camera?name=car-park").text
        token = re.search(r'name="token" value="(.+?)"', page)[1]
        assert self.console.post(path, data={"token": token, **form}).status_code == 303

    def reload(self):
        self._process.send_signal(signal.SIGHUP)

    def metrics(self):
        return list(text_string_to_metric_families(httpx.get(f"{self.url}/metrics").text))

    def metric(self, name, **labels):
        samples = (sample for family in self.metrics() for sample in family.samples)
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    def series(self):
        """Each of the product's own series, with its type and then its labels."""
        return {
            sample.name: [family.type, *sorted(sample.labels)]
            for family in self.metrics()
            for sample in family.samples
            if sample.name.startswith("prodisc_") and not sample.name.endswith("_created")
        }


@contextmanager
def monitoring(folder, cameras, notify):
    """A monitor with the folder's `site.safetensors` and `data`, and a login to its console."""
    listen, console = free_ports(2)
    keys = {
        "listen": f"127.0.0.1:{listen}",
        "console": f"127.0.0.1:{console}",
        "console_password": PASSWORD,
        "public_url": "https://cctv.example",
        "data_dir": "data",
        "model": "site.safetensors",
        "device": "cpu",
        "cameras": cameras,
        "notify": notify,
    }
    (folder / "cams.yaml").write_text(yaml.safe_dump(keys))
    log = folder / "monitor.log"
    with log.open("w") as output:
        arguments = [*command("prodisc-monitor"), "--cameras", "cams.yaml"]
        process = subprocess.Popen(
            arguments, cwd=folder, env=environment(), stdout=output, stderr=output
        )
    monitor = Monitor(process, log, listen, console)
    try:
        monitor.until(lambda: monitor.console.post("/login", data={"password": PASSWORD}))
        yield monitor
    finally:
        monitor.console.close()
        process.terminate()
        try:
            process.wait(PATIENCE_SECONDS)
        finally:
            process.kill()
