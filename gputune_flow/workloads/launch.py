"""A choice of kernel, and how to start it: both plain data."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

Triple = tuple[int, int, int]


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
class Launch:
    """One call of a function in a binary. It takes the kernel's inputs, outputs and scratch."""

    entry: str
    grid: Triple = (1, 1, 1)
    block: Triple = (1, 1, 1)
    cluster: Triple = (1, 1, 1)
    shared_bytes: int = 0
    starts_early: bool = False  # it waits for the launch before it by itself (dependent launch)
