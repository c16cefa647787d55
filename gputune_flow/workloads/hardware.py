"""Which device to open, and what it turned out to be."""

from dataclasses import dataclass
from typing import Literal

TargetName = Literal["cuda", "cpu"]


@dataclass(frozen=True)
class DeviceSpec:
    target: TargetName
    index: int = 0  # CUDA's ordinal, after CUDA_VISIBLE_DEVICES
    share: int = 100  # percent of the GPU's SMs


@dataclass(frozen=True)
class DeviceInfo:
    target: TargetName
    name: str
    architecture: str  # what the compiler builds for, such as sm_90a
    units: int  # usable SMs, or threads
    fast_memory_bytes: int  # the most shared memory for one block, or one core's L2
    cache_bytes: int  # the last-level cache

    @property
    def key(self) -> str:
        """Timings are comparable between devices with the same key."""
        return f"{self.name}/{self.architecture}/{self.units}"
