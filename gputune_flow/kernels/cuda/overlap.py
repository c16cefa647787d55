"""How a launch overlaps its neighbours. All ways share one binary, so trying another is cheap."""

from dataclasses import replace

from gputune_flow.kernels.cuda.occupancy import RESERVED_SHARED_BYTES, USUAL_OVERLAP, overlaps
from gputune_flow.kernels.template import Kernel
from gputune_flow.workloads import DeviceInfo, Launch
from gputune_flow.workloads.sizes import ceil_div

MOMENTS = 4  # at which the next kernel may start; scalars.cuh lists them
# Added to a moment. Blocks that start early go where there is most room, so two may take one SM
# while others stay idle. With this, each claims over half of an SM's shared memory.
ONE_FOR_EACH_UNIT = MOMENTS


def values_in_a_model(device: DeviceInfo) -> tuple[int, ...]:
    """More than a template's space has: the others only pay beside a different kernel."""
    alone = overlaps(device)
    return tuple(range(1, MOMENTS + ONE_FOR_EACH_UNIT + 1)) if any(alone) else alone


def overlapped(kernel: Kernel, device: DeviceInfo, value: int) -> Kernel:
    """From the kernel that a template made."""
    if not value:
        return kernel
    return replace(kernel, launches=tuple(_launch(x, device, value) for x in kernel.launches))


def _launch(launch: Launch, device: DeviceInfo, value: int) -> Launch:
    size = launch.shared_bytes
    if value > ONE_FOR_EACH_UNIT and launch.grid[0] <= device.units:
        most_for_two = (device.fast_memory_bytes - RESERVED_SHARED_BYTES) // 2
        size = max(size, most_for_two + 1)
    size = ceil_div(size, MOMENTS) * MOMENTS + (value - USUAL_OVERLAP) % MOMENTS
    return replace(launch, shared_bytes=size) if size <= device.fast_memory_bytes else launch
