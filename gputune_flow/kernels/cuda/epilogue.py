"""A task's expressions as CUDA structs that load their inputs, and store their results."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from gputune_flow.kernels import c_source
from gputune_flow.kernels.c_source import STORAGE_TYPES
from gputune_flow.kernels.cuda.shortcuts import with_shortcuts
from gputune_flow.kernels.cuda.walk import Walk, axes_offset
from gputune_flow.workloads import (
    Conv,
    Expression,
    Matmul,
    Normalize,
    Operand,
    Pool,
    Workload,
    constant,
)
from gputune_flow.workloads.element_types import FLOAT8
from gputune_flow.workloads.expression import ROW_MOMENTS, ROW_RANGE


class _ScoreWalk(Walk):
    """Heads and queries are counted apart: no size divides, and queries share a mask's loads."""

    position = ("head", "query", "column")

    def offset(self, operand: Operand) -> str:
        head, (down, across) = axes_offset("head", operand, (0, 1)), operand.strides[2:4]
        return f"{operand.offset} + {head} + query * {down} + column * {across}"


def epilogue_source(workload: Workload, walk: Walk) -> str:
    packs: list[str] = []
    outputs = [
        _Output.of(*each, walk) for each in zip(workload.epilogue, workload.outputs, strict=True)
    ]
    statements, values = _lane(workload, walk, [x for each in outputs for x in each.roots], packs)
    fills, stores, names = [], [], iter(values)
    for index, (operand, output) in enumerate(zip(workload.outputs, outputs, strict=True)):
        name, value = f"output{index}", output.lane.format(*islice(names, len(output.roots)))
        if workload.epilogue[index].op == "flag":
            packs.append(f"int {name} = 0;")
            fills.append(f"{name} |= {value};")
            stores.append(f"if ({name}) p.{name}[{operand.offset}] = 1;")
            continue
        packs.append(f"Pack<{output.held_as}, {walk.width}> {name};")
        fills.append(f"{name}.lanes[lane] = {value};")
        address, stride = f"p.{name} + ({walk.offset(operand)})", walk.column_stride(operand)
        if stride == 0 and walk.extents(operand.shape)[1] != 1:
            stores.append(f"if (column == 0) *({address}) = {name}.lanes[0];")
        else:
            stores.append(f"{output.store}<{walk.access(operand)}>({address}, {name}, {stride});")
    of_row = "".join(f", float {x.op}" for x in _row_values(workload))
    return f"""typedef {_result_type(workload)} Result;
struct Epilogue {{
{_held_inputs(workload, walk, workload.epilogue)}
  DEVICE void store({_parameters(walk)}, const Result* result{of_row}) const {{
    {" ".join(packs)}
#pragma unroll
    for (int lane = 0; lane < {walk.width}; ++lane) {{
      {statements}
      {" ".join(fills)}
    }}
    {" ".join(stores)}
  }}
}};
"""


def scores_source(workload: Workload, name: str, scores: Expression) -> str:
    """A struct that does what attention does to one product of a query and a key."""
    walk = _ScoreWalk.along(3, 4)
    statements, (value,) = _lane(workload, walk, [scores], [])
    return f"""struct {name} {{
{_held_inputs(workload, walk, [scores])}
  DEVICE float apply({_parameters(walk)}, float product) const {{
    const float result[1] = {{product}};
    const int distance = column - query;
    constexpr int lane = 0;
    {statements}
    return {value};
  }}
}};
"""


def activation_source(workload: Workload, activation: Expression) -> str:
    """A function for an expression that reads no input."""
    statements, (value,) = _lane(workload, Walk((), ()), [activation], [])
    return f"""DEVICE float activated(float sum) {{
  const float result[1] = {{sum}};
  constexpr int lane = 0;
  {statements}
  return {value};
}}
"""


def epilogue_operands(workload: Workload) -> list[Operand]:
    """The outputs, then the inputs that the epilogue reads."""
    nodes = (node for root in workload.epilogue for node in root.walk())
    indices = sorted({node.index for node in nodes if node.op == "input"})
    return [*workload.outputs, *(workload.inputs[index] for index in indices)]


def is_one_pack(workload: Workload, walk: Walk, read: Expression) -> bool:
    """Whether neighbouring columns of this read lie side by side, or are one element."""
    strides = [
        1 if node.op.endswith("result") else walk.column_stride(workload.inputs[node.index])
        for node in read.walk()
        if node.op in ("input", "result", "int_result")
    ]
    return strides[-1] in (0, 1) and not any(strides[:-1])


