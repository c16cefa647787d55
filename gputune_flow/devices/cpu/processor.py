"""What this machine's processor is, and how much of it this process may use."""

import math
import os
import platform
from pathlib import Path

from gputune_flow.devices.cpu.levels import X86_LEVELS
from gputune_flow.workloads import DeviceInfo
from gputune_flow.workloads.hardware import VNNI

_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")


def describe() -> DeviceInfo:
    caches = _cache_sizes()
    return DeviceInfo(
        target="cpu",
        name=_cpuinfo("model name") or platform.processor() or platform.machine(),
        architecture=runnable_architectures()[-1],
        units=usable_threads(),
        fast_memory_bytes=caches.get(2, 512 << 10),
        cache_bytes=caches[max(caches)] if caches else 8 << 20,
        extensions=(VNNI,) if VNNI in _cpuinfo("flags").split() else (),
    )


def runnable_architectures() -> list[str]:
    """Those whose binaries run here, the best last."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        return [f"{platform.machine()}-{platform.system()}".lower()]
    present = set(_cpuinfo("flags").replace("_", ".").split())
    return [name for name, level in X86_LEVELS.items() if present.issuperset(level.features)]


def usable_threads() -> int:
    """The processors in the affinity mask, or fewer under a container's CPU quota."""
    has_mask = hasattr(os, "sched_getaffinity")
    allowed = len(os.sched_getaffinity(0)) if has_mask else os.cpu_count() or 1
    quota = cgroup_quota(Path("/sys/fs/cgroup"), _text(Path("/proc/self/cgroup")))
    return max(1, math.floor(min(allowed, quota)))


def cgroup_quota(root: Path, membership: str) -> float:
    """The tightest quota, in processors, on the process's control group or on one above it."""
    quota = math.inf
    for line in membership.splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        own = Path(group.lstrip("/"))
        for part in (own, *own.parents):
            folder = root / ("cpu" if controllers else "") / part
            names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            numbers = [word for name in names for word in _text(folder / name).split()]
            if len(numbers) == 2 and all(word.isdigit() for word in numbers):
                quota = min(quota, int(numbers[0]) / int(numbers[1]))
    return quota


def _cache_sizes() -> dict[int, int]:
    """Bytes by level."""
    listed = ((_text(cache / "level"), _text(cache / "size")) for cache in _CACHES.glob("index*"))
    return {int(level): int(size[:-1]) << 10 for level, size in listed if size.endswith("K")}


def _cpuinfo(field: str) -> str:
    for line in _text(Path("/proc/cpuinfo")).splitlines():
        name, _, value = line.partition(":")
        if name.strip() == field:
            return value.strip()
    return ""


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8").strip()
    except OSError:
        return ""
