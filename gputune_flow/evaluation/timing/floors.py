"""A task's floor: its operations or its bytes, at the rates that the device reaches."""

from dataclasses import replace
from functools import cache

import numpy as np

from gputune_flow.devices.device import open_device
from gputune_flow.errors import GputuneError
from gputune_flow.kernels.catalog import default_config, make_kernel
from gputune_flow.kernels.compile_cache import compile_cached
from gputune_flow.measure.harness import Harness, Loaded
from gputune_flow.workloads import (
    INT_RESULT,
    Attention,
    Conv,
    ConvThenWindow,
    DeviceSpec,
    Elementwise,
    Matmul,
    Operand,
    Workload,
    read,
)
from gputune_flow.workloads.hardware import HALF_TYPES

_ROUNDS = 5
_ROW_FLOATS = 4096
# Enough to keep every unit busy, by whether the host's cores run it.
_MOST_COPIED_BYTES = {False: 128 << 20, True: 32 << 20}
_PRODUCT_SIDE = {False: 4096, True: 768}


def floor_seconds(workload: Workload, spec: DeviceSpec) -> float | None:
    """Of a fixed workload. None where the rates cannot be measured, as with no compiler."""
    probes = [(_large_copy(spec), "bytes_moved")]
    if isinstance(workload.operation, Conv | ConvThenWindow | Matmul | Attention):
        probes.append((_large_product(spec, workload), "flops"))
    floor = 0.0
    for probe, amount in probes:
        if (seconds := _time(probe, spec)) is None:
            return None
        floor = max(floor, seconds * getattr(workload, amount) / getattr(probe, amount))
    return floor


@cache
def _large_copy(spec: DeviceSpec) -> Workload:
    beyond_cache = max(2 * open_device(spec).info.cache_bytes, 1 << 20)
    size = min(beyond_cache, _MOST_COPIED_BYTES[spec.traits.uses_host_cores])
    # A GPU's default kernel moves eight elements a thread, and only 16 bytes go at full speed.
    dtype = np.dtype("float32" if spec.traits.uses_host_cores else "float16")
    rows = Operand.dense((size // dtype.itemsize // _ROW_FLOATS, _ROW_FLOATS), dtype.name)
    return Workload(Elementwise(), (rows,), (rows,), (read(0),))


def _large_product(spec: DeviceSpec, like: Workload) -> Workload:
    shape = (_PRODUCT_SIDE[spec.traits.uses_host_cores],) * 2
    result = Operand.dense(shape, HALF_TYPES.get(like.precision, "float32"))
    of_bytes = like.inputs[0].itemsize == 1
    left, right = (x.dtype if of_bytes else result.dtype for x in like.inputs[:2])
    factors = (Operand.dense(shape, left), Operand.dense(shape, right, constant=True))
    if like.result_type == "int":
        return Workload(Matmul(), factors, (replace(result, dtype="int32"),), (INT_RESULT,))
    return Workload(Matmul(), factors, (result,), precision=like.precision)


@cache
def _time(probe: Workload, spec: DeviceSpec) -> float | None:
    device = open_device(spec)
    info = device.info
    try:
        kernel = make_kernel(probe, info, default_config(probe, info))
        binary = device.load(compile_cached(info.target, info.architecture, kernel.source))
        rivals = [Loaded(probe, kernel, binary)]
        return Harness(device).time(rivals, _ROUNDS, cold_weights=False)[0].seconds
    except GputuneError:
        return None
