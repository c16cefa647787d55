"""Where a command's files go."""

import os
import re
from pathlib import Path

from gputune_flow.errors import BadInputError

_LONGEST_NAME = 60


def default_folder(model_name: str, target: str, precision: str) -> Path:
    name = re.sub(r"[^\w.]+", "-", model_name)[:_LONGEST_NAME].strip("-.") or "model"
    return Path("gputune-out", f"{name}-{target}-{precision}")


def writable_folder(folder: Path) -> Path:
    """Refuses now what would fail after the work. It creates nothing."""
    folder = Path(os.path.expanduser(folder)).absolute()  # noqa: PTH111 (pathlib's may raise)
    try:
        nearest = next(x for x in (folder, *folder.parents) if x.exists() or x.is_symlink())
    except OSError as error:
        raise BadInputError(f"Cannot write to {folder}: {error.strerror}.") from error
    if not nearest.is_dir():
        raise BadInputError(f"Cannot write to {folder}: {nearest} is not a folder.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise BadInputError(f"Cannot write to {folder}: {nearest} is not writable.")
    return folder
