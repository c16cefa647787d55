"""What a bundle says about itself. docs/bundle-format.md describes the same for people."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field, JsonValue

from gputune_flow.workloads import TARGETS, Config, DeviceInfo, Launch, Precision
from gputune_flow.workloads.element_types import BFLOAT16, FLOAT8
from gputune_flow.workloads.hardware import VNNI
from gputune_flow.workloads.launch import BYTE_MAPS
from gputune_flow.workloads.sizes import Size, Symbol, symbols_in

FORMAT_VERSION = 2
RANGES = "ranges"
KNOWN_FEATURES = frozenset({RANGES, VNNI, BYTE_MAPS, BFLOAT16, FLOAT8})

Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]  # a blob's SHA-256, and its name
Shape = tuple[Size | str | None, ...]


@dataclass(frozen=True)
class Address:
    """A place in the stream's arena, or in a blob of weights."""

    offset: int
    weights: Digest | None = None


@dataclass(frozen=True)
class TensorSpec:
    """A dense row-major tensor. One with no address passes by name, in ONNX Runtime's memory."""

    name: str
    type: str  # as ONNX Runtime spells it, such as "tensor(float)"
    dtype: str | None  # NumPy's name, where it has one
    shape: Shape | None
    address: Address | None = None

    @property
    def is_numeric(self) -> bool:
        return self.type.startswith("tensor(") and self.type != "tensor(string)"


@dataclass(frozen=True)
class StoredModel:
    """An ONNX model whose large tensors are blobs of their own, each named by its digest."""

    graph: Digest
    tensors: tuple[Digest, ...] = ()


@dataclass(frozen=True)
class Fallback:
    name: str
    op_type: str
    reason: str


@dataclass(frozen=True)
class Flag:
    """A byte that a kernel sets to 1 when its input is wrong, and otherwise never touches."""

    argument: int  # which of the kernel's arguments points at it
    message: str


@dataclass(frozen=True)
class KernelRun:
    task: str  # a key of Manifest.tasks
    binary: Digest
    launches: tuple[Launch, ...]
    arguments: tuple[Address, ...]
    nodes: tuple[str, ...]
    after: tuple[int, ...]  # the steps that must have ended before this one starts
    flag: Flag | None = None
    kind: Literal["kernel"] = "kernel"


@dataclass(frozen=True)
class SegmentRun:
    model: StoredModel
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    capturable: bool
    nodes: tuple[Fallback, ...]
    after: tuple[int, ...]
    optimize: bool = False  # whether ONNX Runtime may rewrite the graph
    on_cpu: bool = False  # in its CPU provider, on copies of the tensors, whatever the target
    prefer_nhwc: bool = False  # the CUDA provider's option
    kind: Literal["segment"] = "segment"


Step = Annotated[KernelRun | SegmentRun, Field(discriminator="kind")]


@dataclass(frozen=True)
class Plan:
    """The model for one set of input shapes, or for one bucket of a range of them."""

    label: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    steps: tuple[Step, ...]
    arena_bytes: int
    # It has only kernels, and each input and output has memory that nothing else uses. So the
    # kernels can be pointed at the caller's arrays instead.
    relocatable: bool = False
    dims: tuple[Symbol, ...] = ()  # the sizes that it takes of each open dimension
    guards: tuple[Size, ...] = ()  # it takes only sizes at which each is 0
    # Before each run, these are worked out and stored as int32 at `sizes_offset` in the arena.
    sizes: tuple[Size, ...] = ()
    sizes_offset: int = 0
    side_by_side: bool = False  # it has only kernels, and is faster if each waits only for `after`

    @property
    def kernels(self) -> list[KernelRun]:
        return [step for step in self.steps if isinstance(step, KernelRun)]

    @property
    def segments(self) -> list[SegmentRun]:
        return [step for step in self.steps if isinstance(step, SegmentRun)]

    @property
    def launch_count(self) -> int:
        """Of one inference, without what ONNX Runtime launches inside segments."""
        return sum(len(kernel.launches) for kernel in self.kernels)

    @property
    def launch_order(self) -> list[tuple[int, ...]]:
        """For each of the kernels' launches, those that it waits for."""
        order: list[tuple[int, ...]] = []
        ends: list[int] = []
        for kernel in self.kernels:
            awaited = [ends[step] for step in kernel.after] if self.side_by_side else ends[-1:]
            for _ in kernel.launches:
                order.append(tuple(awaited))
                awaited = [len(order) - 1]
            ends += awaited
        return order

    @property
    def weights(self) -> list[Digest]:
        """In the order that they are first read."""
        tensors = [*(x for segment in self.segments for x in segment.inputs), *self.outputs]
        addresses = [address for kernel in self.kernels for address in kernel.arguments]
        addresses += [tensor.address for tensor in tensors if tensor.address]
        return list(dict.fromkeys(address.weights for address in addresses if address.weights))


