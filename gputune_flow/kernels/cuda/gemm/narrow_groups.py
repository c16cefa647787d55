"""A conv with narrow groups, run as one with fewer and wider groups.

The wider groups' weights are block-diagonal. Their zeros cost tensor cores far less than tiles that
are mostly empty, and channels that must be gathered one by one.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gputune_flow.kernels.cuda.gemm import gemm_mma, gemm_operands, gemm_slabs, gemm_wgmma
from gputune_flow.kernels.cuda.gemm.gemm_operands import LINE_BYTES
from gputune_flow.kernels.template import Kernel, Knobs, Packing, Table, Template
from gputune_flow.workloads import Conv, DeviceInfo, Operand, Workload
from gputune_flow.workloads.sizes import as_fixed

NAME = "narrow_groups"
SOURCES = (*dict.fromkeys(gemm_wgmma.SOURCES + gemm_mma.SOURCES), Path(__file__))
# Each with the bytes of channels that it takes at once.
_TEMPLATES: tuple[tuple[Template, int], ...] = ((gemm_wgmma, LINE_BYTES), (gemm_mma, 32))


@dataclass(frozen=True)
class BlockDiagonalPacking:
    merged: int  # groups
    then: Packing

    def __call__(self, weights: np.ndarray) -> np.ndarray:
        groups, filters, channels, *window = weights.shape
        blocks = (groups // self.merged, self.merged, filters, self.merged, channels, *window)
        wide = np.zeros(blocks, weights.dtype)
        for place in range(self.merged):
            wide[:, place, :, place] = weights[place :: self.merged]
        return self.then(wide.reshape(-1, self.merged * filters, self.merged * channels, *window))


def accepts(workload: Workload, device: DeviceInfo) -> bool:
    return (
        isinstance(workload.operation, Conv)
        and workload.inputs[1].constant
        and gemm_slabs.suits_tensor_cores(workload, device)
        and bool(_widenings(workload, device))
    )


def space(workload: Workload, device: DeviceInfo) -> Table:
    template, wide = _widenings(workload, device)[0]
    return template.space(wide, device)


def default(workload: Workload, device: DeviceInfo) -> Knobs:
    template, wide = _widenings(workload, device)[0]
    return template.default(wide, device)


def features(workload: Workload, device: DeviceInfo, knobs: Table) -> Table:
    """The knobs say which template it is: one size of a range may suit another."""
    template = gemm_wgmma if "persistent" in knobs else gemm_mma
    return template.features(dict(_widenings(workload, device))[template], device, knobs)


def kernel(workload: Workload, device: DeviceInfo, knobs: Knobs) -> Kernel:
    template, wide = _widenings(workload, device)[0]
    built = template.kernel(wide, device, knobs)
    groups, wide_groups = as_fixed(x.inputs[1].shape[0] for x in (workload, wide))
    packing = BlockDiagonalPacking(groups // wide_groups, built.packings[1])
    return replace(built, packings={1: packing})


def _widenings(workload: Workload, device: DeviceInfo) -> list[tuple[Template, Workload]]:
    image, weights, *others = workload.inputs
    groups, filters, channels, *window = as_fixed(weights.shape)
    itemsize = gemm_operands.itemsize(gemm_slabs.element_type(workload))
    found = []
    for template, run_bytes in _TEMPLATES:
        merged = int(np.lcm(run_bytes // itemsize, channels)) // channels
        is_narrow = merged > 1 and merged * channels * itemsize <= LINE_BYTES
        if is_narrow and groups % merged == 0:
            shape = (groups // merged, filters * merged, channels * merged, *window)
            wide_weights = Operand.dense(shape, weights.dtype, constant=True)
            wide = replace(workload, inputs=(image, wide_weights, *others))
            if template.accepts(wide, device):
                found.append((template, wide))
    return found
