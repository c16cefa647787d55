"""What a benchmark finds, as data that goes into report.json unchanged."""

import math
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainSerializer

from gputune_flow.workloads import Precision

Verdict = Literal["faster", "same", "slower", "incorrect"]
Rule = Literal["relative_l2", "absolute", "exact", "near_ties", "random"]
# JSON has neither NaN nor infinity: both are written as null, which reads back as NaN.
Number = Annotated[
    float,
    BeforeValidator(lambda value: math.nan if value is None else value),
    PlainSerializer(lambda value: value if math.isfinite(value) else None),
]


class Result(BaseModel):
    model_config = ConfigDict(frozen=True)


class Timing(Result):
    """One inference and a synchronise, by the host's clock."""

    median_ms: Number
    p95_ms: Number
    mean_ms: Number
    deviation_ms: Number
    runs: int


class PeerTiming(Timing):
    setup: str  # how ONNX Runtime was set up, in words
    precision: Precision


class Ratio(Result):
    """How many times as fast one side is as the other, with a 95% confidence interval."""

    value: Number
    low: Number
    high: Number

    @property
    def verdict(self) -> Verdict:
        return "faster" if self.low > 1 else "slower" if self.high < 1 else "same"


class OutputAccuracy(Result):
    """One output on its worst sample. In int8, int4 and fastest, `error` is the samples' mean."""

    name: str
    rule: Rule
    error: Number  # for integers, the share of elements that are wrong
    limit: Number
    worst_sample: int
    worst_sizes: str = ""  # of that sample, in a range
    correct: bool
    problem: str = ""  # what is wrong beyond the error's size, such as a stray NaN
    top1_agreement: Number | None = None
    mean_cosine: Number | None = None  # with the truth, over the samples


class Accuracy(Result):
    correct: bool
    samples: int
    blank_samples: int = 0  # of those: their true floats are all NaN or infinite, and prove nothing
    random_inputs: bool
    outputs: list[OutputAccuracy]

    @property
    def worst(self) -> OutputAccuracy | None:
        """A wrong output if there is one, else the one with the largest error."""
        verifiable = (output for output in self.outputs if output.rule != "random")
        return max(verifiable, key=lambda output: (not output.correct, output.error), default=None)


class LayerEffect(Result):
    gain: Number  # the share of the latency in floats that it saves, with its conversions
    harm: Number | None  # the error that it adds alone; not measured without a gain


class LayerChoice(Result):
    name: str  # of its ONNX node
    precision: Precision
    effects: dict[Precision, LayerEffect]


class MixResult(Result):
    """One mix of precisions, built from the records. Errors are those of the worst output."""

    layers: dict[Precision, int]  # how many have each; the others are in floats
    error: Number  # on the held-out samples
    choosing_error: Number
    is_within: bool
    speed: Ratio  # beside the floats; the geometric mean over the shapes
    slowest_speed: Number  # of one shape
    is_chosen: bool = False


class MixChoice(Result):
    """What --precision fastest measured and chose."""

    floats: Precision
    tolerance: Number
    layers: list[LayerChoice]
    mixes: list[MixResult]

    def set_aside(self) -> "MixChoice":
        """For a bundle that ended up in floats after all."""
        layers = [each.model_copy(update={"precision": self.floats}) for each in self.layers]
        mixes = [each.model_copy(update={"is_chosen": False}) for each in self.mixes]
        return self.model_copy(update={"layers": layers, "mixes": mixes})


class SetupResult(Result):
    """One way to set up ONNX Runtime that was tried for the baseline."""

    setup: str
    precision: Precision
    status: Literal["correct", "incorrect", "failed"]
    median_ms: Number | None = None  # a short run alone, only to choose the finalists
    error: Number | None = None
    reason: str = ""


class Startup(Result):
    seconds: dict[str, Number]  # by stage, in the order that they ran


class Resources(Result):
    """What the bundle takes on the device."""

    weight_bytes: int
    arena_bytes: int
    allocations: int


class KernelProfile(Result):
    """A row of the heavy-hitter table: one task's launches, timed alone."""

    key: str
    label: str
    count: int
    time_us: Number  # one occurrence
    share: Number  # of the sum over all rows, from 0 to 1
    gflops: Number | None = None  # not known for an ONNX Runtime segment
    gigabytes_per_second: Number | None = None
    untuned_us: Number | None = None
    floor_us: Number | None = None  # its operations or its bytes, at the device's measured rates

    @property
    def lost_us(self) -> float | None:
        """Above the floor, over all occurrences."""
        if self.floor_us is None:
            return None
        return self.count * max(0.0, self.time_us - self.floor_us)


class Rate(Result):
    """Inferences a second."""

    mean: Number
    deviation: Number


class Throughput(Result):
    streams: int
    tuned: Rate
    baseline: Rate | None = None


class SizeTiming(Result):
    """The medians at one of the sizes that a range is timed on."""

    sizes: str
    tuned_ms: Number
    baseline_ms: Number | None = None


class ShapeResult(Result):
    """Everything measured for one set of input shapes. An incorrect build is not timed.

    For a range, a timing is the mean over `by_size`, whose sizes run in turn.
    """

    label: str
    input_shapes: dict[str, list[int | str | None]]
    verdict: Verdict | None = None  # None where there is no baseline to compare with
    speedup: Ratio | None = None
    over_floats: Ratio | None = None  # of a quantised build, beside our own build in floats
    accuracy: Accuracy | None = None
    tuned: Timing | None = None  # the public `run`
    replay: Timing | None = None  # the bare graph replay
    with_transfers: Timing | None = None  # `run` from and to the host's memory
    untuned: Timing | None = None
    baseline: PeerTiming | None = None
    baseline_with_transfers: Timing | None = None
    ort_default: PeerTiming | None = None
    tensorrt: PeerTiming | None = None
    by_size: list[SizeTiming] = []
    buckets: int = 1
    setups: list[SetupResult] = []
    cpu_wait: Number | None = None  # the share of the timing in which it waited for a core
    tuned_memory_bytes: int | None = None  # by how much the GPU's free memory fell
    baseline_memory_bytes: int | None = None
    launches: int = 0
    segments: int = 0
    input_bytes: int = 0
    output_bytes: int = 0
    profile: list[KernelProfile] = []
    throughput: list[Throughput] = []