@dataclass(frozen=True)
class StoredTask:
    """For reports; running needs none of it."""

    workload: str  # Workload.to_json
    config: Config


@dataclass(frozen=True)
class Source:
    name: str
    location: str
    sha256: str  # of the file together with its external data


@dataclass(frozen=True)
class ModelMetadata:
    """What the source model says of itself, by ONNX Runtime's names."""

    producer_name: str = ""
    graph_name: str = ""
    graph_description: str = ""
    domain: str = ""
    description: str = ""
    version: int = 0
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Versions:
    gputune: str
    driver: str
    compiler: str
    onnxruntime: str


@dataclass(frozen=True)
class StoredValue:
    """An array in NumPy's .npy format, a sequence of values, or a map as its keys and values."""

    kind: Literal["array", "sequence", "map"]
    array: Digest | None = None
    items: tuple["StoredValue", ...] = ()

    def blobs(self) -> Iterator[Digest]:
        if self.array:
            yield self.array
        for item in self.items:
            yield from item.blobs()


@dataclass(frozen=True)
class StoredCheck:
    label: str
    inputs: dict[str, StoredValue]
    outputs: dict[str, StoredValue]
    extras: dict[str, StoredValue]
    criteria: dict[str, JsonValue]


@dataclass(frozen=True)
class Manifest:
    source: Source
    versions: Versions
    device: DeviceInfo
    gpu_share: int
    precision: Precision
    inputs: tuple[TensorSpec, ...]  # over all plans: a dimension that varies is a name or None
    outputs: tuple[TensorSpec, ...]
    plans: Annotated[tuple[Plan, ...], Field(min_length=1)]
    tasks: dict[str, StoredTask]
    shape_sets: dict[str, dict[str, tuple[Size, ...]]]  # by label: the inputs' shapes, uncut
    features: tuple[str, ...] = ()  # what a reader must know of, to run it
    copier: Digest | None = None  # a binary that makes many copies at once; a reader may ignore it
    any_shape: Plan | None = None  # the original model as one segment, for all other shapes
    checks: tuple[StoredCheck, ...] = ()
    about: ModelMetadata = field(default_factory=ModelMetadata)
    floats: Precision | None = None  # of what is not quantised, where `precision` does not say
    format_version: int = FORMAT_VERSION

    @property
    def float_precision(self) -> Precision:
        return self.floats or TARGETS[self.device.target].floats_at(self.precision)

    @property
    def instruction_set(self) -> str:
        """The architecture, and after a + each extension of it that the kernels use."""
        used = (name for name in self.device.extensions if name in self.features)
        return "+".join((self.device.architecture, *used))

    @property
    def all_plans(self) -> tuple[Plan, ...]:
        return (*self.plans, self.any_shape) if self.any_shape else self.plans

    @property
    def dims(self) -> dict[str, range | tuple[int, ...]]:
        """A range, where it was built for one and has no gaps."""
        spans: dict[str, set[range]] = defaultdict(set)
        for dim in (dim for plan in self.plans for dim in plan.dims):
            spans[dim.name].add(dim.sizes)
        ranged = {
            x.name for each in self.shape_sets.values() for x in symbols_in((*each.values(),))
        }
        found: dict[str, range | tuple[int, ...]] = {}
        for name, each in spans.items():
            sizes = tuple(sorted(set().union(*each)))
            whole = range(sizes[0], sizes[-1] + 1)
            found[name] = whole if name in ranged and len(whole) == len(sizes) else sizes
        return found

    def blobs(self) -> list[Digest]:
        """Every blob that it names, once."""
        named: list[Digest] = [self.copier] if self.copier else []
        for plan in self.all_plans:
            named += [*plan.weights, *(kernel.binary for kernel in plan.kernels)]
            for segment in plan.segments:
                named += [segment.model.graph, *segment.model.tensors]
        for check in self.checks:
            for value in (*check.inputs.values(), *check.outputs.values(), *check.extras.values()):
                named += value.blobs()
        return list(dict.fromkeys(named))
