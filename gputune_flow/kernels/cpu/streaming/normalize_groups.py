"""Group norms of images whose channels lie side by side."""

import math
from dataclasses import replace

from gputune_flow.kernels.c_source import defines
from gputune_flow.kernels.cpu import source
from gputune_flow.kernels.cpu.streaming import spans
from gputune_flow.kernels.template import Kernel, Knobs
from gputune_flow.workloads import DeviceInfo, NormalizeGroups, Workload
from gputune_flow.workloads.sizes import ceil_div, largest

NAME = "normalize_groups"
SOURCES = source.sources(f"{NAME}.c", f"{NAME}.py", "spans.py")
_SUMMARY_BYTES = 24
_MOST_PARTS = 32  # each merges the summaries of all

space, default, features = spans.space, spans.default, spans.features


def accepts(workload: Workload, device: DeviceInfo) -> bool:
    return isinstance(workload.operation, NormalizeGroups)


def kernel(workload: Workload, device: DeviceInfo, knobs: Knobs) -> Kernel:
    operation = workload.operation
    assert isinstance(operation, NormalizeGroups)
    (images, pixels, channels), axes = workload.shape, source.Axes.row_major(3)
    parts = min(ceil_div(largest(math.prod(workload.shape[1:])), knobs["grain"]), _MOST_PARTS)
    own = defines(
        PIXELS=pixels,
        CHANNELS=channels,
        GROUP=operation.channels,
        PARTS=parts,
        EPSILON=float(operation.epsilon),
        AT0=f"({axes.offset(workload.inputs[0])})",
    )
    items = dict.fromkeys(("summarise", "compute"), images * parts)
    summaries = largest(images * channels) // operation.channels * parts
    made = source.assemble(SOURCES[0], workload, device, axes, own, items)
    return replace(made, scratch_bytes=_SUMMARY_BYTES * summaries)
