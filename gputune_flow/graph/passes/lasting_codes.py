"""Keep values as 8-bit codes where they are only moved, joined or pooled between two layers."""

from functools import partial

from gputune_flow.graph.codes import BYTE_TYPES, Codes, dequantize
from gputune_flow.graph.dataflow import Dataflow
from gputune_flow.graph.indices import precomputed
from gputune_flow.graph.nodes import (
    Compute,
    Concat,
    Dequantize,
    Map,
    Node,
    OnCodes,
    apply,
    behind_views,
    broadcast,
    concatenate,
    convert,
    reshape,
    viewed,
)
from gputune_flow.graph.passes.patterns import number
from gputune_flow.workloads import Pool
from gputune_flow.workloads.expression import QUANTIZING_OPERATORS


def keep_codes(flow: Dataflow) -> Dataflow:
    return flow.rewritten(partial(_replace, flow), Node)


def codes_behind(node: Node) -> tuple[Codes, Node] | None:
    """The bytes that the node stands for, and their scale, if they all have the same."""
    base, chain = behind_views(node)
    if not isinstance(base, Dequantize) or base.dtype not in BYTE_TYPES:
        return None
    if not (parameters := _scalar_parameters(base)):
        return None
    scale, zero = parameters
    values = viewed(base.inputs[0], chain)
    return Codes(values, base.dtype, precomputed(convert(zero, "int"))), scale


def _replace(flow: Dataflow, node: Node) -> Node | None:
    if isinstance(node, Dequantize):
        return _sharing_parameters(node)
    if isinstance(node, Map) and node.op in QUANTIZING_OPERATORS:
        return _unchanged(node) or _part_by_part(flow, node)
    if isinstance(node, Compute) and isinstance(node.operation, Pool):
        return _pooled(node) if node.operation.mode == "max" else None
    return None


def _pooled(node: Compute) -> Node | None:
    found = codes_behind(node.inputs[0])
    if found is None or not (number(found[1]) or 0) > 0:
        return None
    codes, scale = found
    pooled = OnCodes(node.shape, "int", (codes.values,), node.operation, (codes.dtype,))
    return dequantize(Codes(pooled, codes.dtype, codes.zero), scale)


def _unchanged(node: Map) -> Node | None:
    """The codes that are quantised again just as they were."""
    base, chain = behind_views(node.inputs[0])
    if isinstance(base, Dequantize) and base.dtype == QUANTIZING_OPERATORS[node.op]:
        return viewed(base.inputs[0], chain) if _have_same_parameters(node, base) else None
    return None


def _part_by_part(flow: Dataflow, node: Map) -> Node | None:
    concat, parameters = node.inputs[0], _scalar_parameters(node)
    if not isinstance(concat, Concat) or flow.is_shared(concat) or not parameters:
        return None
    return concatenate([apply(node.op, part, *parameters) for part in concat.inputs], concat.axis)


def _sharing_parameters(node: Dequantize) -> Node | None:
    """An epilogue that rounds to codes and goes on then reads the scale and zero point once."""
    codes = node.inputs[0]
    is_round_trip = isinstance(codes, Map) and codes.op in QUANTIZING_OPERATORS
    if not is_round_trip or not _have_same_parameters(node, codes):
        return None
    parameters = (broadcast(each, node.shape) for each in codes.inputs[1:])
    return Dequantize(node.shape, "float", (codes, *parameters), node.op, node.dtype)


def _scalar_parameters(node: Node) -> list[Node]:
    bases = [behind_views(each)[0] for each in node.inputs[1:]]
    return [reshape(base, ()) for base in bases] if all(x.size == 1 for x in bases) else []


def _have_same_parameters(first: Node, second: Node) -> bool:
    own, others = ([number(each) for each in node.inputs[1:]] for node in (first, second))
    return own == others and None not in own and own[0] != 0
