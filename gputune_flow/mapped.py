"""Large arrays that live in files, and take memory only while they are read."""

import ctypes
import mmap
import os
import tempfile
import threading
import weakref
from pathlib import Path

import numpy as np

from gputune_flow.errors import GputuneError
from gputune_flow.scratch import scratch_folder

_LEAST_SPILLED_BYTES = 256 << 10
_SPOOL_BYTES = 256 << 20  # arrays share files, since each mapping holds a descriptor


class _Mapping(mmap.mmap):
    """Read-only, so its pages may be dropped at any time."""

    address: int


_mappings: weakref.WeakSet[_Mapping] = weakref.WeakSet()
_lock = threading.RLock()


class _Spool:
    """A nameless sparse file. It is gone with the last array in it."""

    def __init__(self, size: int) -> None:
        self.descriptor, path = tempfile.mkstemp(dir=scratch_folder())
        weakref.finalize(self, os.close, self.descriptor)
        Path(path).unlink()
        os.ftruncate(self.descriptor, size)
        self.contents = _map(self.descriptor)
        self.used = 0


_open_spools: dict[int, _Spool] = {}  # by process: a fork must not write into its parent's


def map_file(path: Path) -> np.ndarray:
    """Its bytes. The file must not change."""
    with path.open("rb") as file:
        return _map(file.fileno()) if path.stat().st_size else np.empty(0, np.uint8)


def spilled(array: np.ndarray) -> np.ndarray:
    """An equal array that is only to be read. A large one moves to a file, if it is not in one."""
    if array.nbytes < _LEAST_SPILLED_BYTES or array.dtype.hasobject or _mapping_of(array):
        return array
    content = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    try:
        spool, start = _reserve(content.size)
        written = 0
        while written < content.size:
            written += os.pwrite(spool.descriptor, content[written:].data, start + written)
    except OSError as error:
        raise GputuneError(
            f"Cannot keep weights in {scratch_folder()}: {error.strerror}. "
            "TMPDIR says where they go."
        ) from error
    return spool.contents[start : start + content.size].view(array.dtype).reshape(array.shape)


def release(array: np.ndarray) -> None:
    """Give back the memory that reading it took, if it is in a file. It stays valid."""
    if array.size and (mapping := _mapping_of(array)):
        low, high = (x - mapping.address for x in np.lib.array_utils.byte_bounds(array))
        low -= low % mmap.PAGESIZE
        mapping.madvise(mmap.MADV_DONTNEED, low, high - low)


def release_all() -> None:
    """That of every such array, and the memory that glibc keeps after it is freed."""
    with _lock:
        for mapping in _mappings:
            mapping.madvise(mmap.MADV_DONTNEED)
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _map(descriptor: int) -> np.ndarray:
    mapping = _Mapping(descriptor, 0, access=mmap.ACCESS_READ)
    contents = np.frombuffer(mapping, np.uint8)
    mapping.address = contents.ctypes.data
    with _lock:
        _mappings.add(mapping)
    return contents


def _mapping_of(array: np.ndarray) -> _Mapping | None:
    owner: object = array
    while owner is not None and not isinstance(owner, _Mapping):
        owner = owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)
    return owner


def _reserve(size: int) -> tuple[_Spool, int]:
    with _lock:
        spool = _open_spools.get(os.getpid())
        if spool is None or spool.used + size > spool.contents.size:
            spool = _open_spools[os.getpid()] = _Spool(max(size, _SPOOL_BYTES))
        start = spool.used
        spool.used += size + -size % mmap.PAGESIZE
    return spool, start
