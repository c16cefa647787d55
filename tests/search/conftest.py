import psutil
import pytest


@pytest.fixture
def empty_store(tmp_path, monkeypatch):
    """No records, but the compile cache of the other tests. No process may be left behind."""
    monkeypatch.setenv("GPUTUNE_DATABASE_URL", f"sqlite:///{tmp_path}/records.db")
    before = set(psutil.Process().children())
    yield
    assert set(psutil.Process().children()) <= before
