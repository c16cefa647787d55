"""A build's constants as blobs. Each is packed and hashed once, however many builds read it."""

from weakref import WeakKeyDictionary

import numpy as np
import onnx

from gputune_flow.bundle.manifest import Digest, StoredModel
from gputune_flow.bundle.memory_blobs import Blob, MemoryBlobs
from gputune_flow.graph.program import Buffer, SegmentStep
from gputune_flow.kernels.template import Packing
from gputune_flow.mapped import release
from gputune_flow.plan.onnx_models import store_model
from gputune_flow.workloads import Operand

# The pass in the whole model, the tuned build and the untuned one mostly want the same forms.
_FORMS: WeakKeyDictionary[Buffer, dict[tuple[object, ...], Blob]] = WeakKeyDictionary()


class WeightBlobs:
    def __init__(self, blobs: MemoryBlobs) -> None:
        self._blobs = blobs
        self._models: dict[int, tuple[StoredModel, onnx.ModelProto]] = {}  # it keeps its id

    def plain(self, buffer: Buffer) -> Digest:
        if () not in (forms := _FORMS.setdefault(buffer, {})):
            forms[()] = Blob.of(np.asarray(buffer.data))
        return self._blobs.add(forms[()])

    def packed(self, buffer: Buffer, offset: int, operand: Operand, packing: Packing) -> Digest:
        if (key := (offset, operand, packing)) not in (forms := _FORMS.setdefault(buffer, {})):
            memory = np.asarray(buffer.data).view(np.uint8)[offset:]
            packed = packing(operand.view_of(memory))
            release(memory)
            forms[key] = Blob.of(packed)
        return self._blobs.add(forms[key])

    def segment(self, step: SegmentStep) -> StoredModel:
        if id(model := step.model) not in self._models:
            self._models[id(model)] = (store_model(model, self._blobs, step.external), model)
        return self._models[id(model)][0]
