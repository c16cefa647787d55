"""Buckets on the device, for the stages that measure in the whole model."""

from contextlib import ExitStack
from functools import cached_property

from gputune_flow.bundle.memory_blobs import MemoryBlobs
from gputune_flow.devices.device import open_device
from gputune_flow.graph.buckets import Bucket, distinct_tasks
from gputune_flow.measure.compile_pool import CompilePool
from gputune_flow.ort.sessions import SessionError
from gputune_flow.pipeline.extract import Extracted
from gputune_flow.plan.alternatives import Ranking
from gputune_flow.plan.kernel_library import KernelLibrary
from gputune_flow.plan.live_model import LiveModel
from gputune_flow.plan.planner import Configs
from gputune_flow.plan.whole_model_pass import PassResult, whole_model_pass
from gputune_flow.runtime.device_assets import DeviceAssets
from gputune_flow.runtime.segment import SegmentError
from gputune_flow.search.results import Results
from gputune_flow.source import user_inputs
from gputune_flow.source.inputs import inputs_at
from gputune_flow.source.shapes.box import volume
from gputune_flow.workloads import DeviceSpec

SHORTEST_PASS = 2.0  # seconds; with less, loading the bucket would take most of them


class LiveModels(ExitStack):
    """All use one copy of the weights and binaries."""

    def __init__(self, extracted: Extracted, spec: DeviceSpec, results: Results) -> None:
        super().__init__()
        self.results = results
        self._extracted, self._spec = extracted, spec
        self.last_passes: dict[Bucket, PassResult] = {}  # of those that made a trial
        self.trials = 0  # of all passes

    def load(self, bucket: Bucket, configs: Configs, seed: int) -> LiveModel | None:
        """At the bucket's middle size. None if a segment fails: the build moves or reports that."""
        variant, extracted = bucket.variant, self._extracted
        given = user_inputs(extracted.source, variant, extracted.options.inputs)
        points = sorted(variant.points(bucket.box), key=volume)
        feed = inputs_at(variant, points[len(points) // 2], given[:1], seed)
        try:
            return LiveModel(bucket, *self._shared, configs, self._spec, extracted.mix.floats, feed)
        except (SegmentError, SessionError):
            return None

    def rankings(self, bucket: Bucket) -> dict[str, Ranking]:
        """By workload key, the heaviest task first."""
        tasks = distinct_tasks([bucket])
        histories = self.results.histories(tasks)
        ranked = {
            task: [(each.config, each.seconds) for each in histories[task.workload.key].ranked()]
            for task in tasks
        }
        weights = {task: task.count * each[0][1] for task, each in ranked.items() if each}
        ordered = sorted(tasks, key=lambda task: -weights.get(task, 0.0))
        return {task.workload.key: ranked[task] for task in ordered}

    def improve(
        self, bucket: Bucket, model: LiveModel, start: Configs, resumed: Configs, deadline: float
    ) -> PassResult:
        """A pass in the whole model. It goes on from this bucket's last one, if there was one."""
        if last := self.last_passes.get(bucket):
            resumed = last.configs
        result = whole_model_pass(model, start, resumed, self.rankings(bucket), deadline)
        if result.trials:
            self.last_passes[bucket] = result
        self.trials += result.trials
        return result

    @cached_property
    def _shared(self) -> tuple[KernelLibrary, DeviceAssets]:
        device = self.results.device
        pool = self.enter_context(CompilePool(self._spec.target, device.architecture))
        library = KernelLibrary(device, pool, MemoryBlobs())
        return library, DeviceAssets(open_device(self._spec), library.blobs)
