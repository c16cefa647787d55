"""The compiled kernel for each workload and config that a build asks for."""

from concurrent.futures import Future

from gputune_flow.bundle.manifest import Digest
from gputune_flow.bundle.memory_blobs import MemoryBlobs
from gputune_flow.errors import CompileError
from gputune_flow.kernels.catalog import make_kernel, overlapped, with_usual_overlap
from gputune_flow.kernels.template import Kernel
from gputune_flow.measure.compile_pool import CompilePool
from gputune_flow.plan.weights import WeightBlobs
from gputune_flow.workloads import Config, DeviceInfo, Workload


class KernelLibrary:
    def __init__(self, device: DeviceInfo, pool: CompilePool, blobs: MemoryBlobs) -> None:
        self.blobs = blobs
        self.weights = WeightBlobs(blobs)
        self._device = device
        self._pool = pool
        self._kernels: dict[tuple[str, Config], Kernel] = {}
        self._compiling: dict[str, Future[bytes]] = {}  # by source
        self._unfinished: list[Future[bytes]] = []
        self._binaries: dict[str, Digest] = {}

    def request(self, workload: Workload, config: Config) -> Kernel:
        """Start compiling it, and return at once."""
        key = (workload.key, config)
        if key in self._kernels:
            return self._kernels[key]
        if (usual := with_usual_overlap(config, self._device)) != config:
            self._kernels[key] = overlapped(self.request(workload, usual), self._device, config)
        else:
            self._kernels[key] = kernel = make_kernel(workload, self._device, config)
            if kernel.source not in self._compiling:
                self._compiling[kernel.source] = future = self._pool.submit(kernel.source)
                self._unfinished.append(future)
        return self._kernels[key]

    @property
    def is_idle(self) -> bool:
        return not self._count_unfinished()

    @property
    def has_room(self) -> bool:
        """Whether a worker is about to have nothing to do."""
        return self._count_unfinished() < 1.5 * self._pool.workers

    def is_compiled(self, workload: Workload, config: Config) -> bool:
        """Or has failed to. It asks for nothing."""
        kernel = self._kernels.get((workload.key, with_usual_overlap(config, self._device)))
        return kernel is not None and self._compiling[kernel.source].done()

    def binary(self, workload: Workload, config: Config, timeout: float | None = None) -> Digest:
        """Wait for it. Raises CompileError, or TimeoutError."""
        source = self.request(workload, config).source
        if source not in self._binaries:
            try:
                self._binaries[source] = self.blobs.add(self._compiling[source].result(timeout))
            except CompileError as error:
                raise CompileError(
                    f"The kernel for {workload.describe()} ({config.describe()}) does not compile "
                    f"for {self._device.name}: {error}"
                ) from error
        return self._binaries[source]

    def _count_unfinished(self) -> int:
        self._unfinished = [future for future in self._unfinished if not future.done()]
        return len(self._unfinished)
