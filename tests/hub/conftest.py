import pytest


@pytest.fixture
def server(receiver):
    return receiver


@pytest.fixture(autouse=True)
def _always(quick_retries):
    pass
