"""Encode a tensor-map recipe for Hopper's copy engine, once its address is known."""

import ctypes
from functools import lru_cache

import numpy as np

from gputune_flow.devices.cuda.driver import checked, cuda
from gputune_flow.workloads.launch import TensorMap


@lru_cache(maxsize=1024)  # a search records the same launches in graph after graph
def encode(recipe: TensorMap, address: int) -> np.ndarray:
    """The 128 bytes that the kernel takes as a parameter."""
    types = cuda.CUtensorMapDataType
    element = {
        "float16": types.CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
        "float32": types.CU_TENSOR_MAP_DATA_TYPE_TFLOAT32,
        "uint8": types.CU_TENSOR_MAP_DATA_TYPE_UINT8,
    }[recipe.dtype]
    sizes, strides = ([*map(cuda.cuuint64_t, each)] for each in (recipe.shape, recipe.strides))
    tensor = (element, len(recipe.shape), address, sizes, strides)
    options = (
        [cuda.cuuint32_t(step) for step in (1, *recipe.steps, 1)],
        cuda.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        cuda.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
        cuda.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        cuda.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    if recipe.steps:
        corners = (list(recipe.lower_corner), list(recipe.upper_corner))
        encoded = checked(cuda.cuTensorMapEncodeIm2col(*tensor, *corners, *recipe.box, *options))
    else:
        box = [cuda.cuuint32_t(size) for size in recipe.box]
        encoded = checked(cuda.cuTensorMapEncodeTiled(*tensor, box, *options))
    return np.frombuffer(ctypes.string_at(encoded.getPtr(), 128), np.uint64)
