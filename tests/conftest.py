import os
import shutil
import subprocess
import tempfile
from functools import cache

import pytest

# Set before anything imports Prefect, which reads its settings once.
_SCRATCH = tempfile.mkdtemp(prefix="gputune-tests-")
os.environ.update(
    GPUTUNE_HOME=f"{_SCRATCH}/gputune",
    PREFECT_HOME=f"{_SCRATCH}/prefect",
    DO_NOT_TRACK="1",
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
    PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT="false",
)
for _name in ("GPUTUNE_DATABASE_URL", "PREFECT_API_URL", "PREFECT_API_KEY", "PREFECT_PROFILE"):
    os.environ.pop(_name, None)


@cache
def has_gpu():
    if not shutil.which("nvidia-smi"):
        return False
    return subprocess.run(["nvidia-smi", "-L"], capture_output=True).returncode == 0


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("no NVIDIA GPU here")


def pytest_unconfigure():
    shutil.rmtree(_SCRATCH, ignore_errors=True)


@pytest.fixture
def empty_home(tmp_path, monkeypatch):
    """A GPUTUNE_HOME with no records and no caches."""
    monkeypatch.setenv("GPUTUNE_HOME", str(tmp_path / "home"))
    return tmp_path / "home"
