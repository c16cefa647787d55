"""How a product's terms fill the 32-bit words of words.h."""

import numpy as np

from gputune_flow.devices.cpu.levels import level_of
from gputune_flow.workloads import DeviceInfo, Matmul, Operand, Workload
from gputune_flow.workloads.hardware import VNNI

WORD_BITS = 32
BYTES_IN_A_WORD = 4


def word_terms(workload: Workload, device: DeviceInfo) -> int:
    """Without VNNI, bytes are widened to 16 bits: the instruction for bytes saturates."""
    if workload.result_type == "float":
        return 1
    return BYTES_IN_A_WORD if multiplies_bytes(workload, device) else 2


def multiplies_bytes(workload: Workload, device: DeviceInfo) -> bool:
    has_vnni = VNNI in device.extensions and level_of(device.architecture).lanes == 16
    return has_vnni and (workload.result_type == "int" or rounds_left(workload))


def rounds_left(workload: Workload) -> bool:
    return isinstance(workload.operation, Matmul) and workload.operation.rounds_left


def in_words(operand: Operand, axis: int, terms: int) -> Operand | None:
    """The left side's own memory as words along the axis, if it can be read that way."""
    if terms != BYTES_IN_A_WORD:
        return operand if operand.dtype == "float32" else None
    shape, strides = list(operand.shape), list(operand.strides)
    if strides[axis] != 1:
        return None
    strides[axis] = terms
    if any(size % terms != 0 for size in (shape[axis], operand.offset, *strides)):
        return None
    shape[axis] //= terms
    steps = tuple(stride // terms for stride in strides)
    return Operand(tuple(shape), steps, "int32", operand.offset // terms)


def to_words(matrices: np.ndarray, terms: int) -> np.ndarray:
    """[..., depth, columns] as [..., words, columns]. The first term gets the lowest bits."""
    if terms == 1:
        return matrices
    *batch, depth, columns = matrices.shape
    bits = WORD_BITS // terms
    words = np.zeros((*batch, -(-depth // terms), columns), np.int32)
    for place in range(terms):
        part = matrices[..., place::terms, :].astype(np.int32) & (1 << bits) - 1
        words[..., : part.shape[-2], :] |= part << place * bits
    return words
