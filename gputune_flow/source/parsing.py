"""Read an ONNX file, or say what it is instead."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from gputune_flow.errors import BadInputError
from gputune_flow.source import limits

_OTHER_FORMATS = {
    b"version https://git-lfs": "a Git LFS pointer, not the model. Fetch it with `git lfs pull`",
    b"pk\x03\x04": "a zip archive, such as a PyTorch checkpoint. Export the model to ONNX first",
    b"\x80\x02": "a pickle, such as a PyTorch checkpoint. Export the model to ONNX first",
    b"\x80\x04": "a pickle, such as a PyTorch checkpoint. Export the model to ONNX first",
    b"\x89hdf": "an HDF5 file, such as a Keras model. Export the model to ONNX first",
    b"\x1f\x8b": "compressed with gzip. Unpack it first",
    b"<!doctype": "a web page, not an ONNX model. Use the address of the file itself",
    b"<html": "a web page, not an ONNX model. Use the address of the file itself",
}


def parse_model(path: Path, shown: str) -> onnx.ModelProto:
    """External data is left unread."""
    size = path.stat().st_size
    if size == 0:
        raise BadInputError(f"{shown} is empty.")
    with path.open("rb") as file:
        start = file.read(64).removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    for signature, description in _OTHER_FORMATS.items():
        if start.startswith(signature):
            raise BadInputError(f"{shown} is {description}.")
    if size > limits.FILE_BYTES:
        raise BadInputError(
            f"{shown} is over the limit of 2 GiB for an ONNX file. Save it with external data."
        )
    try:
        model = onnx.ModelProto.FromString(path.read_bytes())
    except DecodeError as error:
        raise BadInputError(
            f"Cannot parse {shown}: it is truncated, damaged or not an ONNX model."
        ) from error
    if not model.graph.output:
        raise BadInputError(f"{shown} is not a usable ONNX model: it has no graph with outputs.")
    return model


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def all_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """Those of subgraphs and functions too."""
    yield from _nested(model.graph.node)
    for function in model.functions:
        yield from _nested(function.node)


def all_graphs(model: onnx.ModelProto) -> list[onnx.GraphProto]:
    """Each comes before those inside it."""
    return [model.graph, *(graph for node in all_nodes(model) for graph in subgraphs(node))]


def _nested(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from _nested(graph.node)
