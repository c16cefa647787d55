"""Translations of ONNX operators into nodes, by family. Each registers itself in call.py."""

from gputune_flow.graph.ops import (
    activation,
    arithmetic,
    convolution,
    einsum,
    matmul,
    movement,
    normalization,
    pooling,
    quantization,
    quantized_products,
    recurrence,
    reduction,
    sizes,
)
from gputune_flow.graph.ops.call import TRANSLATIONS, OnnxCall, UnsupportedError
from gputune_flow.graph.ops.indexing import grid_sample, lookup, resize, scatter, selection
from gputune_flow.graph.ops.transformers import attention, fused, fused_attention, rotary
