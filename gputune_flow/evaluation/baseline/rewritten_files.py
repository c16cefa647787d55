"""Rewritten copies of a model, each made once, in the background, by a process of its own."""

import tempfile
import time
from collections.abc import Collection, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path

import psutil

from gputune_flow.devices.cpu.processor import usable_threads
from gputune_flow.evaluation.baseline.isolation import CallFailedError, IsolatedCalls
from gputune_flow.evaluation.baseline.rewrites import Rewrite, write_rewritten
from gputune_flow.scratch import scratch_folder
from gputune_flow.source.model import SourceModel

_PATIENCE_SECONDS = 30.0  # with the transformer optimiser, from when its result is first asked for
_TIMEOUT_SECONDS = 900.0
_MOST_AT_ONCE = 5
_CORES_FOR_EACH = 3  # the search compiles on the others
_PEAK_MEMORY = 3  # of one rewrite, in units of the model's weights


@dataclass(frozen=True)
class _Job:
    file: Future[Path | None]
    process: IsolatedCalls
    deadline: float


class RewrittenFiles:
    def __init__(self, source: SourceModel, side_by_side: bool) -> None:
        self._source = source
        initializers = source.variants[0].model.graph.initializers.values()
        tensors = (value.const_value for value in initializers)
        self.weight_bytes = sum(tensor.nbytes for tensor in tensors if tensor is not None)
        self._temporary = tempfile.TemporaryDirectory(dir=scratch_folder())
        self.folder = Path(self._temporary.name)
        fitting = psutil.virtual_memory().available // (_PEAK_MEMORY * self.weight_bytes + 1)
        at_once = min(fitting, usable_threads() // _CORES_FOR_EACH, _MOST_AT_ONCE)
        self._threads = ThreadPoolExecutor(max(1, at_once) if side_by_side else 1)
        self._jobs: dict[Rewrite, _Job] = {}

    def begin(self, rewrites: Collection[Rewrite]) -> None:
        for rewrite in (each for each in rewrites if each not in self._jobs):
            process, path = IsolatedCalls(), self.folder / f"{len(self._jobs)}.onnx"
            patience = _PATIENCE_SECONDS if rewrite.family else _TIMEOUT_SECONDS
            file = self._threads.submit(self._write, rewrite, path, process)
            self._jobs[rewrite] = _Job(file, process, time.monotonic() + patience)

    def finish(self, rewrites: Collection[Rewrite]) -> None:
        """Waits until each is written, or given up."""
        self.begin(rewrites)
        for rewrite in rewrites:
            job = self._jobs[rewrite]
            if wait([job.file], max(0.0, job.deadline - time.monotonic())).not_done:
                self.give_up([rewrite])

    def in_order_of_ending(self, rewrites: Collection[Rewrite]) -> Iterator[Rewrite]:
        """Those that have begun, each once it is written or late."""
        left = list(rewrites)
        while left:
            most_urgent = min(left, key=lambda each: self._jobs[each].deadline)
            seconds = max(0.0, self._jobs[most_urgent].deadline - time.monotonic())
            wait([self._jobs[each].file for each in left], seconds, FIRST_COMPLETED)
            ended = next((each for each in left if self._jobs[each].file.done()), most_urgent)
            left.remove(ended)
            yield ended

    def give_up(self, rewrites: Collection[Rewrite]) -> None:
        """Those that are not written yet."""
        for rewrite in rewrites:
            if (job := self._jobs.get(rewrite)) and not job.file.done():
                late: Future[Path | None] = Future()
                words = f"It was not rewritten in {_PATIENCE_SECONDS:.0f} s."
                late.set_exception(CallFailedError(words))
                self._jobs[rewrite] = _Job(late, job.process, job.deadline)
                job.process.abort()

    def path(self, rewrite: Rewrite) -> Path | None:
        """None where there was nothing to fuse. Raises CallFailedError."""
        self.finish([rewrite])
        return self._jobs[rewrite].file.result()

    def abort(self) -> None:
        self._threads.shutdown(wait=False)  # not cancelled, which would not wake those who wait
        for job in list(self._jobs.values()):
            job.process.abort()

    def close(self) -> None:
        self.abort()
        self._threads.shutdown()
        self._temporary.cleanup()

    def _write(self, rewrite: Rewrite, path: Path, process: IsolatedCalls) -> Path | None:
        start = self._source.path if rewrite.restated else self._source.original
        if rewrite == Rewrite(restated=rewrite.restated):
            return start
        try:
            wrote = process.call(write_rewritten, start, rewrite, path, timeout=_TIMEOUT_SECONDS)
        finally:
            process.close()
        return path if wrote else None
