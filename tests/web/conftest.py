import pytest

from monitor.hub import cameras
from tests.hub.driving import be_patient
from tests.web.rig import Site


@pytest.fixture(autouse=True)
def _long_waits(monkeypatch):
    be_patient(monkeypatch)
    monkeypatch.setattr(cameras, "STALE_SECONDS", 3600)  # A test scores a camera only once.
    monkeypatch.setattr(cameras, "PEAK_SECONDS", 3600)


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path) as site:
        yield site


@pytest.fixture
def operator(site):
    return site.operator()
