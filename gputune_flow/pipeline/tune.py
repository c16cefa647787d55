"""The tune stage: search a shard of a model's tasks on one device."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing

from gputune_flow.devices.cpu.processor import usable_threads
from gputune_flow.devices.selection import disturbances
from gputune_flow.kernels.compile_cache import compiler_version
from gputune_flow.measure.device_process import DeviceFaultError
from gputune_flow.measure.runner import Runner
from gputune_flow.options import TuningOptions
from gputune_flow.records.store import open_store
from gputune_flow.search.budget import Budget
from gputune_flow.search.experience import Experience
from gputune_flow.search.shard import Shard, ShardSettings
from gputune_flow.search.summary import Progress, ShardSummary
from gputune_flow.search.trainer import Trainer
from gputune_flow.workloads import DeviceSpec, TargetName, Task

_SHARE_FOR_THE_REST = 0.25  # of the time budget, and on top of it


def time_budget(options: TuningOptions, target: TargetName, task_count: int) -> float:
    """The seconds for the search and the pass in the whole model together."""
    return Budget.of(target, task_count, options.time_budget, options.trials).seconds


def tune_shard(
    tasks: Sequence[Task],
    spec: DeviceSpec,
    options: TuningOptions,
    compile_workers: int,
    on_progress: Callable[[Progress], None] | None = None,
    *,
    stop: threading.Event | None = None,
    model_tasks: Sequence[Task] | None = None,
    deadline: float | None = None,
) -> ShardSummary:
    """Search the tasks that are not finished. `model_tasks` are those of all shards together.

    By default it leaves part of the budget to the pass in the whole model. A caller that makes
    no such pass may give its own `deadline`, by `time.monotonic`.
    Setting `stop`, or raising in `on_progress`, ends it early; the same call then resumes.
    A device that is at fault is no error: the summary has its `diagnosis`.
    """
    started = time.monotonic()
    model_tasks = model_tasks or tasks
    budget = Budget.of(spec.target, len(model_tasks), options.time_budget, options.trials)
    label = spec.target if spec.traits.uses_host_cores else f"{spec.target}:{spec.index}"
    summary = ShardSummary(label=label, budget_seconds=budget.seconds)
    if not tasks:
        return summary
    settings = ShardSettings(
        tasks=tasks,
        budget=budget,
        deadline=deadline or started + budget.search_seconds(spec.target, model_tasks),
        weight_bytes=sum(task.weight_bytes for task in model_tasks),
        keep_searching=options.keep_searching,
        retune=options.retune,
        seed=options.seed,
        on_progress=on_progress,
        stop=stop or threading.Event(),
    )
    summary.warnings += disturbances(spec)
    with ExitStack() as stack:
        runner = stack.enter_context(closing(Runner(spec, compile_workers)))
        store = stack.enter_context(open_store())
        trainer = stack.enter_context(closing(Trainer(lambda: Experience.load(store, spec.target))))
        compiler_version(spec.target)  # a missing compiler is bad input, not a failed trial
        shard, starting = None, 0.0
        try:
            while not runner.started(timeout=0.1):
                if settings.stop.is_set():
                    return summary
            summary.device = runner.info
            shard = Shard(settings, store, runner, trainer, summary)
            starting = time.monotonic() - started
            shard.run()
        except DeviceFaultError as error:
            summary.diagnosis = _diagnosis(spec, summary, error)
            if shard:
                shard.ledger.blame_the_device()
        if shard:
            shard.ledger.summarise(summary, list(shard.searches.values()))
            summary.busy_seconds = runner.measuring_seconds
            summary.seconds_by_activity = {
                "starting": starting,
                "compiling": runner.compiling_seconds,
                "measuring": runner.measuring_seconds,
                "ranking": shard.ranking_seconds,
                "training": trainer.seconds,
                "waiting": shard.waiting_seconds,
            }
    summary.seconds = time.monotonic() - started
    return summary


def tune_the_rest(
    tasks: Sequence[Task], searched: Sequence[Task], spec: DeviceSpec, options: TuningOptions
) -> list[ShardSummary]:
    """A mix of precisions has tasks where two of them meet, which the first search did not."""
    known = {task.workload for task in searched}
    if not (new := [task for task in tasks if task.workload not in known]):
        return []
    seconds = _SHARE_FOR_THE_REST * time_budget(options, spec.target, len(searched))
    options = options.model_copy(update={"time_budget": seconds})
    return [tune_shard(new, spec, options, usable_threads(), model_tasks=tasks)]


def _diagnosis(spec: DeviceSpec, summary: ShardSummary, error: DeviceFaultError) -> str:
    name = f"{summary.device.name} ({summary.label})" if summary.device else summary.label
    circumstances = disturbances(spec)
    return " ".join(
        [
            f"Tuning stopped on {name}: {error}.",
            "The device or the machine is at fault, so no config is blamed.",
            *circumstances,
            "Check free disk space and memory, and run `gputune doctor`.",
        ]
    )
