"""The CPU target's templates, the most specialised first."""

from gputune_flow.targets.cpu.kernels import attention, elementwise, gemm, normalize, reduce, window
from gputune_flow.targets.template import Template

TEMPLATES: tuple[Template, ...] = (window, gemm, attention, normalize, reduce, elementwise)
