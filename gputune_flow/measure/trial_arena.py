"""The device memory in which candidates run, and comparisons that stay on the device."""

import operator
from collections.abc import Callable
from concurrent.futures import Executor, Future
from itertools import product
from typing import Any

import numpy as np

from gputune_flow.devices.device import Device, Memory
from gputune_flow.measure.bounded_cache import BoundedCache
from gputune_flow.measure.images import GUARD_BYTES, Image
from gputune_flow.workloads.element_types import BFLOAT16, FLOAT8

_FILLER_BYTES = 4 << 20
_CHEAP_TO_DOWNLOAD = 1 << 20  # bytes
_EIGHT_TRUES = 0x0101010101010101


class TrialArena:
    """One arena that every candidate reuses, and device copies of the images that fill it."""

    def __init__(self, device: Device, resident_bytes: int) -> None:
        self._device = device
        self.stream = device.new_stream()
        self._resident: BoundedCache[tuple[Image, Memory]] = BoundedCache(
            resident_bytes, lambda entry: entry[0].host_bytes
        )
        self._fillers: dict[int, Image] = {}
        self._spares: dict[int, Memory] = {}  # for whole images to compare with
        self._arena = device.allocate(256)

    def reserve(self, size: int) -> None:
        """Grow the arena to `size` bytes. Earlier addresses and contents are then void."""
        if size > self._arena.array.size:
            self.stream.synchronize()
            self._arena = self._device.allocate(size)

    def release(self) -> None:
        self.stream.synchronize()
        self._resident.clear()
        self._spares.clear()
        self._arena = self._device.allocate(256)

    def address(self, offset: int) -> int:
        return self._arena.address + offset

    def write(self, offset: int, image: Image) -> None:
        self._unfold(self.address(offset), image)

    def fill(self, offset: int, size: int, byte: int) -> None:
        if byte not in self._fillers:
            self._fillers[byte] = Image.of(np.full(_FILLER_BYTES, byte, np.uint8))
        filler, first = self._on_device(self._fillers[byte]), min(size, _FILLER_BYTES)
        self.stream.copy(self.address(offset), filler.address + GUARD_BYTES, first)
        self._continue(self.address(offset), first, size)

    def read(self, offset: int, size: int) -> np.ndarray:
        contents = np.empty(size, np.uint8)
        self.stream.download(contents, self.address(offset))
        return contents

    def count_within(self, offset: int, low: Image, high: Image) -> int:
        """How many elements at `offset` lie within their bounds."""
        found, least, most = self._arrays(offset, low.operand.dtype, low, high)
        return self._count((found >= least) & (found <= most))

    def count_nans(self, offset: int, expected: Image) -> int:
        """How many elements at `offset` are NaN where `expected` is."""
        found, wanted = self._arrays(offset, expected.operand.dtype, expected)
        return self._count((found != found) & (wanted != wanted))

    def holds(self, offset: int, image: Image) -> bool:
        found, expected = self._arrays(offset, "int64", image)
        return self._count(found == expected) == expected.size

    def warm_up(self, threads: Executor) -> list[Future[None]]:
        """Have CuPy compile the usual comparisons side by side; one by one they take seconds."""

        def compare(comparison: Callable[[Any, Any], Any], dtype: str) -> None:
            with self._device.current():
                comparison(anything.view(dtype), anything.view(dtype))

        anything = self._device.allocate(256).array
        usual = [(operator.and_, "bool"), (operator.eq, "int64")]
        usual += product((operator.ge, operator.le), ("float32", "float16"))
        return [threads.submit(compare, *each) for each in usual]

    def repair(self) -> bool:
        """Undo stray writes to the device copies, and say whether there were any."""
        for image, memory in self._resident.values():
            contents = np.empty(image.host_bytes, np.uint8)
            self.stream.download(contents, memory.address)
            if not np.array_equal(contents, image.compact()):
                self._resident.clear()
                return True
        return False

    def _arrays(self, offset: int, dtype: str, *images: Image) -> list[Any]:
        """The arena at `offset` and then the images, as device arrays that are ready to be read."""
        size, dtype = images[0].nbytes, "uint8" if dtype == "bool" else dtype
        copies = [self._whole(image, place).array[:size] for place, image in enumerate(images)]
        self.stream.synchronize()
        memories = (self._arena.array[offset : offset + size], *copies)
        if dtype == BFLOAT16:  # as float32, which every array library can compare
            return [(x.view("uint16").astype("uint32") << 16).view("float32") for x in memories]
        return [_float8_order(x) if dtype == FLOAT8 else x.view(dtype) for x in memories]

    def _whole(self, image: Image, place: int) -> Memory:
        if not image.run.copies:
            return self._on_device(image)
        if place not in self._spares or self._spares[place].array.size < image.nbytes:
            self._spares[place] = self._device.allocate(image.nbytes)
        self._unfold(self._spares[place].address, image)
        return self._spares[place]

    def _unfold(self, address: int, image: Image) -> None:
        compact, run = self._on_device(image).address, image.run
        head = run.start + run.period
        if run.copies:
            self.stream.copy(address, compact, head)
            self._continue(address + run.start, run.period, run.period + run.added)
        self.stream.copy(address + head + run.added, compact + head, image.host_bytes - head)

    def _continue(self, address: int, written: int, size: int) -> None:
        """Repeat the bytes that are written at `address`, until there are `size`."""
        while written < size:
            self.stream.copy(address + written, address, min(written, size - written))
            written *= 2

    def _count(self, mask: Any) -> int:
        """Counts on the host: CuPy would take a second to compile a reduction."""
        shorter = mask
        while shorter.size > _CHEAP_TO_DOWNLOAD and shorter.size % 8 == 0:
            shorter = shorter.view(np.int64) == _EIGHT_TRUES
        if self._on_host(shorter).all():
            return int(mask.size)
        return int(np.count_nonzero(self._on_host(mask)))

    def _on_host(self, array: Any) -> np.ndarray:
        return np.asarray(array if self._device.arrays is np else array.get())

    def _on_device(self, image: Image) -> Memory:
        def upload() -> tuple[Image, Memory]:
            memory = self._device.allocate(image.host_bytes)
            self.stream.upload(memory.address, image.compact())
            self.stream.synchronize()  # queued copies may read memory that this entry evicts
            return image, memory

        return self._resident.obtain(image, upload)[1]


def _float8_order(codes: Any) -> Any:
    """Floats that compare as the float8 values with these bits do."""
    sizes = (codes & 0x7F).astype("float32")
    sizes[sizes == 0x7F] = np.nan
    return sizes * (1 - 2 * (codes >> 7).astype("float32"))
