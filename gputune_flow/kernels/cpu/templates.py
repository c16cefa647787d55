"""The CPU target's templates, the most specialised first."""

from gputune_flow.kernels.cpu.products import attention, gemm, recurrence, winograd
from gputune_flow.kernels.cpu.streaming import (
    elementwise,
    normalize,
    normalize_groups,
    reduce,
    scan,
    scatter,
    top_k,
    window,
)
from gputune_flow.kernels.template import Template

TEMPLATES: tuple[Template, ...] = (
    window,
    winograd,
    gemm,
    attention,
    recurrence,
    normalize,
    normalize_groups,
    reduce,
    scan,
    top_k,
    scatter,
    elementwise,
)
