"""Where gemm_lane_results.cuh stores a tile, and in runs of how many columns."""

from typing import Any

import numpy as np

from gputune_flow.kernels.cuda.gemm.gemm_operands import Problem
from gputune_flow.kernels.cuda.gemm.gemm_results import Settings, rows_are_neighbours
from gputune_flow.workloads import Workload
from gputune_flow.workloads.sizes import ceil_div

SHARED_FILES = ("gemm_lane_results.cuh", "gemm_lane_results.py")
# Of a warpgroup. With more, the registers do not hold all inputs of the epilogue.
_MOST_COLUMNS, _MOST_INTEGER_COLUMNS = 64, 32
_FEWEST_SENT_ROWS = 33  # all 64 are sent
_MOST_REPACKED_BYTES = 6 << 20  # a bundle's other shapes may need a second copy, in another order


def direct_run(workload: Workload, knobs: Settings) -> Any:
    """The longest run that spreads best over the blocks of a split, or 0 for gemm_results.cuh.

    Only a run of 2 needs no packing of its own, which the buckets of a range should not have. Its
    short stores pay only where it spares a split its barriers.
    """
    problem, split = Problem.of(workload), knobs["split"]
    columns = knobs["block_columns"] // knobs["warps_across"]
    applies = columns <= (_MOST_INTEGER_COLUMNS if workload.result_type == "int" else _MOST_COLUMNS)
    applies &= (split == 1) | (knobs["block_rows"] >= _FEWEST_SENT_ROWS)
    applies &= not workload.reads_moments and not rows_are_neighbours(workload, problem)
    chosen, fewest_owned = 0 * columns, columns
    is_small = workload.inputs[1].distinct_bytes <= _MOST_REPACKED_BYTES
    for run in (2, 4, 8) if is_small and not workload.shares_weights else (2,):
        owned = ceil_div(columns // (4 * run), split) * run
        fits = applies & (columns % (4 * run) == 0) & (problem.columns % (4 * run) == 0)
        fits &= (owned <= fewest_owned) & ((run > 2) | (split > 1))
        chosen, fewest_owned = np.where(fits, run, chosen), np.where(fits, owned, fewest_owned)
    return chosen
