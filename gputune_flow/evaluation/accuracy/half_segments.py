"""Convert a bundle's segments to float16, with ONNX Runtime's own converter."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

import onnx

from gputune_flow.bundle.archive import Bundle
from gputune_flow.bundle.manifest import SegmentRun, StoredModel
from gputune_flow.bundle.memory_blobs import MemoryBlobs
from gputune_flow.evaluation.accuracy.second_opinions import QUANTISING_OPS
from gputune_flow.evaluation.baseline.isolation import CallFailedError, IsolatedCalls
from gputune_flow.evaluation.baseline.rewrites import Rewrite, write_rewritten
from gputune_flow.plan.onnx_models import store_model
from gputune_flow.runtime.stored_models import write_stored
from gputune_flow.scratch import temporary_folder

# Without one of these, the casts at a segment's ends would cost more than float16 saves.
_PRODUCTS = ("Attention", "Conv", "Einsum", "GRU", "Gemm", "LSTM", "MatMul", "RNN")
_TIMEOUT_SECONDS = 120.0


def in_float16(segments: Iterable[SegmentRun], bundle: Bundle) -> dict[StoredModel, StoredModel]:
    """The new form of each model that gains by it, whose inputs and outputs keep their types.

    For a bundle from `assemble`, whose blobs then hold both forms.
    """
    blobs, converted = bundle.blobs, {}
    assert isinstance(blobs, MemoryBlobs)
    with closing(IsolatedCalls()) as calls:
        for model in dict.fromkeys(each.model for each in segments if _gains(each)):
            with temporary_folder() as folder:
                paths = write_stored(model, blobs, Path(folder)), Path(folder, "half.onnx")
                try:
                    arguments = (paths[0], Rewrite(float16=True), paths[1])
                    calls.call(write_rewritten, *arguments, timeout=_TIMEOUT_SECONDS)
                except CallFailedError:  # it stays as it is
                    continue
                converted[model] = store_model(onnx.load(paths[1]), blobs)
    return converted


def _gains(segment: SegmentRun) -> bool:
    ops = [node.op_type for node in segment.nodes]
    has_products = any(product in op for op in ops for product in _PRODUCTS)
    return has_products and not any(op.startswith(QUANTISING_OPS) for op in ops)
