"""The CUDA templates, the most specialised first."""

from gputune_flow.targets.cuda.kernels import (
    attention_general,
    attention_mma,
    elementwise,
    gemm_general,
    gemm_mma,
    gemm_wgmma,
    normalize,
    reduce,
    window,
)
from gputune_flow.targets.template import Template

TEMPLATES: tuple[Template, ...] = (
    window,
    gemm_wgmma,
    gemm_mma,
    gemm_general,
    attention_mma,
    attention_general,
    normalize,
    reduce,
    elementwise,
)
