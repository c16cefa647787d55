"""The device process, seen from its parent: restart it, and tell a bad kernel from a bad device."""

import signal
import threading
from collections.abc import Sequence
from typing import Any

from gputune_flow.errors import BadInputError, GputuneError
from gputune_flow.kernels.template import Kernel
from gputune_flow.measure.child import Child, ChildDiedError
from gputune_flow.measure.jobs import Built, Job, Measurement
from gputune_flow.records.entries import Failure
from gputune_flow.workloads import DeviceInfo, DeviceSpec, Workload

START_SECONDS = 180.0
ANSWER_SECONDS = 1800.0  # a last resort: the process itself limits each run of a kernel
_PROGRAM = "gputune_flow.measure.device_worker"
_DEATHS: dict[int, Failure] = {-signal.SIGALRM: "timeout", -signal.SIGKILL: "out_of_memory"}
# Idle BLAS threads spin, which disturbs timings on the CPU and takes cores from the compilers.
_ONE_BLAS_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}

Compiled = tuple[Job, Sequence[Built]]


class DeviceFaultError(GputuneError):
    """The device, or the machine, fails at what is known to work. No config is to blame."""


class DeviceProcess:
    """Used by one thread at a time, but for `kill`."""

    info: DeviceInfo
    driver_version: str

    def __init__(self, spec: DeviceSpec) -> None:
        self._spec = spec
        self._child: Child | None = None
        self._killed = False
        self._lock = threading.Lock()

    def start(self) -> Child:
        """Raises BadInputError where there is no such device, or DeviceFaultError."""
        if self._child:
            return self._child
        try:
            with self._lock:
                if self._killed:
                    raise DeviceFaultError("measuring was stopped")
                self._child = child = Child(_PROGRAM, environment=_ONE_BLAS_THREAD)
            answer = child.ask(self._spec, START_SECONDS)
        except (OSError, ChildDiedError) as error:
            self.stop()
            raise DeviceFaultError(f"its process does not start ({error})") from None
        if isinstance(answer, BadInputError):
            self.stop()
            if hasattr(self, "info"):
                raise DeviceFaultError(f"it cannot be opened again ({answer})")
            raise answer
        self.info, self.driver_version = answer
        return child

    def prepare(self, workload: Workload, kernel: Kernel) -> None:
        self._ask("prepare", workload, kernel.packings)

    def measure(self, job: Job, built: Sequence[Built], known_good: Compiled) -> list[Measurement]:
        """One for each config. A failure counts only if the known-good kernel works after it."""
        answer = self._ask("measure", job, built)
        if isinstance(answer, list):
            return answer
        if not self._spec.traits.has_own_memory:
            self.stop()  # the kernel could write anywhere in the process
        self.vouch(known_good)
        if len(built) == 1:
            return [answer]
        return [self.measure(job, [each], known_good)[0] for each in built]

    def vouch(self, known_good: Compiled) -> Measurement:
        """Run a kernel that must work, if need be in a new process. Raises DeviceFaultError."""
        for _ in range(2):
            answer = self._ask("measure", *known_good)
            if isinstance(answer, list):
                return answer[0]
            self.stop()  # after a fault a CUDA context is of no further use
        raise DeviceFaultError(
            f"a known-good kernel fails, also in a new process ({answer.status}: {answer.reason})"
        )

    def kill(self) -> None:
        with self._lock:
            self._killed = True
            if self._child:
                self._child.kill()

    def stop(self) -> None:
        with self._lock:
            child, self._child = self._child, None
        if child:
            child.stop()

    def _ask(self, *request: object) -> Any:
        child = self.start()
        try:
            return child.ask(request, ANSWER_SECONDS)
        except TimeoutError as error:
            failure = Measurement("timeout", reason=str(error))
        except ChildDiedError as error:
            status = _DEATHS.get(error.returncode, "fault")
            ending = "it ran past its time limit" if status == "timeout" else str(error)
            failure = Measurement(status, reason=ending)
        self.stop()
        return failure
