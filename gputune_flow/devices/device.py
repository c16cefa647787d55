"""What measuring and the runtime need from a device. Nothing here compiles."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any, Protocol

import numpy as np

from gputune_flow.devices.gate import Gate
from gputune_flow.workloads import DeviceInfo, DeviceSpec, Launch

Replay = Callable[[], None]
Copy = tuple[int, int, int]  # the destination, the source and the size


@dataclass(frozen=True)
class Memory:
    """Device memory, aligned to 256 bytes, that lives as long as this object."""

    address: int
    array: Any  # the bytes, as a flat uint8 array of the device's `arrays` library


@dataclass(frozen=True)
class Call:
    """A launch with its loaded binary and its pointers."""

    binary: Any  # from Device.load
    launch: Launch
    addresses: tuple[int, ...]


class Stream(Protocol):
    """A queue of work, used by one thread at a time."""

    handle: int  # the CUDA stream; 0 on the CPU

    def upload(self, address: int, source: np.ndarray) -> None:
        """Queue a copy of a contiguous array, which, unless pinned, may be changed at once."""

    def download(self, destination: np.ndarray, address: int) -> None:
        """Fill a contiguous array, once the work queued so far has ended."""

    def copy(self, destination: int, source: int, size: int) -> None:
        """Either end may be a `pinned_address`."""

    def copy_all(self, copies: Sequence[Copy], copier: Any = None) -> None:
        """`copier` is a bundle's binary for this, from Device.load."""

    def wait_for_arrays(self) -> int:
        """Order later work after what the `arrays` library has queued in this thread.

        Returns a number for that queue. The library ties the memory that it hands out to one.
        """

    def record(self, work: Sequence[Call | Replay]) -> Replay:
        """A function that queues all of `work`, in order: one CUDA graph on a GPU.

        A callable in `work` must only queue work on this stream. If it cannot be captured,
        DeviceError is raised and the stream stays usable.
        """

    def link(self, calls: Sequence[Call], order: Sequence[Sequence[int]]) -> Replay:
        """Like `record`, but with no capture, which would fail another thread's synchronise.

        Each call waits only for the earlier ones that `order` gives for it. The graph is not
        confined to a share of the GPU.
        """

    def between_copies(
        self,
        before: Sequence[Copy],
        recorded: Replay,
        after: Sequence[Copy],
        copier: Any,
        gate: Gate | None = None,
    ) -> Replay:
        """Like `link`, for what `record` gave. Raises DeviceError if that cannot be extended.

        The copies `before` it wait at the gate.
        """

    def time(self, replay: Replay) -> float:
        """Run `replay` to its end, and return the seconds that the device spent."""

    def synchronize(self) -> None: ...


class Device(Protocol):
    info: DeviceInfo
    driver_version: str
    arrays: ModuleType  # NumPy or CuPy; CuPy compiles a kernel for almost any arithmetic

    def current(self) -> AbstractContextManager[Any]:
        """Makes this the calling thread's device. `open_device` does so for good."""

    def can_run(self, architecture: str) -> bool:
        """Whether binaries built for that architecture run here."""

    def allocate(self, size: int) -> Memory: ...

    def allocate_on_host(self, size: int) -> Memory:
        """Memory that kernels can write too, if slowly. Its array is NumPy's."""

    def pinned_address(self, array: np.ndarray) -> int | None:
        """Where the device finds this array, if it can with no help from the processor."""

    def load(self, binary: bytes) -> Any:
        """Load a cubin or shared object. It stays loaded while it, or a replay of it, lives."""

    def new_stream(self) -> Stream: ...


def open_device(spec: DeviceSpec) -> Device:
    """Raises BadInputError, with the cure, where that device cannot be used."""
    device: Device = import_module(f"gputune_flow.devices.{spec.target}.device").open_device(spec)
    return device
