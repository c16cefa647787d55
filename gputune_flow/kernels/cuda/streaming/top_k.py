"""The best elements of each row, found and sorted by one block."""

import math

from gputune_flow.kernels.c_source import defines, rank_key
from gputune_flow.kernels.cuda import codegen, occupancy
from gputune_flow.kernels.template import Kernel, Knobs, Table, product, select
from gputune_flow.workloads import DeviceInfo, TopK, Workload
from gputune_flow.workloads.sizes import ceil_div, largest

NAME = "top_k"
SOURCES = codegen.sources(NAME, "team_reduce.cuh", "team_scan.cuh")

_ENTRY_BYTES = 16
_LARGEST_SHARED_LIST = 16 << 10  # bytes; a longer list lies in scratch memory


def accepts(workload: Workload, device: DeviceInfo) -> bool:
    return isinstance(workload.operation, TopK)


def space(workload: Workload, device: DeviceInfo) -> Table:
    table = product(threads=(32, 128, 256, 512, 1024), overlap=occupancy.overlaps(device))
    return select(table, table["threads"] <= max(32, largest(workload.inputs[0].shape[-1])))


def features(workload: Workload, device: DeviceInfo, knobs: Table) -> Table:
    threads, slots = knobs["threads"], _slots(workload)
    loads = 34 * ceil_div(workload.inputs[0].shape[-1], threads)
    sorting = slots.bit_length() ** 2 * (20 + 30 * ceil_div(slots, 2 * threads))
    rows = math.prod(workload.shape[:-1]) + 0 * threads
    return occupancy.streaming(device, rows, threads, loads, sorting + 8 * threads)


default = occupancy.least_estimated(space, features)


def kernel(workload: Workload, device: DeviceInfo, knobs: Knobs) -> Kernel:
    assert isinstance(workload.operation, TopK)
    threads, slots, dtype = knobs["threads"], _slots(workload), workload.inputs[0].dtype
    rows, list_bytes = math.prod(workload.shape[:-1]), _ENTRY_BYTES * slots
    spills = list_bytes > _LARGEST_SHARED_LIST
    constants = occupancy.launch_constants(threads, spills) + defines(
        **{"KEY(value)": rank_key("(value)", dtype, workload.operation.largest)},
        KEY_BITS=32 if dtype.startswith("float") else 64,
        SLOTS=slots,
        TEAM=threads,
    )
    shared_bytes = 3 * 8 * threads + (0 if spills else list_bytes)
    launch = occupancy.main_launch(knobs, rows, threads, shared_bytes)
    source = codegen.row_source(NAME, workload, constants)
    return Kernel(source, (launch,), largest(rows) * list_bytes if spills else 0)


def _slots(workload: Workload) -> int:
    """The sorting network takes a power of two."""
    return 1 << (largest(workload.shape[-1]) - 1).bit_length()
