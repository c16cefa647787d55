"""Workloads for the CUDA templates, and seeded draws from their spaces."""

import random
from dataclasses import replace

from gputune_flow.kernels.catalog import all_templates, templates_for
from gputune_flow.kernels.cuda.gemm import gemm_strips, gemm_teams
from gputune_flow.kernels.template import row, select
from gputune_flow.workloads import (
    RESULT,
    Config,
    Elementwise,
    Normalize,
    Operand,
    Recurrence,
    Workload,
    read,
)
from gputune_flow.workloads.expression import ROW_MEAN, ROW_MEAN_SQUARE
from tests.kernels.attention_samples import attention
from tests.kernels.code_samples import SAMPLES, by_blocks, of_bytes, of_float8
from tests.kernels.cuda.patch_cases import pairs
from tests.kernels.workload_samples import (
    NCHW,
    NHWC,
    conv,
    conv_3d,
    matmul,
    op,
    per_axis,
    recurrence,
    samples,
    storage,
)


def workloads(precision):
    """The shared samples, and some deep enough for rings of stages and split-K."""
    return samples(precision) | {
        "conv_deep": conv(precision, (1, 72, 6, 6), 40, pads=(1, 1, 1, 1), epilogue="residual"),
        "conv_deep_strided": conv(
            precision, (3, 64, 9, 8), 24, (3, 2), (2, 1), (1, 2, 0, 1), (1, 2)
        ),
        "conv_deep_groups": conv(precision, (2, 128, 5, 5), 32, pads=(1, 1, 1, 1), groups=2),
        "conv_deep_3d": conv_3d(
            precision, (2, 64, 5, 6, 4), 24, (3, 3, 3), (1, 2, 1), (1, 1, 0, 2, 0, 1)
        ),
        "recurrence_deep": recurrence(precision, Recurrence("lstm"), (2, 2, 3, 320)),
        "matmul_deep": matmul(precision, 70, 48, 768, epilogue="gelu"),
        "matmul_deep_run_time": matmul(
            precision, 20, 24, 520, transposes=(False, True), constant_weights=False
        ),
        "attention_deep": attention((1, 1, 40, 200, 16), precision=precision),
        "moments_deep": with_moments(matmul(precision, 70, 48, 520)),
        "moments_of_odd_rows": with_moments(matmul(precision, 7, 21, 37, ((2,), ()), slices=True)),
    }


def with_moments(product):
    """As a layer norm inside it needs them: in its own epilogue, and stored once for each row."""
    factor = op("rsqrt", op("sub", ROW_MEAN_SQUARE, op("mul", ROW_MEAN, ROW_MEAN)))
    normalized = op("mul", op("sub", RESULT, op("mul", ROW_MEAN, read(2))), factor)
    column = Operand.dense((*product.shape[:-1], 1), "float32").broadcast(product.shape)
    outputs = (*product.outputs, column, column)
    return replace(product, outputs=outputs, epilogue=(normalized, ROW_MEAN, factor))


def _byte_sized_products(p):
    """For each template, and each way of padding."""
    same = (1, 1, 1, 1)
    return {
        "padded": conv(p, (2, 128, 5, 6), 24, pads=same),
        "dilated": conv(p, (1, 48, 9, 8), 21, (3, 2), (2, 1), (1, 2, 0, 1), (1, 2)),
        "groups": conv(p, (1, 256, 4, 4), 32, pads=same, groups=2),
        "narrow_groups": conv(p, (1, 128, 5, 6), 64, pads=same, groups=32),
        "volume": conv_3d(p, (1, 128, 3, 4, 3), 8, (2, 3, 2), pads=(1, 1, 0, 0, 1, 1)),
        "channels_first": conv(
            p, (1, 3, 18, 18), 64, (7, 7), (2, 2), (3,) * 4, orders=(NCHW, NHWC)
        ),
        "run_time_filters": conv(p, (1, 16, 5, 5), 24, pads=same, constant_weights=False),
        "few_pixels": conv(p, (1, 80, 2, 2), 24, pads=same),
        "one_row": matmul(p, 1, 72, 2064),
        "aligned": matmul(p, 70, 48, 1536),
    }


