"""An input and its true outputs, kept in the bundle so that any machine can verify it."""

import io
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pydantic import JsonValue

from gputune_flow.bundle.archive import Bundle
from gputune_flow.bundle.blobs import Blobs, BlobSink, read_blob
from gputune_flow.bundle.manifest import StoredCheck, StoredValue


@dataclass(frozen=True)
class Check:
    """Values are what ONNX Runtime takes and gives: arrays, and lists and dicts of them."""

    label: str  # the plan that it is for
    inputs: dict[str, Any]
    outputs: dict[str, Any]
    extras: dict[str, Any] = field(default_factory=dict)  # further values that judging needs
    criteria: dict[str, JsonValue] = field(default_factory=dict)  # tolerances and rules


def store_check(check: Check, blobs: BlobSink) -> StoredCheck:
    def stored(values: dict[str, Any]) -> dict[str, StoredValue]:
        return {name: _store(value, blobs) for name, value in values.items()}

    inputs, outputs, extras = map(stored, (check.inputs, check.outputs, check.extras))
    return StoredCheck(check.label, inputs, outputs, extras, check.criteria)


def read_checks(bundle: Bundle) -> list[Check]:
    def read(values: dict[str, StoredValue]) -> dict[str, Any]:
        return {name: _read(value, bundle.blobs) for name, value in values.items()}

    return [
        Check(each.label, read(each.inputs), read(each.outputs), read(each.extras), each.criteria)
        for each in bundle.manifest.checks
    ]


def _store(value: Any, blobs: BlobSink) -> StoredValue:
    if isinstance(value, list):
        return StoredValue("sequence", items=tuple(_store(item, blobs) for item in value))
    if isinstance(value, dict):
        columns = (np.array(list(value)), np.array(list(value.values())))
        return StoredValue("map", items=tuple(_store(column, blobs) for column in columns))
    array = np.asarray(value)
    file = io.BytesIO()
    np.save(file, array.astype(str) if array.dtype == object else array, allow_pickle=False)
    return StoredValue("array", blobs.add(file.getvalue()))


def _read(value: StoredValue, blobs: Blobs) -> Any:
    if value.array:
        array = np.load(io.BytesIO(read_blob(blobs, value.array)), allow_pickle=False)
        return array.astype(object) if array.dtype.kind == "U" else array
    items = [_read(item, blobs) for item in value.items]
    if value.kind == "sequence":
        return items
    return dict(zip(items[0].tolist(), items[1].tolist(), strict=True))
