"""The refine stage: from the records to the configs that a build uses."""

import hashlib
import time
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property

from gputune_flow.bundle.blobs import MemoryBlobs
from gputune_flow.devices.device import open_device
from gputune_flow.errors import GputuneError
from gputune_flow.graph.buckets import Bucket, distinct_tasks
from gputune_flow.graph.program import KernelStep, Program
from gputune_flow.kernels.catalog import default_config
from gputune_flow.measure.compile_pool import CompilePool
from gputune_flow.options import TuningOptions
from gputune_flow.ort.sessions import SessionError
from gputune_flow.pipeline.extract import Extracted
from gputune_flow.pipeline.tune import time_budget
from gputune_flow.plan.kernel_library import KernelLibrary
from gputune_flow.plan.live_model import LiveModel
from gputune_flow.plan.planner import Choices, Configs
from gputune_flow.plan.whole_model_pass import (
    PassResult,
    Ranking,
    has_alternatives,
    whole_model_pass,
)
from gputune_flow.records.entries import ModelChoice
from gputune_flow.records.store import open_store
from gputune_flow.runtime.device_assets import DeviceAssets
from gputune_flow.runtime.segment import SegmentError
from gputune_flow.search.budget import SEARCH_SHARE
from gputune_flow.search.exact_checks import check_untried_codes
from gputune_flow.search.results import (
    best_configs,
    ranked_configs,
    records_basis,
    unworkable_tasks,
)
from gputune_flow.source import Variant, user_inputs
from gputune_flow.source.inputs import inputs_at
from gputune_flow.source.shapes.box import volume
from gputune_flow.workloads import Config, DeviceInfo, DeviceSpec, Precision, Task

_SHORTEST_PASS = 2.0  # seconds; with less, loading the bucket would take most of them


@dataclass(frozen=True)
class Refined:
    extracted: Extracted  # build from this: in it, tasks with no working kernel have fallen back
    configs: dict[str, Config]  # for every task: its best alone
    choices: Choices  # what each bucket takes instead
    new_trials: int
    seconds: float
    # The latency without and with those choices, over the buckets that were timed, if any.
    before_ms: float | None
    after_ms: float | None


def refine_seconds(options: TuningOptions | None, extracted: Extracted, spent: float) -> float:
    """What the pass in the whole model may take, after a search of `spent` seconds."""
    whole = time_budget(options, extracted.target, len(extracted.tasks)) if options else 0.0
    return max(0.0, min(whole - spent, 2 * (1 - SEARCH_SHARE) * whole))


def refine(
    extracted: Extracted, spec: DeviceSpec, tuning_options: TuningOptions | None, seconds: float
) -> Refined:
    """Each task's best record, then what wins in the whole model.

    Choices are stored, and reused until the records change. With no options, none is measured.
    """
    started = time.monotonic()
    device = open_device(spec).info
    check_untried_codes(extracted.tasks, spec, device)
    extracted = _without_unworkable_tasks(extracted, device)
    best = best_configs(extracted.tasks, device)
    alone = {
        task.workload.key: best.get(task.workload.key) or default_config(task.workload, device)
        for task in extracted.tasks
    }
    results = {}
    pending = sorted(extracted.buckets, key=lambda bucket: -bucket.share * bucket.rough_seconds)
    with ExitStack() as stack:
        chooser = _Chooser(extracted, spec, device, stack)
        for done, bucket in enumerate(pending):
            now = time.monotonic()
            left = started + seconds - now
            deadline = now + min(left, max(left / (len(pending) - done), _SHORTEST_PASS))
            results[bucket] = chooser.choose(bucket, alone, tuning_options, deadline)
    choices = {bucket: _changes(result.configs, alone) for bucket, result in results.items()}
    timed = [(x.share, each) for x, each in results.items() if each.before_seconds]
    return Refined(
        extracted,
        alone,
        choices,
        new_trials=sum(result.trials for result in results.values()),
        seconds=time.monotonic() - started,
        before_ms=sum(1e3 * share * (x.before_seconds or 0) for share, x in timed) or None,
        after_ms=sum(1e3 * share * (x.after_seconds or 0) for share, x in timed) or None,
    )


