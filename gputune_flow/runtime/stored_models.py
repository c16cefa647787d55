"""Hand an ONNX model that is kept as blobs to ONNX Runtime."""

import tempfile
from pathlib import Path
from typing import Any

from gputune_flow.bundle.blobs import Blobs, read_blob
from gputune_flow.bundle.manifest import StoredModel
from gputune_flow.ort.sessions import SessionSettings, make_session

# ONNX Runtime takes a larger tensor only from a file.
MOST_BYTES_FROM_MEMORY = 2**31 - 1


def session_for(model: StoredModel, blobs: Blobs, settings: SessionSettings) -> Any:
    if all(blobs.size(digest) <= MOST_BYTES_FROM_MEMORY for digest in model.tensors):
        tensors = {digest: read_blob(blobs, digest) for digest in model.tensors}
        return make_session(read_blob(blobs, model.graph), settings, tensors)
    with tempfile.TemporaryDirectory(prefix="gputune-") as folder:
        return make_session(write_stored(model, blobs, Path(folder)), settings)


def write_stored(model: StoredModel, blobs: Blobs, folder: Path) -> Path:
    """As an ONNX file with its external data."""
    for digest in (model.graph, *model.tensors):
        with (folder / digest).open("wb") as file:
            file.writelines(chunk.data for chunk in blobs.chunks(digest))
    return folder / model.graph
