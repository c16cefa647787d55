"""What a user asks for. The command line and the flows' parameters both end up here."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from gputune_flow.workloads import Precision


class ModelOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    model: str  # a path, an fsspec URL or sample:NAME
    target: Literal["auto", "cuda", "cpu"] = "auto"
    precision: Precision | None = None
    shape: tuple[str, ...] = ()  # each as typed: NAME=1x3x224x224
    dim: tuple[str, ...] = ()  # each as typed: batch=1,8
    inputs: tuple[str, ...] = ()  # .npz files
    tolerance: float | None = Field(None, gt=0)
    any_shape: bool = False


class TuningOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    trials: int | None = Field(None, ge=1)  # at most, for each task; None is the target's default
    time_budget: float | None = Field(None, gt=0)  # seconds; None is the target's default
    keep_searching: bool = False
    retune: bool = False
    seed: int = Field(0, ge=0)
