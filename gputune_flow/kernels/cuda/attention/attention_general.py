"""Attention in float32 arithmetic: any head size, layout and card."""

import math

from gputune_flow.kernels.cuda import occupancy
from gputune_flow.kernels.cuda.attention import attention_mma, running_softmax
from gputune_flow.kernels.template import Kernel, Knobs, Table, product
from gputune_flow.workloads import Attention, DeviceInfo, Workload
from gputune_flow.workloads.sizes import ceil_div, largest

NAME = "attention_general"
SOURCES = running_softmax.sources(NAME)


def accepts(workload: Workload, device: DeviceInfo) -> bool:
    is_attention = isinstance(workload.operation, Attention)
    return is_attention and not attention_mma.takes_whole_chunks(workload, device)


def space(workload: Workload, device: DeviceInfo) -> Table:
    return product(threads=(64, 128, 256, 512), overlap=occupancy.overlaps(device))


def features(workload: Workload, device: DeviceInfo, knobs: Table) -> Table:
    blocks = ceil_div(math.prod(workload.shape[:3]) * 32, knobs["threads"])
    loads = workload.flops / largest(math.prod(workload.shape[:3])) / 32
    return occupancy.streaming(device, blocks, knobs["threads"], loads)


default = occupancy.least_estimated(space, features)


def kernel(workload: Workload, device: DeviceInfo, knobs: Knobs) -> Kernel:
    threads = knobs["threads"]
    constants = occupancy.launch_constants(threads)
    blocks = ceil_div(math.prod(workload.shape[:3]) * 32, threads)
    return Kernel(
        running_softmax.attention_source(NAME, workload, device, 1, constants),
        (occupancy.main_launch(knobs, blocks, threads),),
    )
