"""LSTM and GRU: one product for the inputs of all steps, and then the steps."""

import numpy as np

from gputune_flow.graph.indices import counting
from gputune_flow.graph.nodes import (
    Node,
    along,
    apply,
    broadcast,
    compute,
    concatenate,
    constant,
    convert,
    cut,
    permute,
    reshape,
    within,
)
from gputune_flow.graph.ops.call import OnnxCall, UnsupportedError, translates
from gputune_flow.graph.ops.matmul import multiply
from gputune_flow.workloads import Recurrence
from gputune_flow.workloads.operations import MOST_HIDDEN_UNITS

_ACTIVATIONS = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"]}
_BIAS, _LENGTHS, _FIRST_HIDDEN, _FIRST_CELLS = 3, 4, 5, 6


@translates("LSTM", "GRU")
def recurrence(call: OnnxCall) -> list[Node]:
    x, weights = call.float_input(), call.array(2)
    (steps, batch, _), (directions, width, hidden) = x.shape, weights.shape
    operation = _operation(call, *weights.shape)
    outer_bias, inner_bias = _biases(call, directions, width, hidden)
    input_weights = constant(call.array(1).reshape(directions * width, -1).T)
    gates = multiply(x, input_weights) + constant(outer_bias.ravel())
    gates = permute(reshape(gates, (steps, batch, directions, width)), (1, 2, 0, 3))

    def first_state(index: int, otherwise: np.ndarray) -> Node:
        if not call.has(index):
            return broadcast(constant(otherwise), (batch, directions, hidden))
        if (given := call.float_input(index)).shape != (directions, batch, hidden):
            raise ValueError("an initial state has another shape")
        return permute(given, (1, 0, 2))

    inputs = [gates, constant(weights), first_state(_FIRST_HIDDEN, np.zeros(hidden, np.float32))]
    inputs.append(first_state(_FIRST_CELLS, inner_bias))
    if operation.masked:
        lengths = reshape(within(call.input(_LENGTHS), 0, steps + 1), (batch, 1))
        is_active = apply("less", along(counting(steps), 1, 2), lengths)
        inputs.append(convert(is_active, "float"))
    kinds = 1 + any(value.uses() or value.is_graph_output() for value in call.node.outputs[2:])
    result = compute(operation, (batch, directions, steps, kinds * hidden), *inputs)

    states = [cut(result, 3, kind * hidden, hidden) for kind in range(kinds)]
    every, last = states[0], [_last_of(each, operation) for each in states]
    if operation.masked:
        every = apply("where", reshape(is_active, (batch, 1, steps, 1)), every, 0)
        has_steps = along(apply("less", 0, lengths), 1, 3)
        last = [apply("where", has_steps, each, 0) for each in last]  # as ONNX Runtime has it
    return [permute(every, (2, 1, 0, 3)), *last]


def _operation(call: OnnxCall, directions: int, width: int, hidden: int) -> Recurrence:
    op_type, direction = call.node.op_type, call.attribute("direction", "forward")
    known = ("activations", "direction", "hidden_size", "linear_before_reset")
    call.refuse_unknown(known, range(_FIRST_CELLS + 1))
    if "clip" in call.node.attributes:
        raise UnsupportedError("kernels do not take its attribute clip")
    usual = _ACTIVATIONS[op_type] * directions
    if list(call.attribute("activations", usual)) != usual:
        raise UnsupportedError("kernels take only its default activations")
    if op_type == "GRU" and not call.attribute("linear_before_reset"):
        raise UnsupportedError("kernels take a GRU only with linear_before_reset")
    if hidden > MOST_HIDDEN_UNITS:
        raise UnsupportedError(
            f"kernels keep the weights of up to {MOST_HIDDEN_UNITS} hidden units"
        )
    operation = Recurrence(
        "lstm" if op_type == "LSTM" else "gru", direction == "reverse", call.has(_LENGTHS)
    )
    if (directions, width) != (1 + (direction == "bidirectional"), operation.gates * hidden):
        raise ValueError("the weights are for other directions or gates")
    return operation


def _biases(call: OnnxCall, directions: int, width: int, hidden: int) -> tuple[np.ndarray, ...]:
    """What is added to the input's product, and what a GRU adds under its reset gate."""
    given = call.array(_BIAS) if call.has(_BIAS) else np.zeros((directions, 2 * width))
    on_input, on_state = np.split(given.astype(np.float32), 2, axis=1)
    inner = np.zeros((directions, hidden), np.float32)
    if call.node.op_type == "GRU":
        inner[:], on_state[:, -hidden:] = on_state[:, -hidden:], 0
    return on_input + on_state, inner


def _last_of(states: Node, operation: Recurrence) -> Node:
    """[B, D, T, H] as [D, B, H], after each direction's last step."""
    batch, directions, steps, hidden = states.shape
    times = [0 if operation.reverse else steps - 1, *[0] * (directions == 2)]
    parts = [cut(cut(states, 1, at, 1), 2, time, 1) for at, time in enumerate(times)]
    return concatenate([reshape(part, (1, batch, hidden)) for part in parts], 0)
