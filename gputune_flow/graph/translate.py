"""Turn an ONNX model into a dataflow graph of nodes and segments."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

import onnx_ir as ir

from gputune_flow.graph import tensors
from gputune_flow.graph.dataflow import Dataflow, attribute, upstream
from gputune_flow.graph.nodes import (
    Compute,
    ExternalTensor,
    Node,
    OnCodes,
    Output,
    Segment,
    constant,
)
from gputune_flow.graph.ops import TRANSLATIONS, OnnxCall, UnsupportedError
from gputune_flow.graph.ops.sizes import from_sizes, holds_sizes
from gputune_flow.graph.partition import Stage, partition
from gputune_flow.graph.segment import cut_segment
from gputune_flow.source.folding import RANDOM_OPS
from gputune_flow.source.reads import subgraphs, values_read
from gputune_flow.source.value_types import operator_name, shape_of
from gputune_flow.workloads import Conv, Matmul
from gputune_flow.workloads.expression import value_type_of
from gputune_flow.workloads.hardware import TypePairs
from gputune_flow.workloads.sizes import UndecidedError

_STANDARD_DOMAINS = ("", "ai.onnx")


def translate(model: ir.Model, refused: Mapping[str, str], products: TypePairs) -> Dataflow:
    opset = next((v for name, v in model.opset_imports.items() if name in _STANDARD_DOMAINS), 0)
    if not refused:
        with suppress(UnsupportedError):
            return _Builder(model, opset, products).build([Stage(list(model.graph))])
    reasons = {node: refused[str(node.name)] for node in model.graph if node.name in refused}
    heavy = set()
    for node in (node for node in model.graph if node not in reasons):
        try:
            alone = _translate_node(node, opset, _external, products)
        except UnsupportedError as error:
            reasons[node] = str(error)
        else:
            if any(map(_is_heavy, upstream(alone.values()))):
                heavy.add(node)
    builder = _Builder(model, opset, products)
    while parted := _parted_float8_links(stages := partition(builder.reads, reasons, heavy)):
        reasons |= dict.fromkeys(parted, "it shares a float8 tensor with a node in ONNX Runtime")
    return builder.build(stages)


def _parted_float8_links(stages: Sequence[Stage]) -> list[ir.Node]:
    """Kernels and segments cannot hand each other float8."""
    lowered = dict.fromkeys(node for stage in stages for node in stage.lowered)

    def is_parted(node: ir.Node) -> bool:
        values = (x for x in (*node.inputs, *node.outputs) if x and tensors.is_float8_link(x))
        return any(end not in lowered for x in values for end in (x.producer(), *x.consumers()))

    return list(filter(is_parted, lowered))


class _Builder:
    def __init__(self, model: ir.Model, opset: int, products: TypePairs) -> None:
        self.model, self.opset, self.products = model, opset, products
        self.reads = values_read(model.graph)
        self.order: dict[Node, None] = {}
        self.nodes: dict[ir.Value, Node] = {}

    @cached_property
    def readers(self) -> dict[ir.Value, list[ir.Node]]:
        readers: dict[ir.Value, list[ir.Node]] = {}
        for node, values in self.reads.items():
            for value in values:
                readers.setdefault(value, []).append(node)
        return readers

    def build(self, stages: Sequence[Stage]) -> Dataflow:
        for stage in stages:
            for node in stage.lowered:
                self.add_node(node)
            self.add_segment(stage.fallback)
        return self.finish()

    def node_for(self, value: ir.Value) -> Node:
        if value.const_value is not None:
            return constant(value.const_value.numpy())
        if value not in self.nodes:
            self.nodes[value] = _external(value)
        return self.nodes[value]

    def add_node(self, node: ir.Node) -> None:
        results = _translate_node(node, self.opset, self.node_for, self.products)
        added = list(upstream(results.values(), self.order))
        attribute(added, (str(node.name),))
        self.order.update(dict.fromkeys(added))
        self.nodes.update(results)

    def add_segment(self, reasons: Mapping[ir.Node, str], extra: Sequence[ir.Value] = ()) -> None:
        outputs = [
            value
            for node in reasons
            for value in node.outputs
            if value.is_graph_output()
            or any(reader not in reasons for reader in self.readers.get(value, ()))
        ] + list(extra)
        if not outputs:
            return
        step, inputs = cut_segment(self.model, self.reads, reasons, outputs)
        sources = tuple(self.node_for(value) for value in inputs if _fits_a_buffer(value))
        segment = Segment((), "float", sources, step)
        self.order[segment] = None
        self.nodes.update({v: _external(v, segment) for v in outputs if _fits_a_buffer(v)})

    def finish(self) -> Dataflow:
        outputs = list(self.model.graph.outputs)
        constants = (value for value in dict.fromkeys(outputs) if value.const_value is not None)
        self.add_segment({}, [value for value in constants if not _fits_a_buffer(value)])
        for value in outputs:
            sources = (self.node_for(value),) if _fits_a_buffer(value) else ()
            self.order[Output((), "float", sources, tensors.describe(value))] = None
        return Dataflow(list(self.order))


def _translate_node(
    node: ir.Node, opset: int, node_for: Callable[[ir.Value], Node], products: TypePairs
) -> dict[ir.Value, Node]:
    translation = TRANSLATIONS.get(operator_name(node))
    if all(map(holds_sizes, node.outputs)):
        translation = from_sizes
    if translation is None:
        if subgraphs(node):
            raise UnsupportedError("it is control flow")
        is_random = node.op_type in RANDOM_OPS
        raise UnsupportedError(
            "it draws random numbers" if is_random else "no kernel implements this operator"
        )
    needed = [value for value in node.outputs if value.uses() or value.is_graph_output()]
    for value in dict.fromkeys((node.outputs[0], *needed)):
        # An LSTM's first may be left out.
        if value.name and (reason := tensors.obstacle(value)) and not tensors.is_float8_link(value):
            raise UnsupportedError(reason)
    try:
        translated = translation(OnnxCall(node, opset, node_for, products))
    except UndecidedError as error:
        raise UnsupportedError(f"kernels cannot take it over a range: {error}") from error
    except (IndexError, ValueError, ZeroDivisionError) as error:
        # ONNX Runtime loads such a node, and says what is wrong with it when it runs.
        raise UnsupportedError(f"its inputs do not fit together ({error})") from error
    listed = [translated] if isinstance(translated, Node) else translated
    results = {value: x for value, x in zip(node.outputs, listed, strict=False) if x is not None}
    for value in needed:
        if value not in results:
            raise UnsupportedError(f"kernels do not compute its output {value.index()}")
        if results[value].shape != shape_of(value):
            raise UnsupportedError("its declared shape does not follow from its inputs")
    return {value: results[value] for value in needed}


def _external(value: ir.Value, *segment: Node) -> ExternalTensor:
    dtype, shape = tensors.dtype_name(value), shape_of(value)
    assert dtype is not None and shape is not None
    return ExternalTensor(shape, value_type_of(dtype), segment, value.name or "", dtype)


def _fits_a_buffer(value: ir.Value) -> bool:
    return tensors.fits_a_buffer(tensors.describe(value))


def _is_heavy(node: Node) -> bool:
    return isinstance(node, Compute | OnCodes) and isinstance(node.operation, Conv | Matmul)
