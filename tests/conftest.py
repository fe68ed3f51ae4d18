import os
import socket
import threading
import time
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from monitor.notify import delivery
from monitor.quarantine import THREAD_PREFIX
from monitor.store import database
from monitor.watcher import second_looks
from prodisc.encoder.backbone import VIT_L14, Weights
from prodisc.encoder.second_look import SecondLookEncoder
from tests.hub.driving import be_patient
from tests.ingest.cameras import Recorder
from tests.service.rig import MediaMtx, Receiver, missing, pattern_video

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of labelled development footage."""
    if not os.environ.get("PRODISC_DATA"):
        missing("PRODISC_DATA does not name the development footage")
    return Path(os.environ["PRODISC_DATA"]).resolve()


@pytest.fixture(scope="session", autouse=True)
def _private_feature_cache(tmp_path_factory):
    os.environ["PRODISC_CACHE"] = str(tmp_path_factory.mktemp("feature-cache"))


@pytest.fixture(scope="session", autouse=True)
def _no_thread_is_in_a_library_at_exit():
    """Python aborts if one is. So watchers in this process never load the real second look."""
    missing_weights = Path("no-such-weights")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            second_looks, "SecondLookEncoder", lambda on, _: SecondLookEncoder(on, missing_weights)
        )
        yield
        deadline = time.monotonic() + 10
        for thread in threading.enumerate():
            if thread.name == second_looks.THREAD_NAME or thread.name.startswith(THREAD_PREFIX):
                thread.join(deadline - time.monotonic())


@pytest.fixture(scope="session")
def second_look_weights():
    return Weights(None, VIT_L14).path


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server


@pytest.fixture
def server(tmp_path):
    with MediaMtx(tmp_path) as server:
        yield server


@pytest.fixture
def recorder(server):
    """The server again, behind the login `u:right`."""
    with Recorder(server, "u:right") as recorder:
        yield recorder


@pytest.fixture(scope="session")
def pattern(tmp_path_factory):
    """Four seconds of a moving test pattern in H.264."""
    return pattern_video(tmp_path_factory.mktemp("pattern") / "pattern.mp4")


@pytest.fixture
def dead():
    """An address that refuses connections, held so that no other server can get it."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture
def quick_retries(monkeypatch):
    """For a hub in this process: it retries at once, and waits as long as a test does."""
    be_patient(monkeypatch)
    monkeypatch.setattr(delivery, "RETRY_SECONDS", (0.01, 0.05))
    monkeypatch.setattr(database, "RETRY_SECONDS", 0.05)
