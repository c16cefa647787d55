"""Run on small NumPy arrays in one launch.

At fixed shapes each array has a fixed place in the mailbox, so one graph holds all the copies. It
is launched first, and each piece crosses the bus while the host fills the next.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gputune_flow.bundle.manifest import Plan, TensorSpec
from gputune_flow.devices.device import Copy, Replay
from gputune_flow.devices.gate import Gate
from gputune_flow.devices.mailbox import Tray
from gputune_flow.errors import DeviceError
from gputune_flow.runtime.direct_runs import Finish
from gputune_flow.runtime.flags import Flags
from gputune_flow.runtime.sizing import shape_at
from gputune_flow.runtime.workspace import Workspace

LEAST_SPLIT_BYTES = 192 << 10  # with smaller pieces, their own cost outweighs the overlap
_PIECE_UNIT = 256  # bytes; two pieces must share no cache line of the device's
# A miss costs the device a whole inference, and what delayed the host may well do so again.
CAUTIOUS_RUNS = 256


class _Piece(NamedTuple):
    position: int  # of its input
    elements: slice
    pinned: np.ndarray


class HostRuns:
    """For a plan of fixed shapes that replays as the one graph `whole`, on a whole GPU.

    Raises DeviceError if its arrays do not fit the mailbox, or the graph cannot be extended.
    """

    def __init__(self, plan: Plan, whole: Replay, workspace: Workspace, flags: Flags) -> None:
        self._flags = flags
        self._forms = [(x.name, shape_at(x, {}), np.dtype(x.dtype)) for x in plan.inputs]
        self._stream, self._mailbox = stream, mailbox = workspace.stream, workspace.mailbox
        self._cautious_runs = 0  # still to come; they fill the mailbox before they launch
        mailbox.clear()
        self._pieces: list[_Piece] = []
        self._outputs: list[np.ndarray] = []
        before: list[Copy] = []
        after: list[Copy] = []
        for position, tensor in enumerate(plan.inputs):
            address, (pinned, array) = workspace.locate(tensor) or 0, _place(tensor, mailbox.inward)
            for elements in _in_halves(array):
                part, offset = array.reshape(-1)[elements], elements.start * array.itemsize
                self._pieces.append(_Piece(position, elements, part))
                before.append((address + offset, pinned + offset, part.nbytes))
        self._large = {piece.position for piece in self._pieces if piece.elements.start}
        for tensor in plan.outputs:
            pinned, array = _place(tensor, mailbox.outward)
            self._outputs.append(array)
            after.append((pinned, workspace.locate(tensor) or 0, array.nbytes))
        self._gate = Gate(workspace.device.allocate_on_host, len(before))
        copier = workspace.assets.copier
        self._replay = stream.between_copies(before, whole, after, copier, self._gate)

    def run(self, inputs: Sequence[Any]) -> list[Any] | None:
        """All outputs, or None where a large input is pinned, and so needs no copy on the host."""
        return self._finish() if self._start(inputs) else None

    def start_early(self, feed: Mapping[str, Any]) -> Finish | None:
        """On arrays of just the right form. The caller checks the rest while the device is busy."""
        inputs = []
        for name, shape, dtype in self._forms:
            array = feed.get(name)
            if type(array) is not np.ndarray or array.shape != shape or array.dtype is not dtype:
                return None
            inputs.append(array)
        return self._finish if self._start(inputs) else None

    def _start(self, inputs: Sequence[Any]) -> bool:
        for position in self._large:
            if self._mailbox.pinned_address(inputs[position]):
                return False
        flat = [array.ravel() for array in inputs]
        self._gate.close()
        if self._cautious_runs:
            self._cautious_runs -= 1
            self._fill(flat)
            self._replay()
        else:
            self._replay()
            self._fill(flat)
        return True

    def _fill(self, flat: Sequence[np.ndarray]) -> None:
        for copy, (position, elements, pinned) in enumerate(self._pieces):
            pinned[...] = flat[position][elements]
            self._gate.let_through(copy)

    def _finish(self) -> list[Any]:
        self._stream.synchronize()
        if self._gate.was_missed:
            self._cautious_runs = CAUTIOUS_RUNS
            self._flags.lower()
            self._replay()
            self._stream.synchronize()
        return [array.copy() for array in self._outputs]


def _in_halves(array: np.ndarray) -> Iterator[slice]:
    """Of what is left each time, since only the last piece's crossing is not hidden."""
    start, unit = 0, _PIECE_UNIT // array.itemsize
    while (array.size - start) * array.itemsize >= LEAST_SPLIT_BYTES:
        end = start + (array.size - start) // 2 // unit * unit
        yield slice(start, end)
        start = end
    yield slice(start, array.size)


def _place(tensor: TensorSpec, tray: Tray) -> tuple[int, np.ndarray]:
    shape, dtype = shape_at(tensor, {}), np.dtype(tensor.dtype)
    if not (room := tray.take(math.prod(shape) * dtype.itemsize)):
        raise DeviceError(f"{tensor.name!r} does not fit the mailbox")
    return room[0], room[1].view(dtype).reshape(shape)
