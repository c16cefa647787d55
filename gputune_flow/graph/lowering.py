"""From a folded, shaped ONNX model to a program of kernels and ONNX Runtime segments."""

import traceback
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType

import onnx_ir as ir

from gputune_flow.graph import tensors
from gputune_flow.graph.codes import stored_types
from gputune_flow.graph.fusion.emit import Emitter
from gputune_flow.graph.fusion.float16_safety import Float16Safety
from gputune_flow.graph.fusion.grouping import fuse
from gputune_flow.graph.mix import SWITCHES, Mix
from gputune_flow.graph.nodes import Node
from gputune_flow.graph.passes.fewer_bits import with_fewer_bits
from gputune_flow.graph.passes.folded_scales import fold_scales
from gputune_flow.graph.program import Program, Tensor
from gputune_flow.graph.rearrangements import AFTER_ALL_PASSES, Rearranger, with_moments
from gputune_flow.graph.simplify import simplify
from gputune_flow.graph.translate import translate
from gputune_flow.workloads import TARGETS, Precision, TargetName
from gputune_flow.workloads.hardware import HALF_TYPES
from gputune_flow.workloads.sizes import UndecidedError

_STORAGE_TYPES = {"float": "float32", "int": "int64", "bool": "bool"}
OWN_FAULTS = (ArithmeticError, AssertionError, LookupError, UndecidedError, ValueError)


def lower_or_leave(
    model: ir.Model, target: TargetName, mix: Mix, refused: Mapping[str, str]
) -> Program:
    """A fault of ours costs a model its rearrangements, or else its kernels, but not its bundle."""
    try:
        return lower(model, target, mix, refused)
    except OWN_FAULTS as error:
        if mix.rearrangements:
            return lower_or_leave(model, target, replace(mix, rearrangements=frozenset()), refused)
        if mix.quantizes:  # floats in ONNX Runtime are not what was asked for
            raise
        place = traceback.extract_tb(error.__traceback__)[-1]
        reason = f"the tuner has a fault at {Path(place.filename).name}:{place.lineno}: {error!r}"
        return lower(model, target, mix, {str(node.name): reason for node in model.graph})


def lower(
    model: ir.Model,
    target: TargetName,
    precision: Precision | Mix,
    refused: Mapping[str, str] = MappingProxyType({}),
) -> Program:
    """`refused` names nodes for ONNX Runtime, each with a reason. `model` is not changed.

    For int8, it must have been calibrated.
    """
    products = TARGETS[target].quantized_products
    mix = precision if isinstance(precision, Mix) else Mix.uniform(target, precision)
    rearranger = Rearranger(mix.rearrangements or ())
    flow = simplify(translate(model, refused, products), products, rearranger)
    if mix.quantizes:
        flow = with_fewer_bits(flow, mix, model, TARGETS[target])
    elif TARGETS[target].gives_row_values and mix.floats in HALF_TYPES:
        flow = rearranger.apply(with_moments(HALF_TYPES[mix.floats]), flow)
    if TARGETS[target].takes_conv_then_window and mix.floats != "fp32" and not mix.quantizes:
        flow = rearranger.apply(AFTER_ALL_PASSES, flow)
    units, nodes = fuse(fold_scales(flow))
    code_types = stored_types(nodes)
    ranges = Float16Safety(nodes) if mix.floats in HALF_TYPES else None

    def storage_type(node: Node) -> str:
        if node in code_types:
            return code_types[node]
        is_halved = ranges and ranges.is_ordinary(node)
        return HALF_TYPES[mix.floats] if is_halved else _STORAGE_TYPES[node.type]

    inputs = [tensors.describe(value) for value in model.graph.inputs]
    if mix.switches:
        inputs.append(Tensor(SWITCHES, "tensor(bool)", "bool", (len(mix.switches),), None))
    program = Emitter(units, nodes, storage_type, mix.floats).program(inputs)
    return replace(program, offers=frozenset(rearranger.offered))
