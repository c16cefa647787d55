"""Decide which of a model's rearrangements to make: by the records, and close calls by a duel."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from gputune_flow.errors import CompileError, DeviceError
from gputune_flow.graph.buckets import distinct_tasks, rough_gain
from gputune_flow.graph.rearrangements import in_deciding_order
from gputune_flow.options import TuningOptions
from gputune_flow.pipeline.extract import WORTH_TUNING, Extracted
from gputune_flow.pipeline.live_models import SHORTEST_PASS, LiveModels
from gputune_flow.pipeline.stored_choices import StoredChoice, structure_of
from gputune_flow.plan.duel import Timer, duel
from gputune_flow.report.model import Rearrangement
from gputune_flow.search.history import digest

# As ratios of the whole latency. Kernels that were timed alone miss the caches and overlaps.
_CLEAR_LOSS, _LIKELY_GAIN, _CLEAR_GAIN = 0.97, 1.03, 1.10


def rearrange(
    extracted: Extracted, models: LiveModels, options: TuningOptions | None, deadline: float
) -> tuple[Extracted, list[Rearrangement]]:
    """With no options, nothing is measured. The deadline is by `time.monotonic`."""
    if not extracted.offers:
        return extracted, []
    structure = digest(structure_of(x, "rearrangements") for x in extracted.programs)
    memory = StoredChoice(structure, extracted.tasks, models.results)
    stored = None if options and options.keep_searching else memory.recall(options)
    if stored:
        decided = list(map(Rearrangement.model_validate, stored.details["decided"]))
        return extracted.rearranged(_taken(decided)), decided
    judge = _Judge(models, options, deadline)
    holder, decided = extracted.rearranged(frozenset()), []
    for name in in_deciding_order(extracted.offers):
        challenger = extracted.rearranged(_taken(decided) | {name})
        undecided = len(extracted.offers) - len(decided)
        decided.append(judge.decide(name, holder, challenger, undecided))
        holder = challenger if decided[-1].is_taken else holder
    if options and judge.is_sure:  # or else a later run makes up for it
        memory.keep({}, decided=[each.model_dump() for each in decided])
    return holder, decided


def _taken(decided: list[Rearrangement]) -> frozenset[str]:
    return frozenset(each.name for each in decided if each.is_taken)


@dataclass
class _Judge:
    models: LiveModels
    options: TuningOptions | None
    deadline: float
    is_sure: bool = field(default=True, init=False)

    def decide(
        self, name: str, holder: Extracted, challenger: Extracted, undecided: int
    ) -> Rearrangement:
        tasks = distinct_tasks((*holder.buckets, *challenger.buckets))
        failing = self.models.results.unworkable_tasks(tasks).keys()
        if failing - {task.workload.key for task in holder.tasks}:
            return Rearrangement(name=name, is_taken=False, gain=None, basis="records")
        seconds = self.models.results.best_seconds(tasks)
        if len(seconds) == len(tasks):
            gain = _recorded(holder, seconds) / _recorded(challenger, seconds)
            guess = Rearrangement(
                name=name, is_taken=gain > _LIKELY_GAIN, gain=gain, basis="records"
            )
            is_close = _CLEAR_LOSS < gain < _CLEAR_GAIN
        else:  # also where two rearrangements meet in tasks that the search did not have
            gain = rough_gain(holder.buckets, challenger.buckets, holder.target)
            guess = Rearrangement(name=name, is_taken=gain > _CLEAR_GAIN, gain=gain, basis="sizes")
            is_close = gain > WORTH_TUNING
        timed = self._duel(name, holder, challenger, undecided) if is_close else None
        self.is_sure &= bool(timed) or not is_close
        return timed or guess

    def _duel(
        self, name: str, holder: Extracted, challenger: Extracted, undecided: int
    ) -> Rearrangement | None:
        # Two passes for each decision, and as long as two for the form that is left.
        share = (self.deadline - time.monotonic()) / (2 + 2 * undecided)
        seconds = share if share > SHORTEST_PASS and len(holder.buckets) == 1 else 0.0
        try:
            first = self._timer(holder, seconds)
            if not (first and (second := self._timer(challenger, seconds))):
                return None
        except (CompileError, DeviceError):  # such as no room for both
            return None
        # The rest of the time is for the choice among configs, which reuses what was loaded.
        if (outcome := duel(first, second, (time.monotonic() + self.deadline) / 2)) is None:
            return None
        gain = outcome.holder_seconds / outcome.challenger_seconds
        return Rearrangement(name=name, is_taken=outcome.challenger_wins, gain=gain, basis="timed")

    def _timer(self, extracted: Extracted, seconds: float) -> Timer | None:
        """Of the first, middle and last bucket, each after a pass of `seconds` in the whole model.

        That pass may gain one form far more than the other.
        """
        every, timers = extracted.buckets, []
        for bucket in dict.fromkeys((every[0], every[len(every) // 2], every[-1])):
            if self.options is None or time.monotonic() >= self.deadline:
                return None
            configs = self.models.results.starting_configs(distinct_tasks([bucket]))
            if (model := self.models.load(bucket, configs, self.options.seed)) is None:
                return None
            if seconds and model.overlaps:
                end = time.monotonic() + seconds
                configs = self.models.improve(bucket, model, configs, configs, end).configs
            timers.append((bucket.share, model.timer(configs)))
        return lambda: sum(share * timer() for share, timer in timers)


def _recorded(extracted: Extracted, seconds: Mapping[str, float]) -> float:
    tasks = distinct_tasks(extracted.buckets)
    return sum(task.weight * seconds[task.workload.key] for task in tasks)
