"""Seeded small graphs that mix operators, views, fan-out and fallback nodes."""

import math

import numpy as np
from onnxruntime.capi import onnxruntime_pybind11_state as ort_errors

from tests.graph.builder import Builder

SIZES = (1, 2, 3, 4, 6, 8, 8, 12, 16)
MOST_ELEMENTS = 20_000
REJECTIONS = (
    ort_errors.Fail,
    ort_errors.InvalidArgument,
    ort_errors.InvalidGraph,
    ort_errors.NotImplemented,
    ort_errors.RuntimeException,
)


def random_graph(seed, steps=10):
    """A builder, and the values that should be the model's outputs."""
    drawer = Drawer(seed)
    moves = [getattr(drawer, name) for name, weight in WEIGHTS.items() for _ in range(weight)]
    while len(drawer.values) <= steps:
        x = drawer.values[-1] if drawer.chance(0.7) else drawer.pick(drawer.values)
        try:
            value = drawer.pick(moves)(x)
        except REJECTIONS:
            continue
        if value is not None and _is_tame(value.array):
            drawer.values.append(value)
    *earlier, last = drawer.values[1:]
    return drawer.graph, [*(value for value in earlier if drawer.chance(0.2)), last]


def _is_tame(array):
    """Rounding errors must stay small beside the values."""
    if not 0 < array.size <= MOST_ELEMENTS or not array.ndim or array.ndim > 5:
        return False
    return 0.05 < np.sqrt(np.mean(np.square(array, dtype=np.float64))) < 20


WEIGHTS = {
    "activation": 4,
    "with_other": 6,
    "with_constant": 2,
    "where": 1,
    "reshape": 4,
    "transpose": 4,
    "slice": 2,
    "split": 1,
    "expand": 1,
    "concat": 4,
    "gather": 2,
    "pad": 1,
    "resize": 1,
    "conv": 4,
    "pool": 1,
    "linear": 3,
    "product": 1,
    "attention": 2,
    "norm": 2,
    "reduce": 1,
    "fallback": 1,
}


