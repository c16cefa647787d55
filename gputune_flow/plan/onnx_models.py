"""Keep ONNX models as blobs.

Large initializers become blobs of their own. So a model may pass protobuf's limit of 2 GB, and
the segments of several shapes share their weights.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx

from gputune_flow.bundle.manifest import StoredModel
from gputune_flow.bundle.memory_blobs import MemoryBlobs
from gputune_flow.source import SourceModel
from gputune_flow.source.external_data import (
    LEAST_SEPARATE_BYTES,
    ExternalData,
    external_tensors,
    refer_to_file,
)


def store_model(
    model: onnx.ModelProto, blobs: MemoryBlobs, external: ExternalData | None = None
) -> StoredModel:
    """`external` holds the data of the tensors that lie outside `model`, which is not changed."""
    slim = _copy_without(model, "graph")
    slim.graph.CopyFrom(_copy_without(model.graph, "initializer"))
    separate: list[tuple[onnx.TensorProto, str]] = []
    for tensor in model.graph.initializer:
        if external and tensor.data_location == onnx.TensorProto.EXTERNAL:
            content = external.bytes_of(tensor)
        else:
            content = np.frombuffer(tensor.raw_data, np.uint8)
        if content.size < LEAST_SEPARATE_BYTES:
            slim.graph.initializer.append(tensor)
        else:
            separate.append((tensor, blobs.add(content)))
    if external:
        for tensor in external_tensors(slim):
            external.embed(tensor)
    for tensor, digest in separate:
        header = {"name": tensor.name, "data_type": tensor.data_type, "dims": tensor.dims}
        refer_to_file(slim.graph.initializer.add(**header), digest)
    digests = tuple(dict.fromkeys(digest for _, digest in separate))
    return StoredModel(blobs.add(slim.SerializeToString()), digests)


def read_original(source: SourceModel) -> onnx.ModelProto:
    """The user's model as it is, without its external data."""
    return onnx.load_model(source.path, format="protobuf", load_external_data=False)


def store_original(model: onnx.ModelProto, source: SourceModel, blobs: MemoryBlobs) -> StoredModel:
    return store_model(model, blobs, ExternalData.in_folder(model, source.path.parent))


def declared_shapes(values: Iterable[onnx.ValueInfoProto]) -> dict[str, list[int | str | None]]:
    return {
        value.name: [
            axis.dim_value if axis.dim_value > 0 else axis.dim_param or None
            for axis in value.type.tensor_type.shape.dim
        ]
        for value in values
    }


def _copy_without(message: Any, left_out: str) -> Any:
    kept = {field.name: value for field, value in message.ListFields() if field.name != left_out}
    return type(message)(**kept)
