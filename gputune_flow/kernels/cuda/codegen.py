"""A CUDA kernel's whole source: its template, with its constants, pointers and epilogue."""

import math
from collections.abc import Sequence
from pathlib import Path

from gputune_flow.kernels import c_source
from gputune_flow.kernels.c_source import STORAGE_TYPES
from gputune_flow.kernels.cuda.epilogue import epilogue_source
from gputune_flow.kernels.cuda.walk import Walk, axes_offset
from gputune_flow.workloads import Workload
from gputune_flow.workloads.sizes import largest

KERNELS = Path(__file__).parent
ENTRY = "run"
_SHARED_FILES = (
    "primitives.cuh",
    "signals.cuh",
    "scalars.cuh",
    "packs.cuh",
    "occupancy.py",
    "overlap.py",
    "walk.py",
    "epilogue.py",
    "shortcuts.py",
)


def sources(template: str, *others: str) -> tuple[Path, ...]:
    """Every file that shapes a template's kernels."""
    names = (f"{template}.cu", f"{template}.py", *_SHARED_FILES)
    own = (c_source.find(KERNELS, name) for name in (*names, *others))
    return (*own, Path(__file__), Path(c_source.__file__))


def kernel_source(
    template: str,
    workload: Workload,
    walk: Walk,
    constants: str,
    extra: str = "",
    replaced: Sequence[str] = (),
) -> str:
    """`constants` comes before the template's headers; `extra` may use them.

    A constant that varies with the sizes needs the pointers, `p`, in scope. The headers that the
    template has `replaced` by its own are left out.
    """
    operands = (*workload.inputs, *workload.outputs)
    spans = (operand.span_bytes // operand.itemsize for operand in operands)
    is_small = max(largest(math.prod(workload.shape)), *spans) < 2**30
    common = c_source.defines(
        INDEX_TYPE="unsigned" if is_small else "unsigned long long",
        WIDTH=walk.width,
        FULL_PRECISION=workload.precision == "fp32",
        SIZES_VARY=bool(workload.symbols),
        **{x.name: f"p.{x.name.lower()}" for x in workload.symbols},
    )
    generated = {
        "constants.h": common + constants,
        "operands.h": _pointers(workload, "int" if is_small else "int64")
        + epilogue_source(workload, walk)
        + extra,
    }
    return c_source.assemble(KERNELS, f"{template}.cu", generated | dict.fromkeys(replaced, ""))


def row_source(template: str, workload: Workload, constants: str) -> str:
    """For an operation along the last axis, whose threads take single elements.

    INPUT<i>(row, column) is an element of the operation's input i, whose rows have LENGTH<i>.
    """
    rank = len(workload.shape)
    walk = Walk.along(rank - 1, rank)
    rows, columns = walk.extents(workload.shape)
    constants += c_source.defines(ROWS=rows, COLUMNS=columns)
    for at, operand in enumerate(workload.inputs[: workload.operation.arity]):
        start = f"{operand.offset} + {axes_offset('row', operand, walk.row_axes)}"
        element = f"p.input{at}[{start} + (column) * {operand.strides[-1]}]"
        constants += f"#define INPUT{at}(row, column) {c_source.loaded(element, operand.dtype)}\n"
        constants += f"#define LENGTH{at} Index({operand.shape[-1]})\n"
    return kernel_source(template, workload, walk, constants)


def _pointers(workload: Workload, size_type: str) -> str:
    """A kernel makes its Pointers first, and so reads each size once."""
    members = [
        *(f"const {STORAGE_TYPES[o.dtype]}* input{i};" for i, o in enumerate(workload.inputs)),
        *(f"{STORAGE_TYPES[o.dtype]}* output{i};" for i, o in enumerate(workload.outputs)),
        *(["const int* sizes;"] if workload.symbols else []),
    ]
    listed = "\n  ".join(members)
    names = [symbol.name.lower() for symbol in workload.symbols]
    sizes = "".join(f"  const {size_type} {name} = sizes[{at}];\n" for at, name in enumerate(names))
    return f"""struct Arguments {{
  {listed}
#if USES_SCRATCH
  float* scratch;
#endif
}};
struct Pointers : Arguments {{
{sizes}  DEVICE explicit Pointers(const Arguments& arguments) : Arguments(arguments) {{}}
}};
"""
