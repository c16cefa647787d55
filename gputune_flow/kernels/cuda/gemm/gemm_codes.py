"""Weights that stay codes, with a scale for each block: what gemm_codes.cuh reads."""

import math
from dataclasses import dataclass

import numpy as np

from gputune_flow.kernels.c_source import defines
from gputune_flow.kernels.cuda.gemm.gemm_operands import (
    LINE_BYTES,
    Problem,
    RightAxes,
    padded_matrices,
)
from gputune_flow.kernels.cuda.gemm.gemm_results import WIDEST_TILE
from gputune_flow.kernels.template import Packing
from gputune_flow.workloads import Matmul, Workload


@dataclass(frozen=True)
class CodePacking:
    axes: RightAxes
    bits: int
    left_itemsize: int

    def __call__(self, codes: np.ndarray) -> np.ndarray:
        matrices = padded_matrices(codes, self.axes, "uint8", LINE_BYTES // self.left_itemsize)
        in_word, left_chunks = 4 // self.left_itemsize, 8 * self.left_itemsize // self.bits
        chunks = matrices.reshape(*matrices.shape[:2], -1, left_chunks, 4, in_word)
        ordered = chunks.transpose(0, 2, 1, 4, 5, 3)
        if self.bits == 4:
            ordered = ordered[..., ::2] | ordered[..., 1::2] << 4
        return np.pad(ordered.ravel(), (0, 16 * WIDEST_TILE))  # the last tile may read on


@dataclass(frozen=True)
class BlockPacking:
    """Of scales, and of zero points."""

    axes: RightAxes

    def __call__(self, values: np.ndarray) -> np.ndarray:
        rows = padded_matrices(values, self.axes, "float32", 1).swapaxes(1, 2)
        return np.pad(rows.ravel(), (0, WIDEST_TILE))


def code_bits(workload: Workload) -> int:
    """0 unless the weights are such codes."""
    operation = workload.operation
    has_blocks = isinstance(operation, Matmul) and operation.block
    return workload.inputs[1].element.bits if has_blocks else 0


def line_bytes(workload: Workload, slab_depth: int) -> int:
    """Of one column in a slab, with its scales and zero points."""
    arrays, rows = workload.operation.arity - 2, slab_depth // _scale_depth(workload, slab_depth)
    return slab_depth * code_bits(workload) // 8 + 4 * arrays * rows


def constants(workload: Workload, slab_depth: int) -> str:
    operation = workload.operation
    assert isinstance(operation, Matmul) and not operation.rounds_left
    return defines(
        CODE_BLOCK=operation.block,
        SCALE_DEPTH=_scale_depth(workload, slab_depth),
        HAS_ZERO_POINTS=operation.has_zero_points,
        ZERO_POINTS="p.input3" if operation.has_zero_points else "nullptr",
    )


def packings(workload: Workload, slab_depth: int) -> dict[int, Packing]:
    axes = Problem.of(workload).right_axes
    codes = CodePacking(axes, code_bits(workload), LINE_BYTES // slab_depth)
    return {1: codes, **dict.fromkeys(range(2, workload.operation.arity), BlockPacking(axes))}


def _scale_depth(workload: Workload, slab_depth: int) -> int:
    """The longest runs within a slab that each have one scale."""
    assert isinstance(workload.operation, Matmul)
    return math.gcd(workload.operation.block, slab_depth)
