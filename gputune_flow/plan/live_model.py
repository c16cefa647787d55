"""A program on the device whose kernels can be swapped, without loading the rest again."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gputune_flow.bundle.manifest import KernelRun, Plan, Step
from gputune_flow.devices.device import Replay, open_device
from gputune_flow.graph.buckets import Bucket
from gputune_flow.kernels.catalog import overlap_values
from gputune_flow.plan.duel import Timer
from gputune_flow.plan.kernel_library import KernelLibrary
from gputune_flow.plan.planner import Configs, Planner
from gputune_flow.runtime.bound_plan import BoundPlan
from gputune_flow.runtime.device_assets import DeviceAssets, aligned
from gputune_flow.runtime.sizing import PlanFinder
from gputune_flow.runtime.workspace import Workspace
from gputune_flow.workloads import Config, DeviceSpec, Precision

# A sample is several inferences in a row, which hides the host's time to start each.
SAMPLE_SECONDS = 6e-4
MOST_REPLAYS_IN_A_SAMPLE = 16
# Two correct sets of kernels differ by rounding; the build's own verification is the strict one.
AGREEMENT = 2e-2


class LiveModel:
    def __init__(
        self,
        bucket: Bucket,
        library: KernelLibrary,
        assets: DeviceAssets,
        configs: Configs,
        spec: DeviceSpec,
        precision: Precision,
        feed: Mapping[str, Any],
    ) -> None:
        self.library = library
        self.workloads = {workload.key: workload for workload in bucket.program.workloads}
        self.counts = {workload.key: count for workload, count in bucket.program.workloads.items()}
        self._spec = spec
        self._precision = precision
        self._device = open_device(spec)
        self.overlaps = overlap_values(self._device.info)
        self._stream = self._device.new_stream()
        self._assets = assets
        self._planner = Planner(bucket, library)
        self._plan = self._planner.plan(configs)
        self.running_order = [kernel.task for kernel in self._plan.kernels]
        self.has_branches = self._planner.has_branches and spec.traits.has_own_memory
        self._first_configs = configs
        self._latest = dict(configs), self._plan
        self._steps: dict[tuple[int, Config], Step] = {}
        inputs = (feed[tensor.name] for tensor in bucket.program.inputs)
        self._inputs = [
            np.asarray(x, order="C") if isinstance(x, np.ndarray) else x for x in inputs
        ]
        shapes = [np.shape(feed[name]) for name in bucket.variant.input_shapes]
        sizing = PlanFinder([self._plan], most_listed=0).find(tuple(shapes))
        assert sizing is not None
        self._sizing = sizing
        self._load(self._plan)
        self._bind(self._plan.arena_bytes)
        self._expected = self._outputs(self._bound.replay)
        self._is_repeatable = self._agrees(self._bound.replay)
        seconds = max(self._stream.time(self._bound.replay), 1e-9)
        self._replays = min(max(round(SAMPLE_SECONDS / seconds), 1), MOST_REPLAYS_IN_A_SAMPLE)

    def prepare(self, configs: Configs) -> bool:
        """Put these kernels and their weights on the device. True if that voids earlier timers."""
        plan = self._plan_for(configs)
        self._load(plan)
        if has_outgrown := plan.arena_bytes > self._bound.workspace.arena.array.size:
            self._bind(plan.arena_bytes)
        return bool(has_outgrown)

    def timer(self, configs: Configs) -> Timer:
        """For configs that have been prepared. Each call records a new graph."""
        replay = self._bound.graph_of(self._plan_for(configs))

        def sample() -> None:
            for _ in range(self._replays):
                replay()

        return lambda: self._stream.time(sample) / self._replays

    def gives_same_outputs(self, configs: Configs) -> bool:
        """As the first configs did, unless the model is random."""
        replay = self._bound.graph_of(self._plan_for(configs))
        return not self._is_repeatable or self._agrees(replay)

    def _plan_for(self, configs: Configs) -> Plan:
        if configs != self._latest[0]:
            self._latest = dict(configs), self._with_kernels(configs)
        return self._latest[1]

    def _with_kernels(self, configs: Configs) -> Plan:
        steps = list(self._plan.steps)
        for index, step in enumerate(steps):
            if isinstance(step, KernelRun) and configs[step.task] != self._first_configs[step.task]:
                key = (index, configs[step.task])
                if key not in self._steps:
                    self._steps[key] = self._planner.step(index, configs)
                steps[index] = self._steps[key]
        return self._planner.plan_of(steps, configs)

    def _load(self, plan: Plan) -> None:
        self._assets.add_weights(plan.weights, self._stream)
        self._assets.add_binaries(plan.kernels)

    def _bind(self, arena_bytes: int) -> None:
        arena = self._device.allocate(aligned(arena_bytes))
        workspace = Workspace(
            self._spec, self._precision, self._device, self._assets, self._stream, arena
        )
        self._bound = BoundPlan(self._plan, self.library.blobs, workspace)
        self._bound.run(self._inputs, self._sizing, wanted=(), on_device=False)

    def _outputs(self, replay: Replay) -> list[np.ndarray]:
        replay()
        workspace = self._bound.workspace
        return [
            workspace.to_host(address, shape, tensor.dtype).astype(np.float64)
            for tensor, shape in zip(self._plan.outputs, self._sizing.output_shapes, strict=True)
            if (address := workspace.locate(tensor)) and np.dtype(tensor.dtype).kind == "f"
        ]

    def _agrees(self, replay: Replay) -> bool:
        for found, expected in zip(self._outputs(replay), self._expected, strict=True):
            finite = np.isfinite(expected)
            error = np.linalg.norm(found[finite] - expected[finite])
            if not error <= AGREEMENT * np.linalg.norm(expected[finite]):
                return False
        return True
