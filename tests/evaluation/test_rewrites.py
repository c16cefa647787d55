import numpy as np
from onnx import numpy_helper
from onnxruntime.transformers.float16 import convert_tensor_float_to_float16

from gputune_flow.evaluation.baseline.rewrites import to_float16


def test_weights_become_float16_exactly_as_in_onnx_runtimes_converter():
    anything = np.random.default_rng(0).integers(1 << 32, size=100_000, dtype=np.uint32).view("f")
    ends = np.float32([0, 1e-45, 2.9e-8, 3e-8, 5.96e-8, 65504, 65519, 65520, 3e38, np.inf])
    for array in (anything, ends, -ends, np.array(1e-20, "f"), np.arange(3)):
        with np.errstate(all="ignore"):
            expected = convert_tensor_float_to_float16(numpy_helper.from_array(array))
        found = to_float16(numpy_helper.from_array(array))
        np.testing.assert_array_equal(*map(numpy_helper.to_array, (found, expected)), strict=True)
