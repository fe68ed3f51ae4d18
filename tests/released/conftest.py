"""The fixtures hold what version 0.1.0 wrote. Never write them again to make a test pass."""

import json
import os
import tarfile
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def expected():
    return json.loads((HERE / "expected.json").read_text())


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """`data`, `site.safetensors`, `videos` and their `features`."""
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(HERE / "site.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    for path in folder.rglob("*"):
        os.utime(path)  # Or the evidence would pass its age limit.
    return folder
