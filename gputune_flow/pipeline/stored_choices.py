"""What won in a whole model is kept for that structure, until the records of its tasks change."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from gputune_flow.graph.program import KernelStep, Program
from gputune_flow.options import TuningOptions
from gputune_flow.records.entries import ModelChoice
from gputune_flow.records.store import open_store
from gputune_flow.search.results import Results
from gputune_flow.workloads import Config, Task


class StoredChoice:
    def __init__(self, structure: str, tasks: Sequence[Task], results: Results) -> None:
        self._structure, self._device = structure, results.device
        self._basis = results.basis(tasks)

    def recall(self, options: TuningOptions | None) -> ModelChoice | None:
        if options and options.retune:
            return None
        with open_store() as store:
            stored = store.model_choice(self._structure, self._device.key)
        return stored if stored and stored.details["basis"] == self._basis else None

    def keep(self, configs: Mapping[str, Config], **details: Any) -> None:
        choice = ModelChoice(
            model=self._structure,
            device=self._device.key,
            configs=dict(configs),
            details={"basis": self._basis, **details},
        )
        with open_store() as store:
            store.add([self._device, choice])


def structure_of(program: Program, purpose: str) -> str:
    """The same for the same graph and shapes, whatever its weights and names."""
    digest = hashlib.sha256(purpose.encode())
    writers: dict[int, list[int]] = defaultdict(list)
    for index, step in enumerate(program.steps):
        if isinstance(step, KernelStep):
            sources = [writers[pointer.buffer][-1:] for pointer in step.inputs]
            digest.update(repr((step.workload.key, sources)).encode())
            for pointer in step.outputs:
                writers[pointer.buffer].append(index)
        else:
            shapes = [tensor.shape for tensor in (*step.inputs, *step.outputs)]
            digest.update(repr(([node.op_type for node in step.nodes], shapes)).encode())
    return digest.hexdigest()[:32]
