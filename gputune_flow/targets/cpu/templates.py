"""The CPU target's templates, the most specialised first."""

from gputune_flow.targets.cpu.kernels import (
    attention,
    elementwise,
    gemm,
    normalize,
    reduce,
    window,
    winograd,
)
from gputune_flow.targets.template import Template

TEMPLATES: tuple[Template, ...] = (
    window,
    winograd,
    gemm,
    attention,
    normalize,
    reduce,
    elementwise,
)
