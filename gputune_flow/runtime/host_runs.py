"""Run on small NumPy arrays in one launch.

At fixed shapes each array has a fixed place in the mailbox, so one graph holds all the copies.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gputune_flow.bundle.manifest import Plan, TensorSpec
from gputune_flow.devices.device import Copy, Replay
from gputune_flow.devices.mailbox import Tray
from gputune_flow.errors import DeviceError
from gputune_flow.runtime.direct_runs import Finish
from gputune_flow.runtime.flags import Flags
from gputune_flow.runtime.sizing import shape_at
from gputune_flow.runtime.workspace import Workspace

LEAST_SPLIT_BYTES = 256 << 10  # half of it takes as long to send as a call of the driver
_HEAD_UNIT = 16  # elements; the copier is fast only on what is aligned to 16 bytes


class HostRuns:
    """For a plan of fixed shapes that replays as the one graph `whole`, on a whole GPU.

    Raises DeviceError if its arrays do not fit the mailbox, or the graph cannot be extended.
    """

    def __init__(self, plan: Plan, whole: Replay, workspace: Workspace, flags: Flags) -> None:
        self._flags = flags
        self._forms = [(x.name, shape_at(x, {}), np.dtype(x.dtype)) for x in plan.inputs]
        self._stream, self._mailbox = stream, mailbox = workspace.stream, workspace.mailbox
        mailbox.clear()
        self._unsplit: list[tuple[int, np.ndarray]] = []
        self._split: list[tuple[int, np.ndarray, np.ndarray, Copy]] = []
        self._outputs: list[np.ndarray] = []
        before, after = [], []
        for position, tensor in enumerate(plan.inputs):
            address, (pinned, array) = workspace.locate(tensor) or 0, _place(tensor, mailbox.inward)
            sent = 0
            if array.nbytes < LEAST_SPLIT_BYTES:
                self._unsplit.append((position, array))
            else:
                head, tail = np.split(array.ravel(), [array.size // 2 // _HEAD_UNIT * _HEAD_UNIT])
                self._split.append((position, head, tail, (address, pinned, sent := head.nbytes)))
            before.append((address + sent, pinned + sent, array.nbytes - sent))
        for tensor in plan.outputs:
            pinned, array = _place(tensor, mailbox.outward)
            self._outputs.append(array)
            after.append((pinned, workspace.locate(tensor) or 0, array.nbytes))
        self._replay = stream.between_copies(before, whole, after, workspace.assets.copier)

    def run(self, inputs: Sequence[Any]) -> list[Any] | None:
        """All outputs, or None where a large input is pinned, and so needs no copy on the host."""
        return self._finish(inputs) if self._start(inputs) else None

    def start_early(self, feed: Mapping[str, Any]) -> Finish | None:
        """On arrays of just the right form. The caller checks the rest while the device is busy."""
        inputs = []
        for name, shape, dtype in self._forms:
            array = feed.get(name)
            if type(array) is not np.ndarray or array.shape != shape or array.dtype is not dtype:
                return None
            inputs.append(array)
        self._flags.lower()
        return self._finish if self._start(inputs) else None

    def _start(self, inputs: Sequence[Any]) -> bool:
        for position, head, tail, copy_of_head in self._split:
            if self._mailbox.pinned_address(inputs[position]):
                return False
            flat, middle = inputs[position].ravel(), len(head)
            head[...] = flat[:middle]
            self._stream.copy(*copy_of_head)  # it crosses the bus while the tail is copied
            tail[...] = flat[middle:]
        for position, array in self._unsplit:
            array[...] = inputs[position]
        self._replay()
        return True

    def _finish(self, inputs: Sequence[Any]) -> list[Any]:
        self._stream.synchronize()
        return [array.copy() for array in self._outputs]


def _place(tensor: TensorSpec, tray: Tray) -> tuple[int, np.ndarray]:
    shape, dtype = shape_at(tensor, {}), np.dtype(tensor.dtype)
    if not (room := tray.take(math.prod(shape) * dtype.itemsize)):
        raise DeviceError(f"{tensor.name!r} does not fit the mailbox")
    return room[0], room[1].view(dtype).reshape(shape)
