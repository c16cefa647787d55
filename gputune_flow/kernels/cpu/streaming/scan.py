"""Running sums, a row at a time, or many that lie side by side."""

from gputune_flow.kernels.c_source import defines
from gputune_flow.kernels.cpu import source
from gputune_flow.kernels.cpu.streaming import spans
from gputune_flow.kernels.template import Kernel, Knobs
from gputune_flow.workloads import DeviceInfo, Scan, Workload

NAME = "scan"
SOURCES = source.sources("scan.c", "scan.py", "spans.h", "spans.py")

_WIDEST = 512  # sums at once; they stay in the first cache

space, default, features = spans.space, spans.default, spans.features


def accepts(workload: Workload, device: DeviceInfo) -> bool:
    return isinstance(workload.operation, Scan)


def kernel(workload: Workload, device: DeviceInfo, knobs: Knobs) -> Kernel:
    assert isinstance(workload.operation, Scan)
    *others, last = range(len(workload.shape))
    strides = workload.inputs[0].strides
    beside = [axis for axis in others if strides[axis] == 1 and workload.shape[axis] != 1][-1:]
    own = defines(
        ACROSS=bool(beside),
        EXCLUSIVE=workload.operation.exclusive,
        REVERSE=workload.operation.reverse,
        TOTAL="double" if workload.result_type == "float" else "int64",
    )
    if not beside:
        return spans.row_kernel(SOURCES[0], workload, device, knobs, own)
    axes = source.Axes((*(axis for axis in others if axis not in beside), last), tuple(beside))
    length = workload.shape[last]
    return spans.row_kernel(SOURCES[0], workload, device, knobs, own, _WIDEST, axes, length)
