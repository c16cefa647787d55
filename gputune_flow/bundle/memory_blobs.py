"""Blobs while they are built. Serving must not import this: it needs the tuner's libraries."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gputune_flow.bundle.manifest import Digest
from gputune_flow.mapped import release, spilled

_CHUNK_BYTES = 32 << 20


@dataclass(frozen=True, eq=False)
class Blob:
    digest: Digest
    content: np.ndarray  # flat uint8

    @classmethod
    def of(cls, content: bytes | np.ndarray) -> "Blob":
        """A large one is kept in a file. An array may not be copied, so it must not change."""
        if isinstance(content, bytes):
            content = np.frombuffer(content, np.uint8)
        flat = np.ascontiguousarray(content).reshape(-1).view(np.uint8)
        digest = hashlib.sha256(flat.data).hexdigest()
        release(flat)
        return cls(digest, spilled(flat))


class MemoryBlobs:
    """The blobs of a build."""

    def __init__(self) -> None:
        self._held: dict[Digest, np.ndarray] = {}

    def add(self, content: bytes | np.ndarray | Blob) -> Digest:
        blob = content if isinstance(content, Blob) else Blob.of(content)
        self._held.setdefault(blob.digest, blob.content)
        return blob.digest

    def size(self, digest: Digest) -> int:
        return self._held[digest].size

    def chunks(self, digest: Digest) -> Iterator[np.ndarray]:
        for start in range(0, self.size(digest), _CHUNK_BYTES):
            yield (chunk := self._held[digest][start : start + _CHUNK_BYTES])
            release(chunk)
