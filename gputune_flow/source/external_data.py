"""Weights that are stored beside the model. Nothing outside the model's folder is read."""

import math
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

import numpy as np
import onnx
import onnx_ir as ir

from gputune_flow.errors import BadInputError, GputuneError
from gputune_flow.mapped import map_file
from gputune_flow.source.fetch import copy_unchanged, fetch_beside, is_remote, locate
from gputune_flow.source.parsing import all_nodes, subgraphs

# Smaller tensors stay inside: ONNX Runtime's shape inference cannot read external ones.
LEAST_SEPARATE_BYTES = 16 << 10
_ALIGNMENT = 4096
_CONTENT_FIELDS = [
    field.name for field in onnx.TensorProto.DESCRIPTOR.fields if field.name.endswith("_data")
]


class ExternalData:
    """The bytes of the files that a model names."""

    def __init__(self, files: Mapping[str, np.ndarray]) -> None:
        self._mapped = files

    @classmethod
    def in_folder(cls, model: onnx.ModelProto, folder: Path) -> "ExternalData":
        """For a model of our own writing, or one that `bring_external_data` has vetted."""
        return cls({name: _map(folder / _relative(name)) for name in _file_names(model)})

    def bytes_of(self, tensor: onnx.TensorProto) -> np.ndarray:
        entries = _entries(tensor)
        name, offset = entries.get("location", ""), entries.get("offset", "0")
        size = _size_of(tensor)
        if not offset.isdecimal() or int(offset) + size > self._mapped[name].size:
            raise BadInputError(
                f"The external data file {name!r} is truncated or belongs to another model: "
                f"it does not hold the tensor {tensor.name!r}."
            )
        return self._mapped[name][int(offset) : int(offset) + size]

    def embed(self, tensor: onnx.TensorProto) -> None:
        tensor.raw_data = self.bytes_of(tensor).tobytes()
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")


def bring_external_data(model: onnx.ModelProto, location: str, path: Path) -> list[Path]:
    """The files that the model names, beside its copy at `path`."""
    return [_locate(name, location, path) for name in _file_names(model)]


def move_weights_out(model: onnx.ModelProto, path: Path) -> None:
    """Rewrite the model and its copy at `path`, with the large initializers as external data.

    Whoever loads it then maps them. Weights inside the file take twice their size to parse.
    """
    inside = [
        tensor
        for tensor in model.graph.initializer
        if tensor.data_location != onnx.TensorProto.EXTERNAL
        and tensor.data_type != onnx.TensorProto.STRING
        and _size_of(tensor) >= LEAST_SEPARATE_BYTES
    ]
    if not inside:
        return
    try:
        with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".data", delete=False) as file:
            for tensor in inside:
                content = tensor.raw_data or ir.from_proto(tensor).tobytes()
                if len(content) != _size_of(tensor):
                    raise ValueError(f"the data of {tensor.name!r} does not fit its shape")
                offset = file.seek(-file.tell() % _ALIGNMENT, os.SEEK_CUR)
                file.write(content)
                refer_to_file(tensor, Path(file.name).name, offset)
        path.write_bytes(model.SerializeToString())
    except OSError as error:
        raise GputuneError(
            f"Cannot write to {path.parent}: {error.strerror}. TMPDIR says where weights go."
        ) from error


def open_model(path: Path) -> tuple[onnx.ModelProto, ExternalData]:
    """Its external data is mapped, not read."""
    model = onnx.load(path, format="protobuf", load_external_data=False)
    return model, ExternalData.in_folder(model, path.parent)


def refer_to_file(tensor: onnx.TensorProto, file: str, offset: int = 0) -> None:
    for field in _CONTENT_FIELDS:
        tensor.ClearField(field)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": file, "offset": offset, "length": _size_of(tensor)}.items():
        tensor.external_data.add(key=key, value=str(value))


def external_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    graphs = [model.graph]
    tensors: list[onnx.TensorProto] = []
    sparse: list[onnx.SparseTensorProto] = []
    for node in all_nodes(model):
        graphs += subgraphs(node)
        for attribute in node.attribute:
            tensors += [attribute.t] if attribute.HasField("t") else attribute.tensors
            sparse += [attribute.sparse_tensor] if attribute.HasField("sparse_tensor") else []
    for graph in graphs:
        tensors += graph.initializer
        sparse += graph.sparse_initializer
    tensors += [part for each in sparse for part in (each.values, each.indices)]
    return (tensor for tensor in tensors if tensor.data_location == onnx.TensorProto.EXTERNAL)


def _entries(tensor: onnx.TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def _size_of(tensor: onnx.TensorProto) -> int:
    return math.ceil(math.prod(tensor.dims) * ir.DataType(tensor.data_type).itemsize)


def _file_names(model: onnx.ModelProto) -> list[str]:
    return sorted({_entries(tensor).get("location", "") for tensor in external_tensors(model)})


def _relative(name: str) -> PurePosixPath:
    return PurePosixPath(name.replace("\\", "/"))


def _locate(name: str, location: str, model_path: Path) -> Path:
    outside = BadInputError(
        f"The model's external data {name!r} lies outside the model's folder, so it is not read."
    )
    relative = _relative(name)
    if relative.is_absolute() or ".." in relative.parts or "\0" in name:
        raise outside
    file = model_path.parent / relative
    if is_remote(location):
        if not file.exists():
            fetch_beside(location, str(relative), file)
        return file
    original_model = locate(location)
    original = original_model.parent / relative
    # Download caches keep a model and its data as links into one other folder.
    folders = (original_model.parent.resolve(), original_model.resolve().parent)
    if not any(original.resolve().is_relative_to(folder) for folder in folders):
        raise outside
    if not original.is_file():
        raise BadInputError(
            f"The model's external data file {name!r} is missing. "
            f"Put it in {original_model.parent}."
        )
    if not file.exists():
        copy_unchanged(original, file)
    return file


def _map(file: Path) -> np.ndarray:
    try:
        return map_file(file)
    except OSError as error:
        raise BadInputError(f"Cannot read the external data {file}: {error.strerror}.") from error
