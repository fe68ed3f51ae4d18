import pytest


@pytest.fixture(autouse=True)
def _always(quick_retries):
    pass
