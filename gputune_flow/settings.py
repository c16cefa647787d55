"""Settings from the environment."""

import os
from pathlib import Path


def home() -> Path:
    """Where the record store and the caches live. It may not exist yet."""
    return Path(os.environ.get("GPUTUNE_HOME") or "~/.gputune").expanduser().absolute()


def database_url() -> str:
    return os.environ.get("GPUTUNE_DATABASE_URL") or f"sqlite:///{home() / 'records.db'}"
