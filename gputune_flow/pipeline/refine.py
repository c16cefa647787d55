"""The refine stage: from the records to the configs that a build uses."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from gputune_flow.devices.device import open_device
from gputune_flow.errors import GputuneError
from gputune_flow.graph.buckets import Bucket, distinct_tasks
from gputune_flow.graph.program import KernelStep
from gputune_flow.options import TuningOptions
from gputune_flow.pipeline.extract import Extracted
from gputune_flow.pipeline.live_models import SHORTEST_PASS, LiveModels
from gputune_flow.pipeline.rearrange import rearrange
from gputune_flow.pipeline.stored_choices import StoredChoice, structure_of
from gputune_flow.pipeline.tune import time_budget
from gputune_flow.plan.alternatives import has_alternatives
from gputune_flow.plan.planner import Choices, Configs
from gputune_flow.plan.whole_model_pass import PassResult
from gputune_flow.report.model import Rearrangement
from gputune_flow.search.budget import SEARCH_SHARE
from gputune_flow.search.exact_checks import check_untried_codes
from gputune_flow.search.results import Results
from gputune_flow.source import Variant
from gputune_flow.workloads import Config, DeviceSpec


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
    rearrangements: Sequence[Rearrangement] = ()


def refine_seconds(options: TuningOptions | None, extracted: Extracted, spent: float) -> float:
    """What the pass in the whole model may take, after a search of `spent` seconds."""
    whole = time_budget(options, extracted.target, len(extracted.tasks)) if options else 0.0
    most = whole if options and options.time_budget else 2 * (1 - SEARCH_SHARE) * whole
    return max(0.0, min(whole - spent, most))


def refine(
    extracted: Extracted, spec: DeviceSpec, tuning_options: TuningOptions | None, seconds: float
) -> Refined:
    """The rearrangements, each task's best record, and then what wins in the whole model.

    Choices are stored, and reused until the records change. With no options, none is measured.
    """
    started = time.monotonic()
    results = Results(open_device(spec).info)
    check_untried_codes(extracted.tasks, spec, results)
    passes = {}
    with LiveModels(extracted, spec, results) as models:
        extracted, rearrangements = rearrange(extracted, models, tuning_options, started + seconds)
        extracted = _without_unworkable_tasks(extracted, results)
        alone = results.starting_configs(extracted.tasks)
        chooser = _Chooser(extracted, models)
        pending = sorted(extracted.buckets, key=lambda x: -x.share * x.rough_seconds)
        for done, bucket in enumerate(pending):
            now = time.monotonic()
            left = started + seconds - now
            deadline = now + min(left, max(left / (len(pending) - done), SHORTEST_PASS))
            passes[bucket] = chooser.choose(bucket, alone, tuning_options, deadline)
    choices = {bucket: _changes(result.configs, alone) for bucket, result in passes.items()}
    timed = [(x.share, each) for x, each in passes.items() if each.before_seconds]
    return Refined(
        extracted,
        alone,
        choices,
        new_trials=models.trials,
        seconds=time.monotonic() - started,
        before_ms=sum(1e3 * share * (x.before_seconds or 0) for share, x in timed) or None,
        after_ms=sum(1e3 * share * (x.after_seconds or 0) for share, x in timed) or None,
        rearrangements=rearrangements,
    )


@dataclass
class _Chooser:
    extracted: Extracted
    models: LiveModels

    def choose(
        self, bucket: Bucket, alone: Configs, options: TuningOptions | None, deadline: float
    ) -> PassResult:
        tasks = distinct_tasks([bucket])
        start = {task.workload.key: alone[task.workload.key] for task in tasks}
        mix = self.extracted.mix
        structure = structure_of(bucket.program, mix.other_layers or mix.floats)
        memory, known = StoredChoice(structure, tasks, self.models.results), None
        if stored := memory.recall(options):
            details = stored.details
            known = PassResult(start | stored.configs, 0, details["before"], details["after"])
        unmeasured = known or PassResult(start, 0, None, None)
        if options is None or (known and not options.keep_searching):
            return unmeasured
        self._improve(bucket, start, unmeasured.configs, options.seed, deadline)
        # With no time left for a pass here, there may be one that judged a rearrangement.
        if (result := self.models.last_passes.get(bucket)) is None:
            return unmeasured  # not stored, so that a later run makes up for it
        before, after = result.before_seconds, result.after_seconds
        memory.keep(_changes(result.configs, alone), before=before, after=after)
        return result

    def _improve(
        self, bucket: Bucket, start: Configs, resumed: Configs, seed: int, deadline: float
    ) -> None:
        if time.monotonic() >= deadline:
            return
        is_open = has_alternatives(start, self.models.rankings(bucket))
        if is_open and (model := self.models.load(bucket, start, seed)):
            self.models.improve(bucket, model, start, resumed, deadline)


def _changes(configs: Configs, alone: Configs) -> dict[str, Config]:
    return {key: config for key, config in configs.items() if config != alone.get(key)}


def _without_unworkable_tasks(extracted: Extracted, results: Results) -> Extracted:
    """Lowers the model again, with the nodes of such tasks left to ONNX Runtime."""
    source = extracted.source
    refused: dict[Variant, dict[str, str]] = {variant: {} for variant in source.variants}
    while unworkable := results.unworkable_tasks(extracted.tasks):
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
