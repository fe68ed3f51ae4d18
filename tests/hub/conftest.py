import pytest

from monitor.notify import delivery
from monitor.store import database
from tests.hub.driving import Server, be_patient, dead_address

dead = pytest.fixture(dead_address)


@pytest.fixture
def server():
    with Server() as server:
        yield server


@pytest.fixture(autouse=True)
def _quick_retries_and_long_waits(monkeypatch):
    be_patient(monkeypatch)
    monkeypatch.setattr(delivery, "RETRY_SECONDS", (0.01, 0.05))
    monkeypatch.setattr(database, "RETRY_SECONDS", 0.05)
