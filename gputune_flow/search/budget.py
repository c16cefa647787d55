"""How long a search may run, and how deep it goes."""

from collections.abc import Sequence
from dataclasses import dataclass

from gputune_flow.records.entries import SearchEnd
from gputune_flow.workloads import TargetName, Task

SEARCH_SHARE = 0.85  # of the time; the rest is for the pass in the whole model
# Short kernels spend most of their time beside their neighbours, which only that pass sees.
_SHORT_KERNEL_SECONDS = 10e-6
_SHARE_WITH_SHORT_KERNELS, _SECONDS_BEFORE_IT_APPLIES = 0.5, 13.0


@dataclass(frozen=True)
class _Defaults:
    seconds: float
    seconds_for_each_task: float  # takes over for models with many tasks
    most_seconds: float
    trials: int  # at most, for each task
    patience: int  # trials with no gain, after which a task of average weight has stalled
    least_trials: int = 0  # of all tasks together, where time is given
    overlaps: bool = False  # neighbouring kernels may run at once


_DEFAULTS: dict[TargetName, _Defaults] = {
    "cuda": _Defaults(45, 0.8, 110, trials=128, patience=20, least_trials=256, overlaps=True),
    "cpu": _Defaults(70, 1.5, 180, trials=32, patience=8),
}


@dataclass(frozen=True)
class Budget:
    seconds: float  # for the search and the pass in the whole model
    trials: int
    patience: float
    asked_seconds: float  # the same for every model, so that two runs' budgets can be compared
    is_default: bool
    least_trials: int = 0  # before any task stalls

    @classmethod
    def of(
        cls, target: TargetName, task_count: int, seconds: float | None, trials: int | None
    ) -> "Budget":
        usual = _DEFAULTS[target]
        for_tasks = min(task_count * usual.seconds_for_each_task, usual.most_seconds)
        default_seconds = max(usual.seconds, for_tasks)
        # A search that stops early fills about half of the default. Time that is given is used.
        depth = max(1.0, 2 * seconds / default_seconds) if seconds else 1.0
        return cls(
            seconds=seconds or default_seconds,
            trials=trials or round(usual.trials * depth),
            patience=usual.patience * depth,
            asked_seconds=seconds or usual.seconds,
            is_default=seconds is None,
            least_trials=usual.least_trials if seconds else 0,
        )

    def search_seconds(self, target: TargetName, tasks: Sequence[Task]) -> float:
        """The part that is not kept for the pass in the whole model."""
        usual = SEARCH_SHARE * self.seconds
        launches = sum(task.weight for task in tasks)
        seconds = sum(task.weight * task.workload.rough_seconds for task in tasks)
        is_short = _DEFAULTS[target].overlaps and seconds < _SHORT_KERNEL_SECONDS * launches
        if not is_short or any(task.workload.symbols for task in tasks):  # a range has many passes
            return usual
        return min(usual, max(_SHARE_WITH_SHORT_KERNELS * self.seconds, _SECONDS_BEFORE_IT_APPLIES))

    def accepts(self, outcome: SearchEnd, trials_had: int) -> bool:
        """Whether a search that ended so is finished: not if a tighter limit cut it short."""
        if outcome.reason == "trials":
            return trials_had >= self.trials
        if outcome.reason == "budget":
            return trials_had >= self.trials or self.asked_seconds <= outcome.budget_seconds
        return True
