"""Convs with a depthwise conv or a pool after them, and configs for those."""

import random
from dataclasses import replace

from gputune_flow.kernels.catalog import default_config, templates_for
from gputune_flow.kernels.template import row
from gputune_flow.workloads import RESULT, Config, ConvThenWindow, Operand, Pool
from tests.kernels.workload_samples import NCHW, NHWC, conv, gelu, op

RELU6 = op("min", op("max", RESULT, 0.0), 6.0)
SILU = op("mul", RESULT, op("sigmoid", RESULT))
HARD_SWISH = op(
    "mul", RESULT, op("min", op("max", op("add", op("mul", RESULT, 1 / 6), 0.5), 0.0), 1.0)
)
LEAKY = op("where", op("less", RESULT, 0.0), op("mul", RESULT, 0.1), RESULT)
SAME = (1, 1, 1, 1)


def pair(first, activation, window=(3, 3), strides=(1, 1), pads=SAME, mode=None, **options):
    """`first` is a conv's workload. The window is a depthwise conv, or with a `mode` a pool."""
    shape, channels = first.shape, first.shape[1]
    second = conv(
        first.precision, shape, channels, window, strides, pads, groups=channels, **options
    )
    then, inputs = second.operation, list(second.inputs)
    inputs[:2] = (
        *first.inputs[:2],
        Operand.dense((channels,), "float32", constant=True),
        *[replace(inputs[1], dtype="float32")] * (mode is None),
    )
    if mode:
        then = Pool(mode, window, strides, then.pads, then.dilations)
    operation = ConvThenWindow(first.operation, activation, shape[2:], then)
    epilogue = tuple(_reading_later(each, operation.arity - 2) for each in second.epilogue)
    return replace(second, operation=operation, inputs=tuple(inputs), epilogue=epilogue)


def _reading_later(node, shift):
    if node.op == "input":
        return replace(node, value=node.index + shift)
    return replace(node, args=tuple(_reading_later(each, shift) for each in node.args))


def pairs(p):
    def pointwise(image, filters, **options):
        return conv(p, image, filters, (1, 1), **options)

    def stem(side, filters, taps):
        layout = {"orders": (NCHW, NHWC), "image_dtype": "float32"}
        return conv(p, (1, 3, side, side), filters, (taps,) * 2, (2, 2), (taps // 2,) * 4, **layout)

    return {
        "inverted_residual": pair(pointwise((1, 24, 14, 14), 48), RELU6),
        "strided": pair(
            pointwise((2, 16, 13, 18), 40), SILU, strides=(2, 2), epilogue="two_outputs"
        ),
        "five_taps": pair(pointwise((1, 40, 7, 7), 72), HARD_SWISH, (5, 5), pads=(2,) * 4),
        "seven_taps": pair(
            pointwise((1, 8, 9, 10), 16), gelu(RESULT), (7, 7), (2, 1), (3, 2, 3, 4)
        ),
        "deep": pair(pointwise((1, 456, 7, 7), 32), RELU6, epilogue="residual"),
        "dilated": pair(pointwise((1, 16, 9, 8), 16), RESULT, (3, 2), (1, 3), dilations=(2, 3)),
        "primes": pair(
            conv(p, (3, 7, 8, 7), 13, (2, 3), pads=(0, 2, 1, 0), orders=(NCHW, NCHW)),
            LEAKY,
            pads=(0, 0, 1, 1),
            orders=(NCHW, NCHW),
        ),
        "padding_past_window": pair(pointwise((1, 8, 3, 3), 6), SILU, (1, 2), pads=(2, 3, 1, 4)),
        "slices": pair(pointwise((1, 16, 5, 6), 16, slices=True), RELU6, slices=True),
        "one_line": pair(pointwise((2, 16, 1, 50), 24), SILU, (1, 9), pads=(0, 4, 0, 4)),
        "stem": pair(stem(21, 32, 3), RELU6),
        "stem_pool": pair(stem(26, 24, 7), RESULT, strides=(2, 2), mode="max", epilogue="none"),
        "sum_pool": pair(
            conv(p, (1, 32, 8, 9), 16, pads=SAME), RELU6, (2, 2), (2, 2), (0, 0, 0, 1), "sum"
        ),
        "global_pool": pair(
            pointwise((2, 136, 7, 7), 40), RELU6, (7, 7), pads=(0,) * 4, mode="sum"
        ),
    }


def patch_cases(card, precision, count, names=None):
    """Each workload with its default, and with `count` drawn configs for a card of few SMs.

    Such a card's patches are as large as those of real layers.
    """
    small_card, draw = replace(card, units=2), random.Random(precision)
    for name, workload in pairs(precision).items():
        if names is None or name in names:
            yield workload, card, default_config(workload, card)
            (template,) = templates_for(workload, card)
            space = template.space(workload, small_card)
            for index in draw.choices(range(len(space["overlap"])), k=count):
                yield workload, small_card, Config.of(template.NAME, row(space, index))


def random_pair(seed, precision, sides=(1, 2, 5, 9), channels=(1, 3, 8, 20, 72)):
    draw = random.Random(seed)
    window = draw.choice(((1, 1), (2, 2), (3, 3), (3, 3), (5, 5), (7, 7), (8, 8), (1, 31), (64, 1)))
    dilations = (draw.randint(1, 3), 2) if max(window) <= 3 else (1, 1)
    strides = draw.choice(((1, 1), (1, 1), (2, 2), (3, 1), (4, 4)))
    reach = [(taps - 1) * gap for taps, gap in zip(window, dilations, strict=True)]
    pads = tuple(draw.randint(0, each) for each in reach * 2)
    between = [max(reach[at] - pads[at] - pads[at + 2], 0) + draw.choice(sides) for at in (0, 1)]
    taps, step = draw.choice((1, 1, 3)), draw.choice((1, 1, 2))
    image = (draw.randint(1, 2), draw.choice(channels), *(step * each for each in between))
    first = conv(
        precision, image, draw.choice(channels), (taps,) * 2, (step,) * 2, (taps // 2,) * 4
    )
    activation, mode = draw.choice((RESULT, RELU6, SILU)), draw.choice((None, None, "max", "sum"))
    return pair(first, activation, window, strides, pads, mode, dilations=dilations)