@dataclass(frozen=True)
class _Output:
    """Where storing can do an expression's last rounding, that is left to it."""

    roots: tuple[Expression, ...]
    lane: str  # an element, from the roots' values
    held_as: str
    store: str = "store_pack"

    @classmethod
    def of(cls, root: Expression, operand: Operand, walk: Walk) -> "_Output":
        step, in_words = (root.op, operand.dtype), walk.in_words(operand)
        if step == ("quantize_uint8", "uint8") and in_words:
            steps, zero = c_source.in_steps(root, "{0}", "{1}"), root.args[2]
            lane = steps if zero == constant(0.0) else f"rounded_plus({steps}, {{2}})"
            return cls(root.args, lane, "float", "store_rounded")
        roots = root.args if step == ("to_float8", FLOAT8) else (root,)
        if operand.dtype == FLOAT8 and in_words:
            return cls(roots, "{}", "float", "store_rounded")
        return cls(roots, c_source.stored("{}", operand.dtype), STORAGE_TYPES[operand.dtype])


def _row_values(workload: Workload) -> tuple[Expression, ...]:
    if workload.operation == Normalize("range"):
        return ROW_RANGE
    return ROW_MOMENTS if workload.reads_moments else ()


def _parameters(walk: Walk) -> str:
    return ", ".join(("const Pointers& p", *(f"Index {name}" for name in walk.position)))


def _held_inputs(workload: Workload, walk: Walk, roots: Sequence[Expression]) -> str:
    """Members that hold the inputs in registers, so that a kernel can fetch them early."""
    nodes = (node for root in roots for node in root.walk())
    members: list[str] = []
    loads: dict[bool, list[str]] = {True: [], False: []}
    for index in sorted({n.index for n in nodes if n.op == "input" and not n.args}):
        operand, name = workload.inputs[index], f"input{index}"
        members.append(f"Held<{STORAGE_TYPES[operand.dtype]}, {walk.access(operand)}> {name};")
        address = f"p.{name} + ({walk.offset(operand)}), {walk.column_stride(operand)}"
        load = "load_once" if _is_residual(workload, operand) else "load_held"
        loads[operand.constant].append(f"{name} = {load}<{walk.access(operand)}>({address});")
    position, arguments = _parameters(walk), ", ".join(("p", *walk.position))
    return f"""  {" ".join(members)}
  DEVICE void load_constants({position}) {{ {" ".join(loads[True])} }}
  DEVICE void load_activations({position}) {{ {" ".join(loads[False])} }}
  DEVICE void load({position}) {{
    load_constants({arguments});
    load_activations({arguments});
  }}"""


def _is_residual(workload: Workload, operand: Operand) -> bool:
    is_whole = all(
        stride != 0 or size == 1
        for size, stride in zip(operand.shape, operand.strides, strict=True)
    )
    return isinstance(workload.operation, Conv | Matmul) and is_whole and not operand.constant


def _lane(
    workload: Workload, walk: Walk, roots: Sequence[Expression], packs: list[str]
) -> tuple[str, list[str]]:
    """Adds to `packs` the declarations that must come before the loop over lanes."""
    roots = [with_shortcuts(root, workload) for root in roots]
    lookups = {node for root in roots for node in root.walk() if node.op == "input" and node.args}
    scattered = {node.index for node in lookups if not is_one_pack(workload, walk, node)}

    def read_element(index: int, lookup: str) -> str:
        operand = workload.inputs[index]
        if not lookup:
            return f"input{index}[lane]"
        if walk.width > 1 and walk.column_stride(operand) == 1 and index not in scattered:
            name, address = (
                f"found{len(packs)}",
                f"p.input{index} + ({walk.offset(operand)}{lookup})",
            )
            packs.append(f"Pack<{STORAGE_TYPES[operand.dtype]}, {walk.width}> {name};")
            load = f"{name} = load_pack<{walk.access(operand)}>({address})"
            return f"(lane ? {name} : ({load})).lanes[lane]"
        offset = f"{walk.offset(operand)} + lane * {walk.column_stride(operand)}"
        return f"p.input{index}[{offset}{lookup}]"

    statements, values = c_source.render(roots, workload.inputs, read_element, "result[lane]")
    return "\n      ".join(statements), values


def _result_type(workload: Workload) -> str:
    is_of_bytes = isinstance(workload.operation, Conv | Matmul | Pool)
    is_int32 = is_of_bytes and workload.result_type == "int"
    return "int" if is_int32 else c_source.VALUE_TYPES[workload.result_type]
