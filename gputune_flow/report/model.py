"""The one report object that JSON, Markdown, HTML and the terminal are made from."""

import json
from datetime import UTC, datetime
from typing import Literal

from pydantic import Field, ValidationError, computed_field

from gputune_flow.bundle.manifest import Fallback, Source
from gputune_flow.errors import BadInputError
from gputune_flow.evaluation.results import (
    MixChoice,
    Number,
    PeerTiming,
    Resources,
    Result,
    ShapeResult,
    Startup,
    Timing,
    Verdict,
)
from gputune_flow.workloads import Precision, TargetName

FORMAT_VERSION = 1


class DeviceSummary(Result):
    target: TargetName
    name: str
    architecture: str
    units: int  # usable SMs, or threads
    share: int = 100


class TaskRow(Result):
    key: str
    kind: str
    label: str
    count: int
    flops: int  # of one occurrence
    config: str
    time_us: Number | None = None  # one occurrence, timed alone
    floor_us: Number | None = None
    cluster: int | None = None


class DeviceTime(Result):
    """One shard's stay on one device."""

    device: str
    seconds: Number
    busy_seconds: Number  # in which the device checked or timed a kernel
    tasks: int
    new_trials: int


class Ranking(Result):
    """How well the cost model ordered candidates before they were measured."""

    correlation: Number | None = None  # Spearman's, averaged over the tasks
    first_pick: Number | None = None  # the first pick's speed as a share of the best one's


class Rearrangement(Result):
    name: str
    is_taken: bool
    gain: Number | None  # the latency without it over the latency with it; None if it does not work
    basis: Literal["timed", "records", "sizes"]  # of the gain


class Tuning(Result):
    new_trials: int = 0
    seconds: Number = 0.0  # the search and the pass in the whole model, by the wall clock
    budget_seconds: Number | None = None
    seconds_by_activity: dict[str, Number] = Field(default_factory=dict)
    failures: dict[str, int] = Field(default_factory=dict)  # new trials that failed, by class
    devices: list[DeviceTime] = Field(default_factory=list)
    ranking: Ranking | None = None
    whole_model_gain: Number | None = None  # the latency before that pass over the latency after
    rearrangements: list[Rearrangement] = Field(default_factory=list)


class Report(Result):
    """`verdict`, `speedup`, `tuned` and `baseline` are those of the shape that did worst."""

    format_version: Literal[1] = 1
    created_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    model: Source
    precision: Precision
    device: DeviceSummary
    versions: dict[str, str]  # gputune, driver, compiler and onnxruntime
    bundle: str | None  # None where nothing was published
    shapes: list[ShapeResult] = Field(min_length=1)
    tuning: Tuning = Tuning()
    mix: MixChoice | None = None  # with --precision fastest
    tasks: list[TaskRow] = Field(default_factory=list)  # the heaviest first
    similar_tasks: list[tuple[str, str]] = Field(
        default_factory=list
    )  # the similarity graph's edges, by task key
    fallback_nodes: list[Fallback] = Field(default_factory=list)
    startup: Startup | None = None
    resources: Resources | None = None
    warnings: list[str] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)

    @property
    def headline(self) -> ShapeResult:
        return min(
            self.shapes,
            key=lambda shape: (
                ("incorrect", "slower", "same", "faster", None).index(shape.verdict),
                shape.speedup.value if shape.speedup else 0,
            ),
        )

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verdict(self) -> Verdict | None:
        return self.headline.verdict

    @computed_field  # type: ignore[prop-decorator]
    @property
    def speedup(self) -> Number | None:
        ratio = self.headline.speedup
        return ratio.value if ratio else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def tuned(self) -> Timing | None:
        return self.headline.tuned

    @computed_field  # type: ignore[prop-decorator]
    @property
    def baseline(self) -> PeerTiming | None:
        return self.headline.baseline

    def to_json(self) -> str:
        # Not pydantic's writer, which refuses a path that is not valid Unicode.
        text = json.dumps(self.model_dump(), indent=2, allow_nan=False, default=datetime.isoformat)
        return text + "\n"

    @classmethod
    def from_json(cls, text: str | bytes, origin: str = "The report") -> "Report":
        """Raises BadInputError for anything but a report that this version can read."""
        try:
            fields = json.loads(text)
            version = fields["format_version"]
            newer = version > FORMAT_VERSION
        except (ValueError, TypeError, KeyError, RecursionError):
            raise BadInputError(f"{origin} is not a gputune report.json.") from None
        if newer:
            raise BadInputError(
                f"{origin} has report format {version}, and this gputune reads up to "
                f"{FORMAT_VERSION}. Upgrade gputune-flow."
            )
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            first = error.errors()[0]
            field = ".".join(map(str, first["loc"]))
            raise BadInputError(f"{origin} is damaged: {field}: {first['msg']}.") from None