def float8_workloads():
    products = _byte_sized_products("fp16") | {
        "depthwise": samples("fp16")["conv_depthwise"],
        "odd": samples("tf32")["matmul_primes"],
        "in_fp32": samples("fp32")["conv_3x3"],
    }
    return {name: of_float8(x, at % 2) for at, (name, x) in enumerate(products.items())}


def code_workloads():
    """The shared samples, and more products of bytes and by blocks."""
    products = _byte_sized_products("fp32")
    own = {name: of_bytes(x, at % 2) for at, (name, x) in enumerate(products.items())}
    shared = {name: x for name, x in SAMPLES.items() if not name.startswith("rounded")}
    blocked = {
        "one_row": by_blocks(1, 150, 608, 32),
        "long_blocks": by_blocks(2, 24, 2304, 128, has_zero_points=True),
        "short_blocks": by_blocks(4, 37, 600, 24, has_zero_points=True),
        "rows": by_blocks(70, 72, 320, 16),
        "bytes": by_blocks(3, 20, 1024, 64, "uint8", has_zero_points=True),
    }
    for precision in ("fp16", "tf32", "bf16"):
        own |= {f"{precision}_{name}": in_floats(x, precision) for name, x in blocked.items()}
    return shared | own


def in_floats(workload, precision):
    """A product by blocks, with its left side and its result stored for the precision."""
    left, output = (
        replace(x[0], dtype=storage(precision)) for x in (workload.inputs, workload.outputs)
    )
    inputs = (left, *workload.inputs[1:])
    return replace(workload, inputs=inputs, outputs=(output,), precision=precision)


def cliffs(precision):
    """Shapes that have templates or knobs of their own, by that template and then by name."""
    dtype, dense, same = storage(precision), Operand.dense, (1, 1, 1, 1)

    def norm(mode, shape, orders=(None, None)):
        source, target = (dense(shape, dtype, order) for order in orders)
        scaled = op("mul", RESULT, read(1))
        inputs = (source, per_axis(shape, 0))
        return Workload(Normalize(mode, 1e-5), inputs, (target,), (scaled,), precision)

    def each(inputs, output, expression):
        return Workload(Elementwise(), inputs, (output,), (expression,), precision)

    image = (2, 24, 9, 8)
    table = Operand((*image, 5, 4), (480, 1, 0, 0, 96, 24), dtype)
    down, across = (replace(per_axis(image, axis), dtype="int32") for axis in (2, 3))
    corners = op("add", read(0, read(1), read(2)), read(0, read(2), read(1)))
    narrow_groups = {
        "of_4": conv(precision, (1, 128, 5, 6), 64, pads=same, groups=32),
        "wide_stem": conv(precision, (2, 32, 5, 5), 48, groups=16, orders=(NCHW, NCHW)),
    }
    return {
        "normalize_parts": {
            "layer": norm("layer", (2, 16392)),
            "rms_interleaved": norm("rms", (3, 16385), ((1, 0), (1, 0))),
            "softmax_to_interleaved": norm("softmax", (5, 16386), (None, (1, 0))),
            "log_softmax": norm("log_softmax", (1, 20001)),
        },
        "elementwise": {
            "transposed": each((dense((70, 40), dtype, (1, 0)),), dense((70, 40), dtype), read(0)),
            "upsampled": each((table, down, across), dense(image, dtype), corners),
            "upsampled_channels_last": each(
                (table, down, across), dense(image, dtype, NHWC), corners
            ),
        },
        "narrow_strips": narrow_groups,
        "narrow_wgmma": narrow_groups,
        "narrow_mma": narrow_groups,
        "padded_wgmma": {"of_88": conv(precision, (2, 88, 6, 5), 24, pads=same)},
        "padded_teams": {"many_tiles": conv(precision, (2, 56, 40, 41), 256, (1, 2))},
        "narrow_teams": {"many_tiles": conv(precision, (4, 128, 40, 40), 128, (1, 1), groups=32)},
        "gemm_strips": {
            "groups": conv(precision, (2, 72, 9, 7), 72, (3, 3), (2, 2), same, groups=3),
            "dilated": conv(precision, (1, 16, 9, 14), 48, (2, 3), (1, 1), (1, 3, 0, 2), (2, 3)),
            "stem": conv(
                precision, (3, 3, 21, 18), 64, (7, 7), (2, 2), (3,) * 4, orders=(NCHW, NHWC)
            ),
            "narrow": conv(precision, (2, 3, 40, 3), 16, (3, 3), (1, 1), (2, 1, 2, 1), (2, 1)),
            "volume": samples(precision)["conv_3d_stem"],
        },
        "few_channels": {
            "stem": samples(precision)["conv_stem"],
            "volume": samples(precision)["conv_3d_stem"],
            "patches": conv(precision, (2, 3, 8, 16), 24, (4, 8), (4, 8), orders=(NCHW, NHWC)),
        },
        "patches_mma": {
            name: pairs(precision)[name] for name in ("inverted_residual", "stem_pool")
        },
        "patches_general": {"strided": pairs("fp32")["strided"]},
        "gemm_teams": {"many_tiles": matmul(precision, 8200, 136, 8, epilogue="residual")},
        "gemm_code_vector": {
            "long_row": in_floats(by_blocks(1, 40, 4224, 32), precision),
            "seven_rows": in_floats(by_blocks(7, 37, 1096, 8, has_zero_points=True), precision),
        },
        "gemm_vector": {
            "one_row": matmul(precision, 1, 72, 2048, epilogue="residual"),
            "three_rows": matmul(precision, 3, 37, 1096, ((2,), (2,)), epilogue="two_outputs"),
            "padded_conv": conv(precision, (1, 72, 2, 2), 24, pads=same),
        },
    }


