"""Bytes that are named by their SHA-256, so that equal ones are kept once."""

import io
from collections.abc import Iterator
from typing import Protocol

import numpy as np

from gputune_flow.bundle.manifest import Digest


class Blobs(Protocol):
    def size(self, digest: Digest) -> int: ...

    def chunks(self, digest: Digest) -> Iterator[np.ndarray]:
        """The blob, as flat uint8 arrays."""


class BlobSink(Protocol):
    def add(self, content: bytes | np.ndarray) -> Digest: ...


def read_blob(blobs: Blobs, digest: Digest) -> bytes:
    content = io.BytesIO()  # not `join`, which would hold every chunk at once
    content.writelines(chunk.data for chunk in blobs.chunks(digest))
    return content.getvalue()