class Drawer:
    """Each move makes a value from `x`, or returns None where it does not apply."""

    def __init__(self, seed):
        self.graph = Builder(opset=22, seed=seed)
        self.random = self.graph.random
        shape = [self.pick(SIZES) for _ in range(self.pick((2, 3, 3, 4, 4, 4)))]
        self.values = [self.graph.input(self.pick((1, 1, 2, 3)), *shape[1:])]

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def chance(self, probability):
        return self.random.random() < probability

    def axis(self, x):
        return self.pick(range(x.rank))

    def integers(self, low, high, count):
        return self.random.integers(low, high + 1, count).tolist()

    def partly_ones(self, shape):
        return [size if self.chance(0.5) else 1 for size in shape][self.pick((0, 0, 1)) :]

    def like(self, x):
        """Another value of the same shape; reshaped from an earlier one if there is any."""
        other = self.pick([value for value in self.values if value.array.size == x.array.size])
        return other if other.shape == x.shape else self.graph.Reshape(other, list(x.shape))

    def activation(self, x):
        names = ("Relu", "Tanh", "Sigmoid", "HardSwish", "Neg", "Abs", "Softplus", "LeakyRelu")
        return self.graph.add(self.pick(names), x)

    def with_other(self, x):
        other = self.pick(self.values) if self.chance(0.3) else self.like(x)
        return self.graph.add(self.pick(("Add", "Add", "Mul", "Max", "Sub")), other, x)

    def with_constant(self, x):
        make = self.pick((self.graph.normal, self.graph.normal, self.graph.input))
        return self.graph.add(self.pick(("Add", "Mul")), x, make(*self.partly_ones(x.shape)))

    def where(self, x):
        flags = self.graph.input(values=self.random.integers(0, 2, self.partly_ones(x.shape)))
        return self.graph.Where(self.graph.Greater(flags, 0), x, self.like(x))

    def reshape(self, x):
        shape, left = [], x.array.size
        for _ in range(self.pick((1, 2, 2, 3, 3))):
            shape.append(self.pick([size for size in range(1, 25) if left % size == 0]))
            left //= shape[-1]
        if self.chance(0.3):
            return self.graph.Flatten(x, axis=self.axis(x))
        return self.graph.Reshape(x, self.random.permutation([*shape, left]))

    def transpose(self, x):
        return self.graph.Transpose(x, perm=self.random.permutation(x.rank).tolist())

    def slice(self, x):
        axis, step = self.axis(x), self.pick((1, 1, 1, 2, 3, -1, -2))
        bounds = sorted(self.integers(-1, x.shape[axis] + 1, 2), reverse=step < 0)
        return self.graph.Slice(x, bounds[:1], bounds[1:], [axis], [step])

    def split(self, x):
        first, second = self.graph.Split(x, axis=self.axis(x), num_outputs=2, outputs=2)
        return self.graph.Mul(first, second) if self.chance(0.3) else self.pick((first, second))

    def expand(self, x):
        if self.chance(0.3):
            return self.graph.Tile(x, self.integers(1, 2, x.rank))
        spaced = self.graph.Unsqueeze(x, [self.axis(x)])
        return self.graph.Expand(spaced, [size if size > 1 else 2 for size in spaced.shape])

    def concat(self, x):
        axis = self.axis(x)
        shape = [*x.shape[:axis], self.pick((1, 2, 8)), *x.shape[axis + 1 :]]
        fitting = [
            value
            for value in self.values
            if value.rank == x.rank and np.array_equal(*np.delete([value.shape, shape], axis, 1))
        ]
        makers = (
            lambda: self.pick(fitting),
            lambda: self.pick(fitting),
            lambda: self.activation(self.like(x)),
            lambda: self.graph.normal(*shape),
        )
        parts = [self.pick(makers)() for _ in range(self.pick((1, 1, 2, 4)))]
        parts.insert(self.pick(range(len(parts) + 1)), x)
        return self.graph.Concat(*parts, axis=axis)

    def gather(self, x):
        axis, is_elementwise = self.axis(x), self.chance(0.2)
        shape = x.shape if is_elementwise else self.pick(((), (1,), (3,), (2, 4)))
        indices = np.asarray(self.random.integers(-x.shape[axis], x.shape[axis], shape))
        indices = self.graph.input(values=indices) if self.chance(0.5) else indices
        return self.graph.add(
            "GatherElements" if is_elementwise else "Gather", x, indices, axis=axis
        )

    def pad(self, x):
        mode = self.pick(("constant", "constant", "edge", "reflect"))
        least = 0 if mode == "reflect" else -1
        pads = [self.pick((least, 0, 0, 1, 2)) if size > 2 else 0 for size in x.shape * 2]
        return self.graph.Pad(x, pads, self.pick((None, 0.5)), mode=mode)

    def resize(self, x):
        if x.rank != 4:
            return None
        scales = [1.0, 1.0, *(self.pick((0.5, 1.0, 1.5, 2.0, 3.0)) for _ in range(2))]
        sizes = [*x.shape[:2], *self.integers(1, 12, 2)]
        return self.graph.Resize(
            x,
            None,
            *((scales,) if self.chance(0.5) else (None, sizes)),
            mode=self.pick(("nearest", "linear")),
            nearest_mode=self.pick(("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")),
            coordinate_transformation_mode=self.pick(
                ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
            ),
        )

    def window(self, x):
        """Attributes that convs and pools share."""
        rank = x.rank - 2
        taps = self.integers(1, 3, rank)
        attributes = {"kernel_shape": taps, "strides": [self.pick((1, 1, 2, 3)) for _ in taps]}
        if self.chance(0.25):
            return attributes | {"auto_pad": self.pick(("SAME_UPPER", "SAME_LOWER", "VALID"))}
        pads = [self.pick(range(size)) for size in taps * 2]
        return attributes | {"pads": pads, "dilations": [self.pick((1, 1, 2)) for _ in taps]}

    def conv(self, x):
        if x.rank not in (3, 4):
            return None
        attributes, channels = self.window(x), x.shape[1]
        groups = self.pick([1, 1, *(n for n in (2, 3, channels) if channels % n == 0)])
        filters, taps = self.pick((1, 2, 3, 8)), attributes["kernel_shape"]
        op_type, shape = "Conv", (groups * filters, channels // groups, *taps)
        if self.chance(0.25):
            op_type, shape = "ConvTranspose", (channels, filters, *taps)
            attributes["output_padding"] = [self.pick(range(s)) for s in attributes["strides"]]
        weights = self.graph.normal(*shape, scale=(channels // groups * math.prod(taps)) ** -0.5)
        weights = self.graph.input(values=weights) if self.chance(0.15) else weights
        bias = [self.graph.normal(groups * filters)] if self.chance(0.6) else []
        result = self.graph.add(op_type, x, weights, *bias, group=groups, **attributes)
        return self.graph.batch_norm(result) if self.chance(0.3) else result

    def pool(self, x):
        if x.rank not in (3, 4):
            return None
        attributes = self.window(x) | {"ceil_mode": self.pick((0, 1))}
        if self.chance(0.5):
            return self.graph.MaxPool(x, **attributes)
        return self.graph.AveragePool(x, count_include_pad=self.pick((0, 1)), **attributes)

    def linear(self, x):
        if x.rank == 2 and self.chance(0.5):
            flipped, width = self.pick((0, 1)), self.pick(SIZES)
            depth = x.shape[1 - flipped]
            weights = self.graph.normal(width, depth, scale=depth**-0.5)
            bias = self.graph.normal(*self.partly_ones((x.shape[flipped], width)))
            return self.graph.Gemm(x, weights, bias, transA=flipped, transB=1, alpha=0.7, beta=1.5)
        return self.graph.linear(x, self.pick(SIZES), bias=self.chance(0.7))

    def product(self, x):
        if x.rank < 2:
            return None
        shape = (*self.partly_ones(x.shape[:-2]), x.shape[-1], self.pick(SIZES))
        other = self.graph.input(values=self.graph.normal(*shape, scale=x.shape[-1] ** -0.5))
        return self.graph.MatMul(x, other)

    def attention(self, x):
        if x.rank < 2:
            return None
        graph = self.graph
        queries, keys, values = (
            graph.linear(x, 8) if self.chance(0.7) or x.shape[-1] != 8 else self.like(x)
            for _ in range(3)
        )
        keys = graph.Transpose(keys, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
        scores = graph.Div(graph.MatMul(graph.Mul(queries, 0.5), keys), 2.0)
        if self.chance(0.5):
            scores = self.with_constant(scores)
        return graph.MatMul(graph.Softmax(scores), values)

    def norm(self, x):
        axis = self.axis(x)
        if self.chance(0.4):
            return self.graph.add(self.pick(("Softmax", "LogSoftmax")), x, axis=axis)
        if self.chance(0.3):
            return self.graph.batch_norm(x) if x.rank > 1 else None
        scale, bias = self.graph.normal(2, *x.shape[axis:])
        return self.graph.LayerNormalization(x, scale, bias, axis=axis, epsilon=0.1)

    def reduce(self, x):
        op_type = self.pick(("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceL2"))
        axes = sorted({self.axis(x), self.axis(x)})
        return self.graph.add(op_type, x, axes, keepdims=self.pick((0, 1, 1)))

    def fallback(self, x):
        return self.graph.Atan(x)
