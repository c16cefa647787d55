"""What a search says while it runs, and when it has ended: plain data."""

from pydantic import BaseModel, ConfigDict

from gputune_flow.workloads import DeviceInfo


class Progress(BaseModel):
    model_config = ConfigDict(frozen=True)

    device: str  # such as cuda:0
    task: str  # the label of the task that was just measured
    task_trials: int
    gflops: float | None  # None where that trial failed
    best_gflops: float | None
    new_trials: int  # in this shard
    tasks_done: int
    tasks: int
    fraction: float  # of the shard's work, from 0 to 1; it never falls
    seconds_left: float


class TaskSummary(BaseModel):
    key: str
    trials: int
    new_trials: int
    default_seconds: float | None  # of one run, timed alone
    best_seconds: float | None
    ending: str | None  # one of records.entries.Ending; None where it is not finished


class ShardSummary(BaseModel):
    label: str = ""  # who ran it: the device, or a name that the dispatcher sets
    device: DeviceInfo | None = None  # None where it could not be opened
    diagnosis: str | None = None  # set where the shard stopped because its device is at fault
    new_trials: int = 0
    retimed_tasks: int = 0  # finished before, and checked again under another driver or library
    disturbed_trials: int = 0
    seconds: float = 0.0
    budget_seconds: float = 0.0
    busy_seconds: float = 0.0  # in which the device checked or timed a kernel
    # Parts of `seconds`: starting, compiling, measuring, ranking, training and waiting. They may
    # overlap. Compiling is the mean over the workers; waiting is when none of the others ran.
    seconds_by_activity: dict[str, float] = {}
    failures: dict[str, int] = {}  # new trials that failed, by class
    rank_correlation: float | None = None  # of predicted and measured speed, the tasks' mean
    first_pick: float | None = None  # the first ranked pick's speed as a share of the best
    tasks: list[TaskSummary] = []
    warnings: list[str] = []
