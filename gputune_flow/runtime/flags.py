"""The bytes with which a plan's kernels report an index that is out of range.

They lie in the host's memory, and a kernel writes there only to report. So a run that is right pays
for no copy from the device.
"""

from dataclasses import replace

from gputune_flow.bundle.manifest import KernelRun, Plan
from gputune_flow.devices.device import Call
from gputune_flow.errors import BadInputError
from gputune_flow.runtime.workspace import Workspace
from gputune_flow.workloads.operand import POINTER_ALIGNMENT


class Flags:
    def __init__(self, plan: Plan, workspace: Workspace) -> None:
        self._workspace = workspace
        self.messages = list(dict.fromkeys(x.flag.message for x in plan.kernels if x.flag))
        if self.messages:
            self._lowered = bytes(POINTER_ALIGNMENT * len(self.messages))
            self._memory = workspace.device.allocate_on_host(len(self._lowered))
            self._bytes = memoryview(self._memory.array)

    def calls(self, kernel: KernelRun, follows_launch: bool) -> list[Call]:
        """The kernel's launches, with its flag moved here from the arena."""
        calls = self._workspace.assets.calls(kernel, self._workspace.arena, follows_launch)
        if kernel.flag is None:
            return calls
        addresses = list(calls[0].addresses)
        offset = POINTER_ALIGNMENT * self.messages.index(kernel.flag.message)
        addresses[kernel.flag.argument] = self._memory.address + offset
        return [replace(call, addresses=tuple(addresses)) for call in calls]

    def all_calls(self, plan: Plan) -> list[Call]:
        kernels = enumerate(plan.kernels)
        return [call for at, kernel in kernels for call in self.calls(kernel, at > 0)]

    def lower(self) -> None:
        if self.messages:
            self._bytes[:] = self._lowered

    def check(self) -> None:
        """For when the stream is idle. Raises BadInputError for the first that was set."""
        if (at := self._bytes.tobytes().find(1)) >= 0:
            raise BadInputError(self.messages[at // POINTER_ALIGNMENT])
