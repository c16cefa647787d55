"""The constants of a Recurrence and the arithmetic of its cell, as C that both targets accept."""

from gputune_flow.kernels.c_source import defines
from gputune_flow.workloads import Recurrence, Workload

_CELLS = {
    "lstm": """
    const float input = op_sigmoid(given[0] + sums[0]), output = op_sigmoid(given[1] + sums[1]);
    *cell = op_sigmoid(given[2] + sums[2]) * *cell + input * op_tanh(given[3] + sums[3]);
    *hidden = output * op_tanh(*cell);""",
    "gru": """
    const float update = op_sigmoid(given[0] + sums[0]), reset = op_sigmoid(given[1] + sums[1]);
    const float candidate = op_tanh(given[2] + reset * (sums[2] + *cell));
    *hidden = candidate + update * (*hidden - candidate);""",
}


def constants(workload: Workload, name: str, element: str) -> str:
    """For each input, a macro `name` takes coordinates, and gives the `element` `at` them."""
    operation = workload.operation
    assert isinstance(operation, Recurrence)
    text = defines(
        BATCH=workload.shape[0],
        DIRECTIONS=workload.shape[1],
        STEPS=workload.shape[2],
        HIDDEN=workload.depth,
        GATES=operation.gates,
        REVERSE=operation.reverse,
        MASKED=operation.masked,
        GIVES_CELLS=workload.shape[3] != workload.depth,
    )
    for index, operand in enumerate(workload.inputs[: operation.arity]):
        axes = [f"axis{axis}" for axis in range(len(operand.shape))]
        terms = (f"({axis}) * {step}" for axis, step in zip(axes, operand.strides, strict=True))
        value = element.format(index=index, at=f"{operand.offset} + {' + '.join(terms)}")
        text += f"#define {name.format(index=index)}({', '.join(axes)}) {value}\n"
    return text


def advance_function(workload: Workload, qualifier: str) -> str:
    """One step of one unit. A GRU's `cell` is the bias under its reset gate."""
    assert isinstance(workload.operation, Recurrence)
    parameters = "const float *given, const float *sums, float *hidden, float *cell"
    return f"{qualifier} void advance({parameters}) {{{_CELLS[workload.operation.mode]}\n}}\n"
