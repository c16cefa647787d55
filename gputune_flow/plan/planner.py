"""From a bucket's program and a config for each of its tasks to a plan."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise

import networkx as nx

from gputune_flow.bundle.manifest import (
    Address,
    Flag,
    KernelRun,
    Plan,
    SegmentRun,
    Step,
    TensorSpec,
)
from gputune_flow.devices.cpu.processor import usable_threads
from gputune_flow.graph import program as lowered
from gputune_flow.graph.buckets import Bucket
from gputune_flow.graph.program import KernelStep, Pointer, Program, SegmentStep
from gputune_flow.kernels.template import Packing
from gputune_flow.plan.arena import is_relocatable, lay_out
from gputune_flow.plan.kernel_library import KernelLibrary
from gputune_flow.runtime.device_assets import aligned
from gputune_flow.workloads import Config, Operand
from gputune_flow.workloads.operand import POINTER_ALIGNMENT
from gputune_flow.workloads.sizes import Size, Symbol

Configs = Mapping[str, Config]  # by workload key
Choices = Mapping[Bucket, Configs]

# Beside its tasks' configs, a bucket's may have this one, for the plan itself.
ORDER, SIDE_BY_SIDE = "order", Config("side_by_side", ())


class Planner:
    """The arena's layout does not depend on the configs: all kernels share the scratch at its end.

    So one step's kernel can be swapped while the rest of a loaded plan stays as it is.
    """

    def __init__(self, bucket: Bucket, library: KernelLibrary) -> None:
        self.program = bucket.program
        self.layout = lay_out(self.program)
        self._bucket = bucket
        self._is_relocatable = is_relocatable(self.program)
        self._library = library
        self._sizes, self._size_starts = _table_of_sizes(self.program)
        self.scratch_offset = self.layout.size + (
            aligned(4 * len(self._sizes)) if self._sizes else 0
        )

    def plan(self, configs: Configs) -> Plan:
        self._scratch_bytes(configs)  # all start compiling
        # Packing and hashing release the interpreter's lock.
        with ThreadPoolExecutor(min(8, usable_threads())) as threads:
            indices = range(len(self.program.steps))
            steps = list(threads.map(lambda index: self.step(index, configs), indices))
        return self.plan_of(steps, configs)

    def plan_of(self, steps: Sequence[Step], configs: Configs) -> Plan:
        """From what `step` gave for these configs."""
        scratch, after = self._scratch_bytes(configs), list(self.layout.after)
        for earlier, index in pairwise(index for index, size in scratch.items() if size):
            after[index] = tuple(sorted({*after[index], earlier}))
        if side_by_side := configs.get(ORDER) == SIDE_BY_SIDE and self.has_branches:
            after = list(_without_implied(tuple(after)))
        return Plan(
            self._bucket.variant.label,
            tuple(map(self._tensor, self.program.inputs)),
            tuple(map(self._tensor, self.program.outputs)),
            tuple(
                step if step.after == own else replace(step, after=own)
                for step, own in zip(steps, after, strict=True)
            ),
            self.scratch_offset + max(scratch.values(), default=0),
            self._is_relocatable,
            tuple(Symbol(name, span.start, span[-1]) for name, span in self._bucket.box.items()),
            self._bucket.guards,
            self._sizes,
            self.layout.size,
            side_by_side,
        )

    @property
    def has_branches(self) -> bool:
        """Whether it has only kernels of fixed sizes, of which some could run side by side."""
        is_chain = all(at - 1 in after for at, after in enumerate(self.layout.after) if at)
        return not (is_chain or self._sizes or self.program.fallback_nodes)

    def step(self, index: int, configs: Configs) -> Step:
        step = self.program.steps[index]
        if isinstance(step, SegmentStep):
            return self._segment(step, self.layout.after[index])
        return self._kernel(step, configs[step.workload.key], self.layout.after[index])

    def _scratch_bytes(self, configs: Configs) -> dict[int, int]:
        return {
            index: self._library.request(step.workload, configs[step.workload.key]).scratch_bytes
            for index, step in enumerate(self.program.steps)
            if isinstance(step, KernelStep)
        }

    def _kernel(self, step: KernelStep, config: Config, after: tuple[int, ...]) -> KernelRun:
        workload = step.workload
        kernel = self._library.request(workload, config)
        arguments = [
            self._packed_address(pointer, workload.inputs[position], kernel.packings[position])
            if position in kernel.packings
            else self._address(pointer)
            for position, pointer in enumerate(step.inputs)
        ]
        arguments += map(self._address, step.outputs)
        fault = self.program.buffers[step.outputs[-1].buffer].fault
        flag = Flag(len(arguments) - 1, fault) if fault else None
        if step.sizes:
            arguments.append(Address(self.layout.size + self._size_starts[step.sizes]))
        if kernel.scratch_bytes:
            arguments.append(Address(self.scratch_offset))
        binary = self._library.binary(workload, config)
        return KernelRun(
            workload.key, binary, kernel.launches, tuple(arguments), step.nodes, after, flag
        )

    def _segment(self, step: SegmentStep, after: tuple[int, ...]) -> SegmentRun:
        return SegmentRun(
            self._library.weights.segment(step),
            tuple(map(self._tensor, step.inputs)),
            tuple(map(self._tensor, step.outputs)),
            step.capturable,
            step.nodes,
            after,
        )

    def _tensor(self, tensor: lowered.Tensor) -> TensorSpec:
        address = self._address(tensor.pointer) if tensor.pointer else None
        return TensorSpec(tensor.name, tensor.type, tensor.dtype, tensor.shape, address)

    def _address(self, pointer: Pointer) -> Address:
        buffer = self.program.buffers[pointer.buffer]
        if buffer.data is None:
            return Address(self.layout.offsets[pointer.buffer] + pointer.offset)
        return Address(pointer.offset, self._library.weights.plain(buffer))

    def _packed_address(self, pointer: Pointer, operand: Operand, packing: Packing) -> Address:
        buffer = self.program.buffers[pointer.buffer]
        return Address(0, self._library.weights.packed(buffer, pointer.offset, operand, packing))


@lru_cache(maxsize=8)
def _without_implied(after: tuple[tuple[int, ...], ...]) -> list[tuple[int, ...]]:
    """With fewer edges, the driver has less to order between branches."""
    waits = nx.DiGraph((step, earlier) for step, each in enumerate(after) for earlier in each)
    graph = nx.transitive_reduction(waits)
    return [tuple(sorted(graph.adj.get(step, ()))) for step in range(len(after))]


def _table_of_sizes(program: Program) -> tuple[tuple[Size, ...], dict[tuple[Size, ...], int]]:
    """The words that the kernels read, and the byte at which each kernel's own start."""
    words: list[Size] = []
    starts = {}
    for step in program.steps:
        if isinstance(step, KernelStep) and step.sizes and step.sizes not in starts:
            starts[step.sizes] = 4 * len(words)
            words += [*step.sizes, *[0] * (-len(step.sizes) % (POINTER_ALIGNMENT // 4))]
    return tuple(words), starts
