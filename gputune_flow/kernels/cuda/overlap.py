"""How a launch overlaps its neighbours. All ways share one binary, so trying another is cheap."""

from dataclasses import replace

from gputune_flow.kernels.cuda.occupancy import RESERVED_SHARED_BYTES, USUAL_OVERLAP, overlaps
from gputune_flow.kernels.template import Kernel
from gputune_flow.workloads import DeviceInfo, Launch
from gputune_flow.workloads.sizes import ceil_div

MOMENTS = 4  # at which the next kernel may start; scalars.cuh lists them
# Blocks that start early go where there is most room, so two may take one SM while others stay
# idle. Either cure, or both, may be added to a moment. With the first, each block claims over half
# of an SM's shared memory. With the second, over a third, and placeholders take the other SMs, so
# that the next kernel finds the same room on each.
ONE_FOR_EACH_UNIT, ON_EVERY_UNIT = MOMENTS, 2 * MOMENTS
_LARGEST_EVEN_CLUSTER = 2  # larger ones leave some SMs of each group over


def values_in_a_model(device: DeviceInfo) -> tuple[int, ...]:
    """More than a template's space has: the others only pay beside a different kernel."""
    alone = overlaps(device)
    return tuple(range(1, MOMENTS + ONE_FOR_EACH_UNIT + ON_EVERY_UNIT + 1)) if any(alone) else alone


def overlapped(kernel: Kernel, device: DeviceInfo, value: int) -> Kernel:
    """From the kernel that a template made."""
    if not value:
        return kernel
    launches = (_launch(each, device, value, kernel.takes_placeholders) for each in kernel.launches)
    return replace(kernel, launches=tuple(launches))


def _launch(launch: Launch, device: DeviceInfo, value: int, takes_placeholders: bool) -> Launch:
    size, (blocks, *_), (cluster, *_) = launch.shared_bytes, launch.grid, launch.cluster
    cures = value - 1 if blocks <= device.units else 0
    if cures & ONE_FOR_EACH_UNIT:
        size = max(size, _too_much_for(2, device))
    if cures & ON_EVERY_UNIT and takes_placeholders and cluster <= _LARGEST_EVEN_CLUSTER:
        size = max(size, _too_much_for(3, device))
        launch = replace(launch, grid=(device.units // cluster * cluster, 1, 1))
    size = ceil_div(size, MOMENTS) * MOMENTS + (value - USUAL_OVERLAP) % MOMENTS
    return replace(launch, shared_bytes=size) if size <= device.fast_memory_bytes else launch


def _too_much_for(blocks: int, device: DeviceInfo) -> int:
    """The least shared memory of which so many blocks do not fit one SM."""
    return (device.fast_memory_bytes + RESERVED_SHARED_BYTES) // blocks - RESERVED_SHARED_BYTES + 1