@dataclass
class _Chooser:
    extracted: Extracted
    spec: DeviceSpec
    device: DeviceInfo
    stack: ExitStack

    def choose(
        self, bucket: Bucket, alone: Configs, options: TuningOptions | None, deadline: float
    ) -> PassResult:
        tasks = distinct_tasks([bucket])
        start = {task.workload.key: alone[task.workload.key] for task in tasks}
        mix = self.extracted.mix
        structure = structure_of(bucket.program, mix.other_layers or mix.floats)
        basis = records_basis(tasks, self.device)
        with open_store() as store:
            stored = store.model_choice(structure, self.device.key)
        known = None
        if stored and stored.details["basis"] == basis and not (options and options.retune):
            details = stored.details
            known = PassResult(start | stored.configs, 0, details["before"], details["after"])
        unmeasured = known or PassResult(start, 0, None, None)
        if options is None or (known and not options.keep_searching):
            return unmeasured
        result = self._measure(bucket, start, unmeasured.configs, options.seed, deadline)
        if result is None or not result.trials:  # not stored, so that a later run makes up for it
            return unmeasured
        details = {"basis": basis, "before": result.before_seconds, "after": result.after_seconds}
        changed = _changes(result.configs, alone)
        choice = ModelChoice(
            model=structure, device=self.device.key, configs=changed, details=details
        )
        with open_store() as store:
            store.add([self.device, choice])
        return result

    @cached_property
    def _shared(self) -> tuple[KernelLibrary, DeviceAssets]:
        """All buckets use one copy of the weights and binaries."""
        pool = self.stack.enter_context(CompilePool(self.spec.target, self.device.architecture))
        library = KernelLibrary(self.device, pool, MemoryBlobs())
        return library, DeviceAssets(open_device(self.spec), library.blobs)

    def _measure(
        self, bucket: Bucket, start: Configs, resumed: Configs, seed: int, deadline: float
    ) -> PassResult | None:
        if time.monotonic() >= deadline:
            return None
        rankings = _heaviest_first(distinct_tasks([bucket]), self.device)
        if not has_alternatives(start, rankings):
            return None
        variant, extracted = bucket.variant, self.extracted
        given = user_inputs(extracted.source, variant, extracted.options.inputs)
        points = sorted(variant.points(bucket.box), key=volume)
        feed = inputs_at(variant, points[len(points) // 2], given[:1], seed)
        try:
            model = LiveModel(bucket, *self._shared, start, self.spec, extracted.mix.floats, feed)
        except (SegmentError, SessionError):  # the build moves that segment, or reports it
            return None
        return whole_model_pass(model, start, resumed, rankings, deadline)


def _changes(configs: Configs, alone: Configs) -> dict[str, Config]:
    return {key: config for key, config in configs.items() if config != alone[key]}


def _heaviest_first(tasks: list[Task], device: DeviceInfo) -> dict[str, Ranking]:
    rankings = {
        task: [(each.config, each.seconds) for each in ranked_configs(task, device)]
        for task in tasks
    }
    weights = {task: task.count * ranked[0][1] for task, ranked in rankings.items() if ranked}
    ordered = sorted(tasks, key=lambda task: -weights.get(task, 0.0))
    return {task.workload.key: rankings[task] for task in ordered}


def structure_of(program: Program, precision: Precision) -> str:
    """The same for the same graph and shapes, whatever its weights and names."""
    digest = hashlib.sha256(precision.encode())
    writers: dict[int, list[int]] = defaultdict(list)
    for index, step in enumerate(program.steps):
        if isinstance(step, KernelStep):
            sources = [writers[pointer.buffer][-1:] for pointer in step.inputs]
            digest.update(repr((step.workload.key, sources)).encode())
            for pointer in step.outputs:
                writers[pointer.buffer].append(index)
        else:
            shapes = [tensor.shape for tensor in (*step.inputs, *step.outputs)]
            digest.update(repr(([node.op_type for node in step.nodes], shapes)).encode())
    return digest.hexdigest()[:32]


def _without_unworkable_tasks(extracted: Extracted, device: DeviceInfo) -> Extracted:
    """Lowers the model again, with the nodes of such tasks left to ONNX Runtime."""
    source = extracted.source
    refused: dict[Variant, dict[str, str]] = {variant: {} for variant in source.variants}
    while unworkable := unworkable_tasks(extracted.tasks, device):
        count = sum(map(len, refused.values()))
        for bucket in extracted.buckets:
            for step in bucket.program.steps:
                if isinstance(step, KernelStep) and (why := unworkable.get(step.workload.key)):
                    refused[bucket.variant] |= dict.fromkeys(step.nodes, why)
        if sum(map(len, refused.values())) == count:
            raise GputuneError(
                f"ONNX Runtime cannot take over a step, and {next(iter(unworkable.values()))}. "
                "Run `gputune doctor`, then tune again with --retune."
            )
        extracted = extracted.refusing(refused)
    return extracted
