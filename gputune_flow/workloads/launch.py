"""A choice of kernel, and how to start it: both plain data."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

Triple = tuple[int, int, int]
BYTE_MAPS = "byte_tensor_maps"  # the feature of a bundle that has a TensorMap of uint8
# By the bytes of an element. Of the narrow ones, the copy engine only moves the bits.
MAP_TYPES = {1: "uint8", 2: "float16", 4: "float32"}


@dataclass(frozen=True)
class Config:
    """A template and a value for each of its knobs."""

    template: str
    settings: tuple[tuple[str, int], ...]

    @classmethod
    def of(cls, template: str, knobs: Mapping[str, int]) -> "Config":
        return cls(template, tuple(sorted((name, int(value)) for name, value in knobs.items())))

    @property
    def knobs(self) -> dict[str, int]:
        return dict(self.settings)

    def describe(self) -> str:
        return " ".join([self.template, *(f"{name}={value}" for name, value in self.settings)])

    def to_json(self) -> str:
        return json.dumps({"template": self.template, "knobs": self.knobs}, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> "Config":
        stored = json.loads(text)
        return cls.of(stored["template"], stored["knobs"])


@dataclass(frozen=True)
class TensorMap:
    """How Hopper's copy engine reads one of a kernel's pointers, as lines of 128 swizzled bytes.

    Axes are listed fastest first. Float32 is rounded to tf32 on the way.
    """

    pointer: int  # which of the launch's pointers
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # bytes, for all axes but the first
    box: tuple[int, int]  # the elements of a line, and the lines of one copy
    # With `steps`, lines are a conv's window positions, between corners that are relative to the
    # image's own (im2col).
    steps: tuple[int, ...] = ()
    lower_corner: tuple[int, ...] = ()
    upper_corner: tuple[int, ...] = ()


@dataclass(frozen=True)
class Launch:
    """One call of a function in a binary. It takes inputs, outputs, sizes, then scratch."""

    entry: str
    grid: Triple = (1, 1, 1)  # enough for the largest sizes
    block: Triple = (1, 1, 1)
    cluster: Triple = (1, 1, 1)
    shared_bytes: int = 0
    starts_early: bool = False  # it waits for the launch before it by itself (dependent launch)
    tensor_maps: tuple[TensorMap, ...] = ()  # further parameters, encoded when the launch is queued
