"""The types that a tensor's elements are stored as. Operands and keys hold only their names."""

from dataclasses import dataclass
from functools import cache

import numpy as np

# Those that any kernel reads and writes, and that a model's inputs and outputs may have.
DTYPES = ("float32", "float16", "int64", "int32", "int16", "int8", "uint16", "uint8", "bool")
BFLOAT16 = "bfloat16"  # only between kernels, on a target that has bf16
FLOAT8 = "float8_e4m3fn"  # likewise, on a target whose products take it
LARGEST_FLOAT8 = 448
_NARROW_BITS = {"uint4": 4}


@dataclass(frozen=True)
class ElementType:
    """One of under 8 bits is for a product's weights: each takes a byte until they are packed."""

    name: str
    bits: int
    held_as: np.dtype

    @property
    def is_float(self) -> bool:
        return "float" in self.name

    @property
    def lowest(self) -> int:
        """Of an integer type, as are the next two."""
        return -(1 << self.bits - 1) if self.held_as.kind == "i" else 0

    @property
    def highest(self) -> int:
        return self.lowest + (1 << self.bits) - 1

    @property
    def middle(self) -> int:
        return self.lowest + (1 << self.bits - 1)


@cache
def element_type(name: str) -> ElementType:
    if name in (BFLOAT16, FLOAT8):
        import ml_dtypes  # a serving install lacks it

        held_as = np.dtype(getattr(ml_dtypes, name))
    else:
        held_as = np.dtype("uint8" if name in _NARROW_BITS else name)
    return ElementType(name, _NARROW_BITS.get(name, 8 * held_as.itemsize), held_as)


def rounded_to_float8(values: np.ndarray) -> np.ndarray:
    """Saturated, where a plain cast gives NaN."""
    return np.asarray(
        np.clip(values, -LARGEST_FLOAT8, LARGEST_FLOAT8), element_type(FLOAT8).held_as
    )
