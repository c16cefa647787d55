"""Write a custom node's stages as 64-bit words, in the order that executor/stage.c reads them."""

import zlib
from array import array
from collections.abc import Callable, Collection, Iterator, Sequence
from enum import IntEnum
from typing import Any

import numpy as np

from gputune_flow.bundle.archive import Bundle
from gputune_flow.bundle.blobs import read_blob
from gputune_flow.bundle.manifest import Address, Digest, KernelRun, TensorSpec
from gputune_flow.errors import BadInputError
from gputune_flow.export.data_file import DataFile
from gputune_flow.export.stages import Stage
from gputune_flow.export.value_types import element_type
from gputune_flow.runtime.feeds import FeedReader
from gputune_flow.workloads.launch import Launch, TensorMap
from gputune_flow.workloads.sizes import Factor, Polynomial, Quotient, Size, Symbol

MAGIC = int.from_bytes(b"gputune", "little")
FORMAT_VERSION = 2
_ANY_RANK = _NO_CHECKSUM = _NO_COPIER = -1
_NOWHERE, _IN_ARENA, _IN_WEIGHTS, _IN_FLAGS = range(4)
_FLAG_BYTES = 16
_PUSH_NUMBER, _PUSH_SYMBOL, _ADD, _MULTIPLY, _DIVIDE, _RAMP = range(6)
_MAP_TYPES = ("float16", "float32", "uint8")
_COPY_ALL = Launch("copy_all")

Instruction = tuple[int, int]


class ArenaSource(IntEnum):
    OWN = 0
    OUTPUT = 1
    INPUT = 2


def sealed(body: bytes) -> bytes:
    return array("q", [MAGIC, FORMAT_VERSION, zlib.crc32(body)]).tobytes() + body


