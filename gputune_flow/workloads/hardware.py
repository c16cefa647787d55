"""Which device to open, and what it turned out to be."""

from dataclasses import dataclass
from typing import Literal

from gputune_flow.workloads.element_types import FLOAT8

TargetName = Literal["cuda", "cpu"]
# With fp8, int8 or int4, only products have it; all else is in the target's fastest floats.
# With fastest, each product has the one that a build measures to be best for it.
Precision = Literal["fp32", "tf32", "fp16", "bf16", "fp8", "int8", "int4", "fastest"]
TypePairs = tuple[tuple[str, str], ...]

# With the weights' type.
QUANTIZED_PRECISIONS: dict[Precision, str] = {"fp8": FLOAT8, "int8": "int8", "int4": "uint4"}
FLOATS_BY_EXACTNESS: tuple[Precision, ...] = ("bf16", "fp16", "tf32", "fp32")
HALF_TYPES: dict[Precision, str] = {"fp16": "float16", "bf16": "bfloat16"}  # what they store
ROUNDED_BLOCKS = "rounded"  # as a product's left side: floats that it rounds to 8 bits in blocks
VNNI = "avx512_vnni"  # the extension of x86-64-v4 that multiplies bytes


@dataclass(frozen=True)
class Pace:
    """Of a kind of device, within a factor of a few."""

    launch_seconds: float
    flops_a_second: float
    bytes_a_second: float


GPU_PACE = Pace(2e-6, 1e14, 1e12)


@dataclass(frozen=True)
class Target:
    """What a kind of device can do. Outside kernels/ and devices/, ask this and not its name."""

    precisions: tuple[Precision, ...]  # of floats; first, what ONNX Runtime uses for float32
    has_own_memory: bool  # arrays are copied to it, and a kernel cannot damage its process
    uses_host_cores: bool  # other work on the host disturbs its timings, and is disturbed
    provider: str  # ONNX Runtime's
    unit: str
    # Beside floats, the element types that its products take: the left side's and the right's.
    # A left side of float32 stands for the floats of any precision.
    quantized_products: TypePairs
    pace: Pace
    gives_row_values: bool = False  # epilogues may read the ROW_MOMENTS and the ROW_RANGE
    takes_conv_then_window: bool = False

    @property
    def floats_by_speed(self) -> tuple[Precision, ...]:
        """bf16 must be asked for: it is the least exact, and not always faster."""
        return tuple(x for x in FLOATS_BY_EXACTNESS if x in self.precisions and x != "bf16")

    @property
    def quantized_precisions(self) -> tuple[Precision, ...]:
        weights = {right for _, right in self.quantized_products}
        return tuple(name for name, dtype in QUANTIZED_PRECISIONS.items() if dtype in weights)

    def takes(self, precision: Precision) -> bool:
        return precision in (*self.precisions, *self.quantized_precisions, "fastest")

    def floats_at(self, precision: Precision) -> Precision:
        return precision if precision in self.precisions else self.floats_by_speed[0]


_OF_INTEGERS = (("uint8", "int8"), ("float32", "uint8"), ("float32", "uint4"))
_CUDA_PRODUCTS = (*_OF_INTEGERS, (FLOAT8, FLOAT8))
_CPU_PRODUCTS = (*_OF_INTEGERS, (ROUNDED_BLOCKS, "uint8"), (ROUNDED_BLOCKS, "uint4"))

TARGETS: dict[TargetName, Target] = {
    "cuda": Target(
        ("tf32", "fp16", "fp32", "bf16"),
        True,
        False,
        "CUDAExecutionProvider",
        "SM",
        _CUDA_PRODUCTS,
        GPU_PACE,
        gives_row_values=True,
        takes_conv_then_window=True,
    ),
    "cpu": Target(
        ("fp32", "bf16"),
        False,
        True,
        "CPUExecutionProvider",
        "thread",
        _CPU_PRODUCTS,
        Pace(2e-6, 2e11, 3e10),
    ),
}


@dataclass(frozen=True)
class DeviceSpec:
    target: TargetName
    index: int = 0  # CUDA's ordinal, after CUDA_VISIBLE_DEVICES
    share: int = 100  # percent of the GPU's SMs

    @property
    def traits(self) -> Target:
        return TARGETS[self.target]


@dataclass(frozen=True)
class DeviceInfo:
    target: TargetName
    name: str
    architecture: str  # what the compiler builds for, such as sm_90a
    units: int  # usable SMs, or threads
    fast_memory_bytes: int  # the most shared memory for one block, or one core's L2
    cache_bytes: int  # the last-level cache
    largest_cluster: int = 8  # in blocks; fewer on a small part of a GPU
    extensions: tuple[str, ...] = ()  # instructions beyond the architecture, which few kernels use

    @property
    def key(self) -> str:
        """Timings are comparable between devices with the same key."""
        return f"{self.name}/{self.architecture}/{self.units}"
