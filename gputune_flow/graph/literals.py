"""Which numbers may be written into a kernel.

A learned one must not be, or the same network with new weights would make new tasks.
"""

import math

import numpy as np

_GELU_CONSTANTS = (math.sqrt(2 / math.pi), 0.044715, 0.044715 * math.sqrt(2 / math.pi))
_GELU_DIGITS = 1e-6  # people type these rounded
_POWERS_OF_A_SIZE = (-1, -1 / 2, -1 / 4, 1 / 2)
_LARGEST_SIZE = 1024


def is_structural(scalar: np.ndarray) -> bool:
    """Whether it is a short decimal, a power of a size, one of GELU's constants, or extreme."""
    number = abs(float(scalar.item()))
    if scalar.dtype.kind != "f" or not 1e-30 < number < 1e30:
        return True
    if any(math.isclose(number, known, rel_tol=_GELU_DIGITS) for known in _GELU_CONSTANTS):
        return True
    candidates = [float(f"{number:.4g}")]
    for power in _POWERS_OF_A_SIZE:
        if 0 < (size := round(number ** (1 / power))) <= _LARGEST_SIZE:
            candidates.append(size**power)
    precision = float(np.finfo(scalar.dtype).eps)
    return any(math.isclose(number, each, rel_tol=precision) for each in candidates)
