"""The value types that every other layer shares."""

from gputune_flow.workloads.expression import RESULT, Expression, constant, read
from gputune_flow.workloads.hardware import DeviceInfo, DeviceSpec, TargetName
from gputune_flow.workloads.launch import Config, Launch
from gputune_flow.workloads.operand import Operand
from gputune_flow.workloads.operations import (
    Attention,
    Conv,
    Elementwise,
    Matmul,
    Normalize,
    Operation,
    Pool,
    Reduce,
)
from gputune_flow.workloads.workload import Precision, Task, Workload

__all__ = [
    "RESULT",
    "Attention",
    "Config",
    "Conv",
    "DeviceInfo",
    "DeviceSpec",
    "Elementwise",
    "Expression",
    "Launch",
    "Matmul",
    "Normalize",
    "Operand",
    "Operation",
    "Pool",
    "Precision",
    "Reduce",
    "TargetName",
    "Task",
    "Workload",
    "constant",
    "read",
]