def cliff_cases(card, precision, count):
    """Each such workload with its template's default, and with `count` drawn configs."""
    for name, named in cliffs(precision).items():
        template = all_templates("cuda")[name]
        for label, workload in named.items():
            if template.accepts(workload, card):
                space = template.space(workload, card)
                drawn = random.Random(label).choices(range(len(space["overlap"])), k=count)
                for knobs in template.default(workload, card), *(row(space, at) for at in drawn):
                    yield workload, card, Config.of(name, knobs)


def drawn_configs(workload, card, seed, count=1):
    """`count` configs of each template that takes the workload."""
    draw, configs = random.Random(seed), []
    for template in templates_for(workload, card):
        space = template.space(workload, card)
        size = len(space["overlap"])
        rows = draw.sample(range(size), min(count, size))
        configs += [Config.of(template.NAME, row(space, index)) for index in rows]
    return configs


def persistent_cases(card, precision, count, converted=lambda workload: workload):
    """Workloads, a card with so few SMs that each block takes several tiles, and configs for it."""
    small_card, draw = replace(card, units=2), random.Random(precision)
    channels = 64 * max(2 // converted(matmul(precision, 1, 1, 1)).inputs[0].itemsize, 1)
    image = conv(precision, (3, channels, 12, 11), 64, pads=(1, 1, 1, 1), epilogue="residual")
    for direct, workload in enumerate(map(converted, (matmul(precision, 700, 136, 32), image))):
        assert gemm_teams.accepts(workload, small_card)
        space = gemm_teams.space(workload, small_card)
        for turn in range(count):
            own = select(space, (space["direct_run"] > 0) == bool(direct and turn % 2 == 0))
            knobs = row(own, draw.randrange(len(own["teams"])))
            yield workload, small_card, Config.of(gemm_teams.NAME, knobs)
    narrow = conv(precision, (5, 16, 14, 13), 32, pads=(1, 1, 1, 1), epilogue="residual")
    stem = conv(precision, (5, 3, 40, 38), 32, (5, 5), (2, 2), (2,) * 4, orders=(NCHW, NHWC))
    tiny_card = replace(card, units=1)
    for workload in map(converted, (narrow, stem)):
        space = gemm_strips.space(workload, tiny_card)
        for turn in range(count):
            own = select(space, (space["warpgroups"] == turn % 2) & (space["block_rows"] == 128))
            knobs = row(own, draw.randrange(len(own["bands"])))
            yield workload, tiny_card, Config.of(gemm_strips.NAME, knobs)
