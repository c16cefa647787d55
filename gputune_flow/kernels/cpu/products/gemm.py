"""Every convolution and matrix multiplication, as a register-tiled product."""

import math
from dataclasses import dataclass, replace

import numpy as np

from gputune_flow.kernels.c_source import defines
from gputune_flow.kernels.cpu import source
from gputune_flow.kernels.cpu.products.gemm_operands import (
    left_side,
    phases,
    product_of,
    right_side,
)
from gputune_flow.kernels.cpu.products.product import Product, panel_width, to_panels
from gputune_flow.kernels.cpu.products.words import (
    WORD_BITS,
    multiplies_bytes,
    rounds_left,
    to_words,
    word_terms,
)
from gputune_flow.kernels.cpu.streaming import window
from gputune_flow.kernels.template import Kernel, Knobs, Packing, Table, cheapest
from gputune_flow.workloads import Conv, DeviceInfo, Matmul, Operand, Workload
from gputune_flow.workloads.element_types import BFLOAT16
from gputune_flow.workloads.hardware import VNNI
from gputune_flow.workloads.sizes import as_fixed, ceil_div, largest

NAME = "gemm"
SOURCES = source.sources(
    *("gemm.c", "gemm.py", "gemm_operands.py", "product.h", "product.py", "tile.h"),
    *("coded_weights.h", "rounded_rows.h", "words.h", "words.py"),
)


@dataclass(frozen=True)
class _ConvPanels:
    width: int
    word_terms: int

    def __call__(self, weights: np.ndarray) -> np.ndarray:
        groups, filters = weights.shape[:2]
        words = to_words(np.moveaxis(weights, (2, 1), (-2, -1)), self.word_terms)
        return to_panels(words.reshape(groups, -1, filters), self.width)


@dataclass(frozen=True)
class _MatmulPanels:
    width: int
    batch: tuple[int, ...]  # 1 along a broadcast axis; the last ones may be left out
    word_terms: int = 1

    def __call__(self, matrices: np.ndarray) -> np.ndarray:
        sizes = (*self.batch, *[1] * (matrices.ndim - 2 - len(self.batch)))
        distinct = matrices[tuple(map(slice, sizes))]
        words = to_words(distinct.reshape(-1, *matrices.shape[-2:]), self.word_terms)
        return to_panels(words, self.width)


def accepts(workload: Workload, device: DeviceInfo) -> bool:
    return isinstance(workload.operation, Conv | Matmul) and not window.accepts(workload, device)


def space(workload: Workload, device: DeviceInfo) -> Table:
    return _product(workload.typical, device).space(device, one_panel_width=workload.shares_weights)


def default(workload: Workload, device: DeviceInfo) -> Knobs:
    table = space(workload, device)
    return cheapest(table, _product(workload.typical, device).cost(device, table))


def features(workload: Workload, device: DeviceInfo, knobs: Table) -> Table:
    return _product(workload, device).features(device, knobs)


def kernel(workload: Workload, device: DeviceInfo, knobs: Knobs) -> Kernel:
    product, terms = _product(workload, device), word_terms(workload, device)
    left, right = left_side(workload, terms), right_side(workload)
    is_conv, width = workload.kind == "conv", panel_width(device, knobs)
    has_bytes = multiplies_bytes(workload, device)
    numbering = Operand.dense(right.batch.shape, "float32").strides
    own = (
        left.text
        + product.defines(knobs, left.terms)
        + source.offset_macro(
            "RIGHT_MATRIX",
            (*right.groups, *phases(workload)),
            (*numbering, *[0] * len(phases(workload))),
        )
        + defines(IS_CONV=is_conv, PHASES=math.prod(phases(workload)), WORD_TERMS=terms)
        + defines(ROUNDS_LEFT=rounds_left(workload), MULTIPLIES_BYTES=has_bytes)
        + source.fill_define(workload)
    )
    items = {"stage": left.staged_lines} if left.staged_lines else {}
    scratch_words = ceil_div(left.staged_words, 16) * 16
    packings: dict[int, Packing] = {}
    if workload.inputs[1].constant:
        batch = as_fixed(right.batch.shape)
        packings[1] = _ConvPanels(width, terms) if is_conv else _MatmulPanels(width, batch, terms)
        own += defines(RIGHT="pointers[1]")
        if workload.inputs[1].dtype == BFLOAT16:
            own += defines(BFLOAT_PANELS=1)
        if product.block:
            bits, arity = workload.inputs[1].element.bits, workload.operation.arity
            packings = dict.fromkeys(range(2, arity), packings[1])
            packings[1] = _MatmulPanels(width, batch, WORD_BITS // bits)
            own += defines(CODE_BITS=bits, CODE_BLOCK=product.block, HAS_ZERO_POINTS=arity > 3)
    else:
        own += (
            source.offset_macro("RIGHT_MATRIX_OFFSET", right.batch.shape, right.batch.strides)
            + source.offset_macro("RIGHT_TERM_OFFSET", right.terms.shape, right.terms.strides)
            + defines(
                RIGHT=f"((Word *)SCRATCH + {scratch_words})",
                RIGHT_COLUMN_STRIDE=right.column_stride,
                RIGHT_TERMS=workload.depth,
                RIGHT_RUN=right.terms.shape[-1],
            )
        )
        panels = math.prod(right.batch.shape) * product.panels(device, knobs)
        items["pack"] = panels
        scratch_words += panels * product.depth * width
    items["multiply"] = product.items(device, knobs)
    axes_for = source.Axes.pixels_by_channels if is_conv else source.Axes.row_major
    axes = axes_for(len(workload.shape))
    built = source.assemble(SOURCES[0], workload, device, axes, own, items)
    return replace(
        built,
        scratch_bytes=4 * largest(scratch_words),
        packings=packings,
        extensions=(VNNI,) if has_bytes else (),
    )


def _product(workload: Workload, device: DeviceInfo) -> Product:
    return product_of(workload, word_terms(workload, device))
