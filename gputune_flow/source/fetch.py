"""Turn a location into a local file."""

import os
import re
import shutil
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote, unquote

import fsspec

from gputune_flow.errors import BadInputError, GputuneError
from gputune_flow.scratch import scratch_folder
from gputune_flow.source.resnet import resnet18

SAMPLES = {"sample:resnet18": resnet18}
_URL = re.compile(r"[a-z][a-z0-9+.:-]*://", re.IGNORECASE)
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "hf": "hf"} | dict.fromkeys(
    ("az", "abfs", "abfss"), "azure"
)
_SILENCE_SECONDS = 120


def fetch(location: str) -> Path:
    """A copy that stays as it is: a model may be retrained, and saved in place, during a run."""
    found = locate(location)
    if is_remote(location):
        return found
    copy = _new_place(found.name)
    copy_unchanged(found, copy)
    return copy


def discard(fetched: Path) -> None:
    """Free a copy's space now, and not when the process ends."""
    if fetched.parent.parent == scratch_folder():
        shutil.rmtree(fetched.parent, ignore_errors=True)


def locate(location: str) -> Path:
    """A file to read once. A remote one is downloaded every time, since it may have changed."""
    if _is_sample(location):
        return _written_sample(location.lower())
    if is_remote(location):
        name = PurePosixPath(unquote(public_location(location))).name
        path = _new_place(name if name.strip(".") else "model.onnx")
        _download(location, path)
        return path
    path = _local_path(location)
    try:
        if not path.is_file():
            problem = "is a folder, not a file" if path.is_dir() else "does not exist"
            raise BadInputError(f"{path} {problem}.")
        path.open("rb").close()
    except OSError as error:
        raise BadInputError(f"Cannot read {path}: {error.strerror}.") from error
    return path


def copy_unchanged(source: Path, destination: Path) -> None:
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        with source.open("rb") as original, destination.open("wb") as copy:
            before = os.fstat(original.fileno())
            shutil.copyfileobj(original, copy, 2**20)
            after = os.fstat(original.fileno())
    except OSError as error:
        raise GputuneError(
            f"Cannot copy {source} to {destination.parent}: {error.strerror}. "
            "TMPDIR says where such copies go."
        ) from error
    if (before.st_size, before.st_mtime_ns) != (after.st_size, after.st_mtime_ns):
        raise BadInputError(f"{source} is being written. Try again when it is whole.")


def open_location(location: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """Its file system, and its path there."""
    scheme, mark, rest = location.partition("://")
    scheme = scheme.lower() if mark else scheme
    try:
        return fsspec.core.url_to_fs(scheme + mark + rest, **_backend_options(scheme))
    except (ImportError, ValueError) as error:
        extra = _EXTRAS.get(scheme) if isinstance(error, ImportError) else None
        cause = f"install gputune-flow with its `{extra}` extra." if extra else str(error)
        raise BadInputError(
            f"Cannot use {public_location(location)}: {_without_credentials(cause)}"
        ) from error


def fetch_beside(location: str, relative: str, destination: Path) -> None:
    """Download a file that a remote model names, from the model's own folder."""
    on_web = location.lower().startswith("http")
    address, mark, query = location.partition("?") if on_web else (location, "", "")
    folder = address.rpartition("/")[0]
    destination.parent.mkdir(parents=True, exist_ok=True)
    _download(f"{folder}/{quote(relative) if on_web else relative}{mark}{query}", destination)


def is_remote(location: str) -> bool:
    return bool(_URL.match(location)) and not location.lower().startswith("file://")


def public_location(location: str) -> str:
    """A form that works from any folder, and may be stored and shown."""
    if _is_sample(location):
        return location.lower()
    if is_remote(location):
        return _without_credentials(location)
    return str(_local_path(location))


def _is_sample(location: str) -> bool:
    return location.lower().startswith("sample:")


def _local_path(location: str) -> Path:
    if location.lower().startswith("file://"):
        location = unquote(location[len("file://") :])
    with suppress(RuntimeError):  # a name that merely starts with a tilde
        return Path(location).expanduser().absolute()
    return Path(location).absolute()


def _without_credentials(text: str) -> str:
    return re.sub(r"(://)(?:[^/?]*@)?([^?]*)(?:\?[^\s']*)?", r"\1\2", text)


def _new_place(name: str) -> Path:
    return Path(tempfile.mkdtemp(dir=scratch_folder()), name)


def _backend_options(scheme: str) -> dict[str, Any]:
    if scheme not in ("http", "https"):
        return {}
    import aiohttp

    # Left alone, aiohttp ignores the proxy settings and gives a whole download five minutes.
    patience = aiohttp.ClientTimeout(sock_connect=_SILENCE_SECONDS, sock_read=_SILENCE_SECONDS)
    configured = fsspec.config.conf.get(scheme, {}).get("client_kwargs", {})
    return {"client_kwargs": {"trust_env": True, "timeout": patience} | configured}


def _download(url: str, destination: Path) -> None:
    try:
        filesystem, path = open_location(url)
        filesystem.get_file(path, str(destination))
        if not destination.is_file():
            raise FileNotFoundError(path)
    except BadInputError:
        raise
    except FileNotFoundError as error:
        raise BadInputError(f"{public_location(url)} was not found.") from error
    except Exception as error:  # each of fsspec's backends has errors of its own
        reason = _without_credentials(str(error)) or type(error).__name__
        raise BadInputError(f"Cannot download {public_location(url)}: {reason}") from error


@cache
def _written_sample(location: str) -> Path:
    if location not in SAMPLES:
        raise BadInputError(f"There is no {location}. The samples are: {', '.join(SAMPLES)}.")
    path = scratch_folder() / f"{location.removeprefix('sample:')}.onnx"
    path.write_bytes(SAMPLES[location]().SerializeToString())
    return path
