"""The program of the device process: the only place where an unproven kernel runs."""

import resource
import signal
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from typing import Any

from gputune_flow.devices.device import open_device
from gputune_flow.errors import BadInputError
from gputune_flow.measure.child import connect_to_parent
from gputune_flow.measure.harness import Harness, KernelTiming, Loaded, Packings, WrongResultError
from gputune_flow.measure.jobs import Built, Job, Measurement
from gputune_flow.workloads import DeviceInfo, DeviceSpec, Workload

LEAST_TIME_LIMIT = 2.0  # seconds
SLOWEST_TOLERATED = 100  # times the default config's time
# Before the default config has been timed, anything above this many operations a second will do.
SLOWEST_RATE = {"cuda": 5e9, "cpu": 5e7}
ROUNDS = {"cuda": 3, "cpu": 5}
FINAL_ROUNDS = {"cuda": 5, "cpu": 9}
TOLERATED_SPREAD = {"cuda": 0.04, "cpu": 0.15}
REPEATS = 2  # of timings that disagree
CONTENDER = 1.3  # times the time to beat: only such a kernel's timing is worth repeating


class DeviceWorker:
    def __init__(self, spec: DeviceSpec) -> None:
        self._device = open_device(spec)
        self._harness = Harness(self._device, self._time_limit)
        self._seconds_for_each_run = 0.0
        self._threads = ThreadPoolExecutor(8)
        self._warming = (
            self._harness.workspace.warm_up(self._threads) if spec.traits.has_own_memory else []
        )

    def describe(self) -> tuple[DeviceInfo, str]:
        return self._device.info, self._device.driver_version

    def prepare(self, workload: Workload, packings: Packings) -> None:
        """Start on the reference and the weights, to be ready when the kernel has compiled."""
        self._threads.submit(self._harness.prepare, workload, packings)

    def measure(self, job: Job, built: Sequence[Built]) -> list[Measurement] | Measurement:
        """A measurement for each config, or the one failure that ended the job."""
        try:
            try:
                return self._measure(job, built)
            except Exception as error:
                if not self._cleared_own_fault(error):
                    raise
            return self._measure(job, built)
        except WrongResultError as error:
            return Measurement("wrong_result", reason=str(error))
        except Exception as error:
            reason = f"{type(error).__name__}: {error}"
            return Measurement("out_of_memory" if _lacks_memory(error) else "fault", reason=reason)

    def _cleared_own_fault(self, error: Exception) -> bool:
        """Whether what earlier candidates left behind may have caused the error, and is gone."""
        if _lacks_memory(error):
            self._harness.workspace.release()
            return True
        return isinstance(error, WrongResultError) and self._harness.workspace.repair()

    def _measure(self, job: Job, built: Sequence[Built]) -> list[Measurement]:
        workload, info = job.workload, self._device.info
        wait(self._warming)
        self._seconds_for_each_run = (
            SLOWEST_TOLERATED * job.usual_seconds
            if job.usual_seconds
            else (workload.flops + workload.bytes_moved) / SLOWEST_RATE[info.target]
        )
        rivals = [Loaded(workload, each.kernel, self._device.load(each.binary)) for each in built]
        for rival in rivals:
            self._harness.check(rival)
        tolerated = TOLERATED_SPREAD[info.target]
        return [
            Measurement(seconds=timing.seconds, disturbed=timing.spread > tolerated)
            for timing in self._steady_timings(job, rivals, tolerated)
        ]

    def _steady_timings(
        self, job: Job, rivals: list[Loaded], tolerated: float
    ) -> list[KernelTiming]:
        rounds = (FINAL_ROUNDS if job.final else ROUNDS)[self._device.info.target]
        attempts = []
        for _ in range(1 + REPEATS):
            attempts.append(self._harness.time(rivals, rounds, job.cold_weights, job.to_beat))
            contenders = (x for x in attempts[-1] if x.seconds < CONTENDER * job.to_beat)
            if all(timing.spread <= tolerated for timing in contenders):
                break
        return min(attempts, key=lambda timings: sum(timing.seconds for timing in timings))

    @contextmanager
    def _time_limit(self, runs: int) -> Iterator[None]:
        # The alarm's default action ends the process, whatever it is stuck in.
        signal.setitimer(signal.ITIMER_REAL, LEAST_TIME_LIMIT + runs * self._seconds_for_each_run)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)


def _lacks_memory(error: Exception) -> bool:
    text = str(error).lower().replace("_", " ")
    return isinstance(error, MemoryError) or "out of memory" in text


def main() -> None:
    connection = connect_to_parent()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # crashes are routine here
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    sys.setswitchinterval(1e-4)  # the threads that make references must not stall a timing
    with suppress(EOFError):
        try:
            worker = DeviceWorker(connection.recv())
        except BadInputError as error:
            connection.send(error)
            return
        answer: Any = worker.describe()
        while True:
            connection.send(answer)
            method, *arguments = connection.recv()
            answer = getattr(worker, method)(*arguments)


if __name__ == "__main__":
    main()
