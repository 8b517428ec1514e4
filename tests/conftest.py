import os
from pathlib import Path

import pytest

os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", RAY_USAGE_STATS_ENABLED="0", VLLM_NO_USAGE_STATS="1")


@pytest.fixture
def public_data():
    """The directory of the public datasets, which the project does not distribute."""
    if not (directory := os.environ.get("ODVL_TEST_DATA")):
        pytest.skip("ODVL_TEST_DATA is not set")
    return Path(directory).resolve()


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
