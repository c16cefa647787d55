"""Where a command's files go."""

import os
import re
from pathlib import Path, PurePosixPath

from gputune_flow.errors import BadInputError

_LONGEST_NAME = 60
_GENERIC_NAME = re.compile(r"model|onnx|main|resolve|[0-9]+", re.IGNORECASE)


def default_folder(location: str, target: str, precision: str) -> Path:
    """Named after the file or, for the many that are called model.onnx, after its folder."""
    path = PurePosixPath(location.removeprefix("sample:"))
    names = (path.stem, *reversed(path.parent.parts))
    telling = next((each for each in names if not _GENERIC_NAME.fullmatch(each)), "")
    name = re.sub(r"[^\w.]+", "-", telling)[:_LONGEST_NAME].strip("-.") or "model"
    return Path("gputune-out", f"{name}-{target}-{precision}")


def writable_folder(folder: Path) -> Path:
    """Refuses now what would fail after the work. It creates nothing."""
    if folder.parts and re.fullmatch(r"[a-z][a-z0-9]+:", folder.parts[0]):
        raise BadInputError("--out is a folder on this machine, not a URL.")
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
