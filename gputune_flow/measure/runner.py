"""Jobs flow through the compile pool to the device process, and come back measured."""

import math
import statistics
import time
import uuid
from collections import deque
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

from gputune_flow.errors import CompileError
from gputune_flow.kernels.catalog import default_config, make_kernel
from gputune_flow.kernels.template import Kernel
from gputune_flow.measure.compile_pool import CompilePool, start_worker
from gputune_flow.measure.device_process import Compiled, DeviceFaultError, DeviceProcess
from gputune_flow.measure.jobs import Built, Job, Measurement
from gputune_flow.workloads import DeviceInfo, DeviceSpec, Elementwise, Operand, Workload, read

FAILURES_IN_A_ROW = 8  # after so many, the last candidate that worked must still work
_ROW = Operand.dense((256,), "float32")
# A copy so small that it must work, and that its time is what any launch costs.
KNOWN_GOOD = Workload(Elementwise(), (_ROW,), (_ROW,), (read(0),))

Compiling = tuple[Kernel, Future[bytes]]
Result = tuple[Job, list[Measurement]]


class Runner:
    """On a GPU, compiling and measuring overlap. On the CPU they take turns, in batches."""

    info: DeviceInfo
    driver_version: str

    def __init__(self, spec: DeviceSpec, compile_workers: int) -> None:
        self.takes_turns = spec.traits.uses_host_cores
        self.launch_seconds = 0.0
        self.measuring_seconds = 0.0
        self._latest_measuring_seconds: deque[float] = deque([0.0], maxlen=64)
        self._workers = max(1, compile_workers)
        self.batch_size = 3 * self._workers  # where they take turns
        self._process = DeviceProcess(spec)
        self._device_thread = ThreadPoolExecutor(1, "gputune-device")
        self._started = self._device_thread.submit(self._process.start)
        # Compilers start while a GPU opens, which takes a second or two.
        self._spares = [
            start_worker(spec.target) for _ in range(0 if self.takes_turns else self._workers)
        ]
        self._pool: CompilePool | None = None
        self._compiling: dict[Job, list[Compiling]] = {}
        self._measuring: deque[Future[Result]] = deque()
        self._batch_open = True
        self._prepared: set[str] = set()
        self._known_good: Compiled | None = None
        self._last_good: Compiled | None = None
        self._failures_in_a_row = 0

    def started(self, timeout: float) -> bool:
        """Whether the device is open, and `info` known. Raises what opening it raised."""
        if not wait([self._started], timeout).done:
            return False
        self._started.result()
        self.info, self.driver_version = self._process.info, self._process.driver_version
        return True

    @property
    def pending(self) -> int:
        return len(self._compiling) + len(self._measuring)

    @property
    def compiling_seconds(self) -> float:
        return self._pool.busy_seconds / self._workers if self._pool else 0.0

    @property
    def typical_measuring_seconds(self) -> float:
        """Of one job. A task's first job, which waits for its reference, is not typical."""
        return statistics.median(self._latest_measuring_seconds.copy())

    @property
    def is_working(self) -> bool:
        return bool(self._measuring) or any(not x.done() for x in self._compiles())

    def has_room(self) -> bool:
        if self.takes_turns:
            return self._batch_open and self.pending < self.batch_size
        compiling = sum(not future.done() for future in self._compiles())
        return compiling < self._workers * 5 // 4 + 1 and self.pending < 4 * self._workers + 4

    def submit(self, job: Job) -> None:
        if self._pool is None:
            self._pool = CompilePool(
                self.info.target, self.info.architecture, self._workers, self._spares
            )
            self._trivial = make_kernel(
                KNOWN_GOOD, self.info, default_config(KNOWN_GOOD, self.info)
            )
            self._trivial_binary = self._pool.submit(self._trivial.source)
        kernels = [make_kernel(job.workload, self.info, config) for config in job.configs]
        self._compiling[job] = [(kernel, self._pool.submit(kernel.source)) for kernel in kernels]
        if not self.takes_turns and job.workload.key not in self._prepared:
            self._prepared.add(job.workload.key)
            self._device_thread.submit(self._process.prepare, job.workload, kernels[0])

    def collect(self, timeout: float, host_busy: bool = False) -> list[Result]:
        """Wait for progress, and return the jobs that have ended. Raises DeviceFaultError."""
        for job, compiles in list(self._compiling.items()):
            if self.takes_turns and (host_busy or self.is_working):
                break
            if all(binary.done() for _, binary in compiles):
                del self._compiling[job]
                self._measuring.append(self._device_thread.submit(self._run, job, compiles))
                self._batch_open = False
        unfinished: list[Future[Any]] = [x for x in self._compiles() if not x.done()]
        if unfinished or self._measuring:
            wait([*unfinished, *self._measuring], timeout, FIRST_COMPLETED)
        elif host_busy:
            time.sleep(0.01)
        results: list[Result] = []
        while self._measuring and self._measuring[0].done():
            if results and self._measuring[0].exception():
                break  # the caller stores these first
            results.append(self._measuring.popleft().result())
        self._batch_open |= not self.pending
        return results

    def close(self) -> None:
        """Abandons the jobs that have not ended."""
        self._process.kill()
        self._device_thread.shutdown(wait=False, cancel_futures=True)
        if self._pool:
            self._pool.close()
        for spare in self._spares:
            spare.stop()
        self._device_thread.shutdown()
        self._process.stop()

    def _compiles(self) -> list[Future[bytes]]:
        return [binary for compiles in self._compiling.values() for _, binary in compiles]

    def _run(self, job: Job, compiles: Sequence[Compiling]) -> Result:
        if self._known_good is None:
            trivial = Built(self._trivial, self._must_compile(self._trivial_binary))
            self._known_good = Job(KNOWN_GOOD, configs=()), [trivial]
            self.launch_seconds = self._process.vouch(self._known_good).seconds or 0.0
        try:
            built = [Built(kernel, binary.result()) for kernel, binary in compiles]
        except CompileError as error:
            assert self._pool
            never_cached = f"{self._trivial.source}\n// {uuid.uuid4()}\n"
            self._must_compile(self._pool.submit(never_cached))
            if job.final:
                return job, []  # it compiled before, so nothing is learnt about its configs
            return job, [Measurement("compile_error", reason=_first_error(str(error)))]
        started = time.perf_counter()
        measurements = self._process.measure(job, built, self._known_good)
        self._latest_measuring_seconds.append(time.perf_counter() - started)
        self.measuring_seconds += self._latest_measuring_seconds[-1]
        if all(measurement.status == "ok" for measurement in measurements):
            self._last_good, self._failures_in_a_row = (job, built), 0
            self._check_launch_seconds(min(each.seconds or math.inf for each in measurements))
        else:
            self._failures_in_a_row += 1
            if self._last_good and self._failures_in_a_row % FAILURES_IN_A_ROW == 0:
                self._process.vouch(self._last_good)
        return job, measurements

    def _check_launch_seconds(self, kernel_seconds: float) -> None:
        """No kernel beats an empty launch. Too high a floor would end every task's search."""
        if self._known_good and kernel_seconds < self.launch_seconds:
            again = self._process.vouch(self._known_good).seconds or 0.0
            self.launch_seconds = again if again <= kernel_seconds else 0.5 * kernel_seconds

    @staticmethod
    def _must_compile(binary: Future[bytes]) -> bytes:
        try:
            return binary.result()
        except CompileError as error:
            cause = _first_error(str(error))
            raise DeviceFaultError(f"a known-good kernel does not compile ({cause})") from None


def _first_error(log: str) -> str:
    lines = log.replace("\0", "").strip().splitlines() or ["no message"]
    return next((line for line in lines if "error" in line.lower()), lines[0]).strip()[:500]
