"""Elementwise work, in the order that the first output lies in memory."""

from gputune_flow.targets.cpu.kernels import source, spans
from gputune_flow.targets.template import Kernel, Knobs
from gputune_flow.workloads import DeviceInfo, Workload

NAME = "elementwise"
SOURCES = source.sources("elementwise.c", "elementwise.py", "spans.h", "spans.py")

space, default, features = spans.space, spans.default, spans.features


def accepts(workload: Workload, device: DeviceInfo) -> bool:
    return workload.kind == "elementwise"


def kernel(workload: Workload, device: DeviceInfo, knobs: Knobs) -> Kernel:
    axes = spans.memory_order(workload, workload.outputs[0])
    cut = spans.Spans.of(workload, axes, 4096, knobs["grain"])
    text = source.assemble(SOURCES[0], workload, device, axes, cut.defines())
    return Kernel(text, (source.launch("compute", cut.items),))
