"""The value types that every other layer shares."""

from gputune_flow.workloads.expression import INT_RESULT, RESULT, Expression, constant, read
from gputune_flow.workloads.hardware import TARGETS, DeviceInfo, DeviceSpec, Precision, TargetName
from gputune_flow.workloads.launch import Config, Launch
from gputune_flow.workloads.operand import Operand
from gputune_flow.workloads.operations import (
    Attention,
    Conv,
    ConvThenWindow,
    Elementwise,
    Matmul,
    Normalize,
    NormalizeGroups,
    Operation,
    Pool,
    Recurrence,
    Reduce,
    Scan,
    Scatter,
    TopK,
)
from gputune_flow.workloads.workload import Task, Workload
