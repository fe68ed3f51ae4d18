"""Real parts on loopback: an RTSP server, publishers, a webhook receiver and the monitor."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from base64 import b64encode
from contextlib import ExitStack, contextmanager, suppress
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import psutil
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).parents[2]
PATIENCE = 90  # Generous: a wait ends as soon as its condition holds.
# With one thread, an encoder's output is the same on every machine.
_X264 = "-c:v libx264 -threads 1 -preset veryfast -pix_fmt yuv420p"
H264 = f"{_X264} -bf 0 -g 10"
H264_B_FRAMES = f"{_X264} -bf 2 -b_strategy 0 -g 30"
_X265_PARAMETERS = "keyint=15:log-level=none:pools=1:frame-threads=1"
H265 = f"-c:v libx265 -preset ultrafast -pix_fmt yuv420p -x265-params {_X265_PARAMETERS}"
MJPEG = "-c:v mjpeg -pix_fmt yuvj420p -huffman default -force_duplicated_matrix 1"

# The second look takes long to load, so a test that is about it names `second_look_weights`.
NO_SECOND_LOOK = {"PRODISC_SECOND_LOOK_WEIGHTS": "no-such-weights"}


def missing(reason):
    """Skip for a user who lacks something; fail in CI, which must have everything."""
    (pytest.fail if os.environ.get("PRODISC_NO_SKIPS") else pytest.skip)(reason)


def wait_for(condition, what="the condition", seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out on {what() if callable(what) else what}"
        time.sleep(0.05)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def free_udp_pair():
    """MediaMTX's settings for RTP on an even port, and RTCP on the next."""
    while True:
        port = free_port() & ~1
        with ExitStack() as stack, suppress(OSError):
            for each in (port, port + 1):
                stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind(("127.0.0.1", each))
            return {"rtpAddress": f"127.0.0.1:{port}", "rtcpAddress": f"127.0.0.1:{port + 1}"}


def certificate(path, name="IP:127.0.0.1"):
    """A self-signed one, as cameras make. Its key is beside it, with the suffix `.key`."""
    request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=camera"
    files = ["-out", path, "-keyout", path.with_suffix(".key")]
    command = [program("openssl"), *request.split(), "-addext", f"subjectAltName={name}", *files]
    subprocess.run(command, check=True, capture_output=True)
    return path


def tls_settings(port, certificate):
    """MediaMTX's settings for `rtsps://` on this port, beside plain RTSP."""
    return {
        "rtspEncryption": "optional",
        "rtspsAddress": f"127.0.0.1:{port}",
        "rtspServerCert": str(certificate),
        "rtspServerKey": str(certificate.with_suffix(".key")),
    }


def program(name):
    return shutil.which(name) or missing(f"{name} is not installed")


def ffmpeg(*arguments):
    """Strings are split at spaces; paths are passed whole."""
    words = [w for a in arguments for w in (a.split() if isinstance(a, str) else [str(a)])]
    return [program("ffmpeg"), "-nostdin", "-v", "error", "-y", *words]


def make_video(path, *arguments):
    subprocess.run(ffmpeg(*arguments, path), check=True)
    return path


def pattern_video(path, codec=H264, seconds=4, rate=10, size="320x240"):
    return make_video(path, f"-f lavfi -i testsrc2=s={size}:r={rate}:d={seconds}", codec)


class Process:
    """A child whose output goes to a file. As a context manager, it is killed at the end."""

    def __init__(self, command, log_path, **options):
        self._log_path = log_path
        with log_path.open("wb") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, **options)

    @property
    def log(self):
        return self._log_path.read_text(errors="replace")

    def wait_for_log(self, pattern, count=1):
        def matches():
            has_ended = self.process.poll() is not None
            found = re.findall(pattern, self.log)
            assert len(found) >= count or not has_ended, f"ended before {pattern!r}:\n{self.log}"
            return len(found) >= count and found

        return wait_for(matches, lambda: f"{pattern!r} in:\n{self.log}")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


