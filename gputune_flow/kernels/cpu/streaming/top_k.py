"""The best elements of each row, kept in a heap or sorted by radix."""

import math
from dataclasses import replace

from gputune_flow.kernels.c_source import defines, rank_key
from gputune_flow.kernels.cpu import source
from gputune_flow.kernels.cpu.streaming import spans
from gputune_flow.kernels.template import Kernel, Knobs
from gputune_flow.workloads import DeviceInfo, TopK, Workload
from gputune_flow.workloads.sizes import largest

NAME = "top_k"
SOURCES = source.sources("top_k.c", "top_k.py", "spans.h", "spans.py")

_ENTRY_BYTES = 16
_FEWEST_FOR_RADIX = 256

space, default, features = spans.space, spans.default, spans.features


def accepts(workload: Workload, device: DeviceInfo) -> bool:
    return isinstance(workload.operation, TopK)


def kernel(workload: Workload, device: DeviceInfo, knobs: Knobs) -> Kernel:
    assert isinstance(workload.operation, TopK)
    key = rank_key("(value)", workload.inputs[0].dtype, workload.operation.largest)
    kept = workload.shape[-1]
    sorts = kept == workload.inputs[0].shape[-1] and largest(kept) >= _FEWEST_FOR_RADIX
    own = defines(SORTS=sorts, **{"KEY(value)": key})
    made = spans.row_kernel(SOURCES[0], workload, device, knobs, own)
    entries = (2 if sorts else 1) * largest(math.prod(workload.shape))
    return replace(made, scratch_bytes=_ENTRY_BYTES * entries)
