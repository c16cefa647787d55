"""The report stage: gather what the stages found into a report."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from gputune_flow.bundle.manifest import Manifest
from gputune_flow.devices.selection import disturbances
from gputune_flow.errors import brief
from gputune_flow.evaluation.loaded_bundle import LoadedBundle
from gputune_flow.evaluation.results import ShapeResult
from gputune_flow.options import TuningOptions
from gputune_flow.pipeline.refine import Refined
from gputune_flow.pipeline.tune import time_budget
from gputune_flow.report.model import DeviceSummary, DeviceTime, Ranking, Report, TaskRow, Tuning
from gputune_flow.search.similarity import cluster_tasks, similarity_graph
from gputune_flow.search.summary import ShardSummary
from gputune_flow.workloads import Task, Workload
from gputune_flow.workloads.hardware import FLOATS_BY_EXACTNESS, QUANTIZED_PRECISIONS

_NOISY = 2.0  # p95 over the median
_PROVES_LITTLE = 0.5  # as a limit; an output of zeros has an error of 1
_BUSY = 0.1  # the share of the time spent waiting for a core


def make_report(
    loaded: LoadedBundle,
    shapes: Sequence[ShapeResult],
    notes: Sequence[str] = (),
    warnings: Sequence[str] = (),
) -> Report:
    """All that a loaded bundle and its results say. It names no bundle and no tuning yet."""
    engine = loaded.engine
    manifest, info = engine.manifest, engine.device.info
    tasks = _tasks_in(manifest)
    first = shapes[0].tuned
    found = [
        *warnings,
        *disturbances(engine.spec),
        *_cpu_segment_warnings(manifest),
        *loaded.startup_warnings(first.median_ms / 1e3 if first else 0.0),
        *(warning for shape in shapes for warning in _shape_warnings(shape, manifest)),
    ]
    if info.key != manifest.device.key:
        found.append(f"The bundle was tuned for {manifest.device.key}, and ran on {info.key}.")
    fallbacks = (node for plan in manifest.plans for step in plan.segments for node in step.nodes)
    return Report(
        model=manifest.source,
        precision=manifest.precision,
        device=DeviceSummary(
            target=info.target,
            name=info.name,
            architecture=info.architecture,
            units=info.units,
            share=engine.spec.share,
        ),
        versions=vars(manifest.versions) | {"driver": engine.device.driver_version},
        bundle=None,
        shapes=list(shapes),
        tasks=_task_rows(tasks, manifest, shapes),
        similar_tasks=list(similarity_graph(tasks).edges),
        fallback_nodes=list(dict.fromkeys(fallbacks)),
        startup=loaded.startup(),
        resources=loaded.resources(),
        warnings=list(dict.fromkeys(found)),
        notes=list(dict.fromkeys(notes)),
    )


def search_seconds(summaries: Sequence[ShardSummary]) -> float:
    """Devices work side by side, and each takes its shards one after the other."""
    seconds: dict[str, float] = defaultdict(float)
    for summary in summaries:
        seconds[summary.label] += summary.seconds
    return max(seconds.values(), default=0.0)


def summarise_search(summaries: Sequence[ShardSummary]) -> Tuning:
    activities: dict[str, float] = defaultdict(float)
    failures: Counter[str] = Counter()
    for summary in summaries:
        failures.update(summary.failures)
        for activity, seconds in summary.seconds_by_activity.items():
            activities[activity] += seconds
    ranking = Ranking(
        correlation=_mean_by_trials(summaries, "rank_correlation"),
        first_pick=_mean_by_trials(summaries, "first_pick"),
    )
    return Tuning(
        new_trials=sum(summary.new_trials for summary in summaries),
        seconds=search_seconds(summaries),
        seconds_by_activity=activities,
        failures=failures,
        devices=[
            DeviceTime(
                device=summary.label,
                seconds=summary.seconds,
                busy_seconds=summary.busy_seconds,
                tasks=len(summary.tasks),
                new_trials=summary.new_trials,
            )
            for summary in summaries
        ],
        ranking=None if ranking == Ranking() else ranking,
    )


def search_warnings(summaries: Sequence[ShardSummary]) -> Iterator[str]:
    for summary in summaries:
        yield from summary.warnings
        if summary.diagnosis:
            yield f"Tuning stopped on {summary.label}: {summary.diagnosis}"


def _mean_by_trials(summaries: Sequence[ShardSummary], name: str) -> float | None:
    pairs = [(getattr(each, name), max(each.new_trials, 1)) for each in summaries]
    known = [(value, weight) for value, weight in pairs if value is not None]
    total = sum(weight for _, weight in known)
    return sum(value * weight for value, weight in known) / total if known else None


def _tasks_in(manifest: Manifest) -> list[Task]:
    by_label: dict[str, Counter[str]] = defaultdict(Counter)
    for plan in manifest.plans:
        by_label[plan.label] |= Counter(kernel.task for kernel in plan.kernels)
    counts = sum(by_label.values(), Counter())
    return [Task(Workload.from_json(manifest.tasks[key].workload), n) for key, n in counts.items()]


def _task_rows(
    tasks: Sequence[Task], manifest: Manifest, shapes: Sequence[ShapeResult]
) -> list[TaskRow]:
    profiles = [row for shape in shapes for row in shape.profile]
    times = {row.key: row.time_us for row in profiles}
    floors = {row.key: row.floor_us for row in profiles}
    clusters = {
        task.workload.key: number
        for number, cluster in enumerate(cluster_tasks(tasks), 1)
        for task in cluster
    }
    rows = [
        TaskRow(
            key=task.workload.key,
            kind=task.workload.kind,
            label=task.workload.describe(),
            count=task.count,
            flops=task.workload.flops,
            config=manifest.tasks[task.workload.key].config.describe(),
            time_us=times.get(task.workload.key),
            floor_us=floors.get(task.workload.key),
            cluster=clusters[task.workload.key],
        )
        for task in tasks
    ]
    return sorted(rows, key=lambda row: (-row.count * (row.time_us or 0), -row.count * row.flops))


def _cpu_segment_warnings(manifest: Manifest) -> Iterator[str]:
    moved = [step for plan in manifest.plans for step in plan.segments if step.on_cpu]
    if ops := dict.fromkeys(node.op_type for step in moved for node in step.nodes):
        yield (
            "ONNX Runtime's CUDA provider fails or is incorrect on some fallback nodes, so their "
            f"segments run on the CPU, which is slow. They hold {', '.join(ops)}."
        )
    if manifest.any_shape and manifest.any_shape.segments[0].on_cpu:
        yield "Other shapes run on the CPU: ONNX Runtime's CUDA provider cannot run this model."


def _shape_warnings(shape: ShapeResult, manifest: Manifest) -> Iterator[str]:
    asked = manifest.float_precision
    baseline, label, exactness = shape.baseline, brief(shape.label), FLOATS_BY_EXACTNESS.index
    if shape.verdict == "incorrect" and manifest.precision in QUANTIZED_PRECISIONS:
        yield (
            f"In {manifest.precision}, {label} is further from the float model than allowed. Use a "
            "higher --precision, or a --tolerance that you can accept."
        )
    # ONNX Runtime cannot be asked for bf16.
    if baseline and asked != "bf16" and exactness(baseline.precision) > exactness(asked):
        yield (
            f"No ONNX Runtime set-up is correct in {asked} for {label}, so the baseline "
            f"runs in {baseline.precision}."
        )
    plainest = next(iter(shape.setups), None)
    if shape.verdict == "incorrect" and plainest and plainest.status == "incorrect":
        yield (
            f"ONNX Runtime in {plainest.precision}, with its optimiser on, is outside the limits "
            f"too for {label}, so the model may magnify rounding errors. Try real --inputs, "
            "a higher --precision, or a --tolerance that suits the model."
        )
    if shape.tuned and shape.setups and not baseline:
        yield f"No ONNX Runtime set-up ran correctly for {label}, so there is no baseline."
    if baseline and any(each.status == "failed" for each in shape.setups):
        yield f"Some ONNX Runtime set-ups failed for {label}; the baseline is the best other."
    if (shape.cpu_wait or 0) > _BUSY:
        yield "Other work took the CPU during the benchmark. Time it again on a quiet machine."
    elif any(x and x.p95_ms > _NOISY * x.median_ms for x in (shape.tuned, baseline)):
        yield "The timings are noisy: p95 is far above the median. Was the machine busy?"
    if shape.accuracy and (blank := shape.accuracy.blank_samples):
        yield (
            f"On {blank} of {shape.accuracy.samples} samples for {label}, the original gives only "
            "NaN or infinity. Those prove nothing: give other --inputs."
        )
    for output in shape.accuracy.outputs if shape.accuracy else ():
        if output.limit > _PROVES_LITTLE:
            yield (
                f"The limit for {output.name!r} is {output.limit:.1f}, so its check proves little. "
                "Judge that output in another way."
            )
        if output.rule == "random":
            yield f"The output {output.name!r} depends on random ops and is not verifiable."


def summarise_tuning(
    options: TuningOptions | None,
    summaries: Sequence[ShardSummary],
    refined: Refined,
    task_count: int,
) -> Tuning:
    rearrangements = list(refined.rearrangements)
    if options is None:
        return Tuning(rearrangements=rearrangements)
    search = summarise_search(summaries)
    before, after = refined.before_ms, refined.after_ms
    whole = {
        "new_trials": search.new_trials + refined.new_trials,
        "seconds": search.seconds + refined.seconds,
        "budget_seconds": time_budget(options, refined.extracted.target, task_count),
        "seconds_by_activity": search.seconds_by_activity | {"whole model": refined.seconds},
        "whole_model_gain": before / after if before and after else None,
        "rearrangements": rearrangements,
    }
    return search.model_copy(update=whole)