class MediaMtx(Process):
    """An RTSP server. With `login`, a (username, password), readers must give it."""

    def __init__(self, folder, login=None, port=None, **settings):
        self.port, self._folder, self._publishers = port or free_port(), folder, []
        user, password = login or ("any", "")
        digest = b64encode(sha256(password.encode()).digest()).decode()
        config = {
            "rtspAddress": f"127.0.0.1:{self.port}",
            "rtspTransports": ["tcp"],
            **dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False),
            "authInternalUsers": [
                {"user": "any", "permissions": [{"action": "publish"}]},
                {
                    "user": user,
                    "pass": password and f"sha256:{digest}",
                    "permissions": [{"action": "read"}],
                },
            ],
            "paths": {"all_others": None},
        }
        config |= settings
        self._transport = config["rtspTransports"][-1]
        path = folder / f"mediamtx-{self.port}.yml"
        path.write_text(yaml.safe_dump(config))
        super().__init__([program("mediamtx"), path], path.with_suffix(".log"), cwd=folder)
        self.wait_for_log("listener opened|started with listener")

    def url(self, name):
        return f"rtsp://127.0.0.1:{self.port}/{name}"

    def publish(self, name, video, options="-c copy", loop=True):
        """Play a video at its own speed, and return the publisher once it is on air."""
        on_air = f"is publishing to path '{name}'"
        before = self.log.count(on_air)
        source = f"-re -stream_loop {-1 if loop else 0} -i"
        output = f"-f rtsp -rtsp_transport {self._transport} {self.url(name)}"
        command = ffmpeg(source, video, options, output)
        publisher = Process(command, self._folder / f"publisher-{name}.log")
        self._publishers.append(publisher)
        self.wait_for_log(on_air, before + 1)
        return publisher

    def kill(self):
        for publisher in self._publishers:
            publisher.kill()
        super().kill()


class Receiver(ThreadingHTTPServer):
    """A webhook that keeps every request. `answer` gives the status and headers for a body."""

    def __init__(self, answer=lambda body: (200, {}), port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.answer, self.requests, self.accepted = answer, [], []
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.address}/hooks/MARKED-token"
        self.notify = [{"webhook": self.url}]
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    @property
    def messages(self):
        return [json.loads(body) for body in self.accepted]

    def told(self, *keys):
        return [tuple(message[key] for key in keys) for message in self.messages]

    def wait_for(self, count):
        wait_for(lambda: len(self.accepted) >= count, lambda: f"{count} of {self.accepted}")
        return self.messages

    def handle_error(self, *_):
        """A sender that is killed hangs up."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        length = int(self.headers.get("Content-Length", 0))
        if len(body := self.rfile.read(length)) < length:
            return
        self.server.requests.append(self)
        status, headers = self.server.answer(body)
        if status == 200:
            self.server.accepted.append(body)
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()

    do_GET = do_POST

    def log_message(self, *_):
        pass


def write_config(folder, **config):
    path = folder / "cams.yaml"
    plain = json.loads(
        json.dumps(dict.fromkeys(["listen", "console"], "127.0.0.1:0") | config, default=str)
    )
    path.write_text(yaml.safe_dump(plain, sort_keys=False))
    return path


def monitor_command(camera_file, *flags):
    return [sys.executable, ROOT / "run_monitor.py", "--cameras", camera_file, *flags]


def parse_metrics(text):
    """{(name, *label values): value}, with the labels in the order of their names."""
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


class Monitor(Process):
    """`run_monitor.py` as its own process, on a camera file with these top-level keys."""

    def __init__(self, folder, **config):
        command = monitor_command(write_config(folder, **config))
        super().__init__(command, folder / "monitor.log", env=os.environ | NO_SECOND_LOOK)
        [self.url] = self.wait_for_log(r"metrics at (\S+)/metrics")

    def get(self, path):
        return httpx.get(self.url + path, trust_env=False, timeout=PATIENCE)

    def metrics(self):
        return parse_metrics(self.get("/metrics").text)

    def wait_for_metric(self, name, *labels, test=bool):
        key = (f"prodisc_{name}", *labels)
        wait_for(lambda: test(self.metrics()[key]), lambda: f"{key}:\n{self.log}")

    def watcher(self):
        return wait_for(psutil.Process(self.process.pid).children, "a watcher")[0]

    @contextmanager
    def console(self):
        """A client that has logged in."""
        [console] = self.wait_for_log(r"console at (\S+)")
        password = (self._log_path.parent / "prodisc-data/console-password").read_text()
        with httpx.Client(base_url=console, trust_env=False, timeout=PATIENCE) as browser:
            browser.post("/login", data={"password": password})
            yield browser

    def shown(self):
        """What others can see of it while it runs: metrics, argument lists and the console."""
        processes = (psutil.Process(self.process.pid), self.watcher())
        texts = [self.get("/metrics").text, *(" ".join(each.cmdline()) for each in processes)]
        with self.console() as browser:
            names = {key[1] for key in self.metrics() if key[0] == "prodisc_camera_up"}
            for page in ("/", "/alerts", *(f"/camera?name={name}" for name in names)):
                texts.append(browser.get(page).raise_for_status().text)
        return "".join(texts).encode()

    def written(self):
        """Its log, and every file in its `data_dir`."""
        files = (self._log_path.parent / "prodisc-data").rglob("*")
        return self.log.encode() + b"".join(path.read_bytes() for path in files if path.is_file())

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(PATIENCE)