class StageWriter:
    """For one node. `stages` has one for each bucket, and all have the same ports."""

    def __init__(self, stages: Sequence[Stage], bundle: Bundle, data: DataFile) -> None:
        self._stages, self._bundle, self._data = stages, bundle, data
        self._words = array("q")
        self._symbols: dict[str, int] = {}  # of the stage that is being written
        self._launches: dict[tuple[Digest, str], list[Launch]] = {}
        kernels = [kernel for stage in stages for kernel in stage.kernels]
        self._flag_messages = list(dict.fromkeys(x.flag.message for x in kernels if x.flag))
        for kernel in kernels:
            for launch in kernel.launches:
                self._launches.setdefault((kernel.binary, launch.entry), []).append(launch)
        self._copier = _NO_COPIER
        copies = any(x.address for stage in stages for x in (*stage.inputs, *stage.outputs))
        if copies and bundle.manifest.copier:
            self._copier = len(self._launches)
            self._launches[bundle.manifest.copier, _COPY_ALL.entry] = [_COPY_ALL]
        self._functions = {function: at for at, function in enumerate(self._launches)}
        binaries = dict.fromkeys(binary for binary, _ in self._functions)
        self._binaries = {binary: at for at, binary in enumerate(binaries)}

    def write(self, arena_bytes: int, arena: ArenaSource, checks_weights: bool) -> bytes:
        manifest, data = self._bundle.manifest, self._data
        self._text(manifest.instruction_set)
        self._text(manifest.device.name)
        self._text(str(FeedReader(manifest, np, 0).refusal("")).strip())
        checksum = data.weight_checksum if checks_weights else _NO_CHECKSUM
        self._numbers(data.weight_bytes, checksum, arena_bytes, arena)
        self._list(self._stages[0].inputs, self._port)
        self._list(self._stages[0].outputs, self._port)
        self._list(self._binaries, lambda x: self._bytes(read_blob(self._bundle.blobs, x)))
        self._list(self._functions, self._function)
        self._numbers(self._copier)
        self._list(self._flag_messages, self._text)
        self._list(self._stages, self._bucket)
        return sealed(self._words.tobytes())

    def _numbers(self, *numbers: int) -> None:
        self._words.extend(numbers)

    def _list(self, items: Collection[Any], write_item: Callable[[Any], None]) -> None:
        self._numbers(len(items))
        for item in items:
            write_item(item)

    def _bytes(self, content: bytes) -> None:
        self._numbers(len(content))
        self._words.frombytes(content + bytes(-len(content) % self._words.itemsize))

    def _text(self, text: str) -> None:
        self._bytes(text.encode(errors="backslashreplace") + b"\0")

    def _port(self, tensor: TensorSpec) -> None:
        self._text(tensor.name)
        # A type that NumPy lacks has no place in the arena, so its size is never used.
        self._numbers(element_type(tensor.type), np.dtype(tensor.dtype or "uint8").itemsize)

    def _function(self, function: tuple[Digest, str]) -> None:
        (binary, entry), launches = function, self._launches[function]
        self._numbers(self._binaries[binary])
        self._text(entry)
        self._numbers(max(x.shared_bytes for x in launches), any(x.starts_early for x in launches))

    def _bucket(self, stage: Stage) -> None:
        self._symbols = {symbol.name: at for at, symbol in enumerate(stage.symbols)}
        self._list(stage.symbols, lambda symbol: self._numbers(symbol.low, symbol.high))
        self._list(stage.plan.guards, self._size)
        for tensor in (*stage.inputs, *stage.outputs):
            self._tensor(tensor)
        self._list(stage.plan.sizes if stage.kernels else (), self._size)
        self._numbers(stage.plan.sizes_offset if stage.kernels else 0)
        launches = [(kernel, launch) for kernel in stage.kernels for launch in kernel.launches]
        self._list(launches, lambda pair: self._launch(*pair))
        self._numbers(stage.plan.relocatable)

    def _tensor(self, tensor: TensorSpec) -> None:
        if tensor.shape is None:
            self._numbers(_ANY_RANK)
        else:
            self._list(tensor.shape, self._size)
            self._address(tensor.address)

    def _address(self, address: Address | None) -> None:
        if address is None:
            self._numbers(_NOWHERE, 0)
        elif address.weights:
            self._numbers(_IN_WEIGHTS, self._data.offset_of(address.weights) + address.offset)
        else:
            self._numbers(_IN_ARENA, address.offset)

    def _launch(self, kernel: KernelRun, launch: Launch) -> None:
        self._numbers(self._functions[kernel.binary, launch.entry])
        self._numbers(*launch.grid, *launch.block, *launch.cluster)
        self._numbers(launch.shared_bytes, launch.starts_early)
        self._list(range(len(kernel.arguments)), lambda at: self._argument(kernel, at))
        self._list(launch.tensor_maps, self._tensor_map)

    def _argument(self, kernel: KernelRun, position: int) -> None:
        if kernel.flag and kernel.flag.argument == position:
            self._numbers(_IN_FLAGS, _FLAG_BYTES * self._flag_messages.index(kernel.flag.message))
        else:
            self._address(kernel.arguments[position])

    def _tensor_map(self, recipe: TensorMap) -> None:
        if recipe.dtype not in _MAP_TYPES:
            raise BadInputError(f"Export does not support tensor maps of {recipe.dtype}.")
        self._numbers(recipe.pointer, _MAP_TYPES.index(recipe.dtype), bool(recipe.steps))
        self._numbers(len(recipe.shape), *recipe.shape, *recipe.strides, *recipe.box)
        self._numbers(1, *recipe.steps, 1, *recipe.lower_corner, *recipe.upper_corner)

    def _size(self, size: Size) -> None:
        self._list(list(self._postfix(size)), lambda instruction: self._numbers(*instruction))

    def _postfix(self, size: Size) -> Iterator[Instruction]:
        if not isinstance(size, Polynomial):
            yield _PUSH_NUMBER, size
            return
        for at, (factors, count) in enumerate(size.terms):
            # A symbol alone must stay one instruction: that is where it gets its value.
            parts: list[Factor | int] = [*factors, *[count] * (count != 1 or not factors)]
            for place, part in enumerate(parts):
                yield from self._factor(part)
                if place:
                    yield _MULTIPLY, 0
            if at:
                yield _ADD, 0

    def _factor(self, factor: Factor | int) -> Iterator[Instruction]:
        if isinstance(factor, int):
            yield _PUSH_NUMBER, factor
        elif isinstance(factor, Symbol):
            yield _PUSH_SYMBOL, self._symbols[factor.name]
        elif isinstance(factor, Quotient):
            yield from (*self._postfix(factor.dividend), *self._postfix(factor.divisor))
            yield _DIVIDE, 0
        else:
            yield from self._postfix(factor.argument)
            yield _RAMP, 0
