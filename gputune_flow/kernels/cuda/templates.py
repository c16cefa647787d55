"""The CUDA templates, the most specialised first."""

from gputune_flow.kernels.cuda.attention import (
    attention_general,
    attention_mma,
    attention_short,
    attention_wgmma,
)
from gputune_flow.kernels.cuda.gemm import (
    few_channels,
    gemm_code_vector,
    gemm_general,
    gemm_mma,
    gemm_strips,
    gemm_teams,
    gemm_vector,
    gemm_wgmma,
    wider_channels,
)
from gputune_flow.kernels.cuda.patches import patches_general, patches_mma
from gputune_flow.kernels.cuda.recurrence import recurrence
from gputune_flow.kernels.cuda.streaming import (
    elementwise,
    normalize,
    normalize_groups,
    normalize_parts,
    reduce,
    scan,
    scatter,
    top_k,
    window,
)
from gputune_flow.kernels.template import Template

TEMPLATES: tuple[Template, ...] = (
    window,
    *wider_channels.NARROW_GROUPS,
    gemm_teams,
    gemm_code_vector,
    gemm_wgmma,
    gemm_strips,
    *wider_channels.PADDED_CHANNELS,
    gemm_mma,
    few_channels,
    gemm_vector,
    gemm_general,
    patches_mma,
    patches_general,
    attention_short,
    attention_wgmma,
    attention_mma,
    attention_general,
    recurrence,
    normalize_parts,
    normalize,
    normalize_groups,
    reduce,
    scan,
    top_k,
    scatter,
    elementwise,
)
