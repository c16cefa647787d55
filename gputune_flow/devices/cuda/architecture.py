"""What each generation of GPU can do."""

from gputune_flow.workloads import DeviceInfo

OLDEST_SUPPORTED = 75


def architecture_name(major: int, minor: int) -> str:
    # Hopper's warpgroup instructions need the "a" target.
    return "sm_90a" if (major, minor) == (9, 0) else f"sm_{major}{minor}"


def capability(architecture: str) -> int:
    return int(architecture.removeprefix("sm_").removesuffix("a"))


def runs_on(built_for: str, device: str) -> bool:
    """A cubin runs on later minor versions of its generation, unless it is an "a" build."""
    if built_for.endswith("a"):
        return built_for == device
    built, found = capability(built_for), capability(device)
    return built // 10 == found // 10 and built <= found


def has_tensor_cores(device: DeviceInfo) -> bool:
    return capability(device.architecture) >= 80


def has_float8(architecture: str) -> bool:
    return capability(architecture) >= 89


def has_clusters(device: DeviceInfo) -> bool:
    """Thread block clusters and dependent launch."""
    return capability(device.architecture) >= 90


def has_warpgroups(device: DeviceInfo) -> bool:
    return device.architecture == "sm_90a"
