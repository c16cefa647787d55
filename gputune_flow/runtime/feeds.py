"""Check what a caller passes to `run`, and find the plan for its shapes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np

from gputune_flow.bundle.manifest import Manifest, TensorSpec
from gputune_flow.errors import BadInputError, brief
from gputune_flow.runtime.sizing import PlanFinder, Sizing, has_shape
from gputune_flow.workloads.sizes import symbols_in

_DLPACK_HOST_DEVICES = (1, 3)  # ordinary and pinned host memory


class FeedReader:
    def __init__(self, manifest: Manifest, arrays: ModuleType, device_index: int) -> None:
        self._manifest = manifest
        self._arrays = arrays
        self._gpu_array = None if arrays is np else arrays.ndarray
        self._device_index = device_index
        first = manifest.plans[0].inputs
        self._expected = tuple(
            (tensor.name, _numeric_type(tensor), has_shape(tensor), tensor) for tensor in first
        )
        self._find = PlanFinder(manifest.plans).find
        self.other_shapes = Sizing(len(manifest.plans), {}, b"", manifest.outputs)

    def read(self, feed: Mapping[str, Any]) -> tuple[Sizing, list[Any], bool]:
        """The plan and its sizes, its inputs as contiguous arrays, and whether any is on the GPU.

        This is part of every inference's latency: contiguous CuPy arrays take the short way.
        """
        values = []
        shapes = []
        on_device = False
        gpu_array, device_index = self._gpu_array, self._device_index
        for name, dtype, is_shaped, tensor in self._expected:
            try:
                value = feed[name]
            except (KeyError, IndexError, TypeError):
                raise self._wrong_names(feed) from None
            if type(value) is gpu_array or type(value := self._convert(value, tensor)) is gpu_array:
                on_device = True
                # CuPy builds `flags` anew each time, which costs as much as the other checks.
                if value.data.device_id != device_index or not value._c_contiguous:
                    value = self._make_contiguous(value, name)
            if dtype is not None and value.dtype is not dtype and value.dtype != dtype:
                raise self.refusal(f"Input {name!r} has type {value.dtype}, not {dtype}.")
            if is_shaped:
                shapes.append(value.shape)
            values.append(value)
        if len(feed) != len(values):
            raise self._wrong_names(feed)
        sizing = self._find(tuple(shapes))
        if sizing is None and not self._manifest.any_shape:
            raise self.refusal(
                f"There is no plan for {self.describe(values)}.",
                " Build it with that shape too (--dim or --shape), or with --any-shape.",
            )
        return sizing or self.other_shapes, values, on_device

    def describe(self, values: Sequence[Any]) -> str:
        described = (
            f"{tensor.name!r} of shape {list(getattr(value, 'shape', []))}"
            for tensor, value in zip(self._manifest.inputs, values, strict=True)
        )
        return brief(", ".join(described))

    def refusal(self, cause: str, cure: str = "") -> BadInputError:
        manifest = self._manifest
        forms = [
            [replace(x, shape=shapes.get(x.name, x.shape)) for x in manifest.inputs]
            for shapes in manifest.shape_sets.values()
        ]
        forms += [list(manifest.any_shape.inputs)] if manifest.any_shape else []
        takes = "; or ".join(", ".join(map(_describe_tensor, x)) or "no inputs" for x in forms)
        ranges = (f"{x.name}={x.low}..{x.high}" for each in forms for x in symbols_in((*each,)))
        where = f", with {text}" if (text := " ".join(dict.fromkeys(ranges))) else ""
        return BadInputError(f"{cause} This bundle takes {brief(takes)}{where}.{cure}")

    def _convert(self, value: Any, tensor: TensorSpec) -> Any:
        if not tensor.type.startswith("tensor("):
            return value
        if not tensor.is_numeric:
            return np.asarray(value, object, order="C")
        if not isinstance(value, np.ndarray) and hasattr(value, "__dlpack_device__"):
            return self._from_dlpack(value, tensor.name)
        try:
            # As in ONNX Runtime, a plain list takes the input's type.
            return np.asarray(value, tensor.dtype if isinstance(value, list) else None, order="C")
        except (TypeError, ValueError, OverflowError) as error:
            raise self.refusal(f"Input {tensor.name!r} is not an array ({error}).") from error

    def _from_dlpack(self, value: Any, name: str) -> Any:
        on_host = value.__dlpack_device__()[0] in _DLPACK_HOST_DEVICES
        if not on_host and self._gpu_array is None:
            raise BadInputError(f"Input {name!r} is on a GPU, but this bundle runs on the CPU.")
        try:
            if on_host:
                return np.asarray(np.from_dlpack(value), order="C")
            return self._arrays.from_dlpack(value)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise BadInputError(f"Input {name!r} cannot be read by DLPack: {error}") from error

    def _make_contiguous(self, value: Any, name: str) -> Any:
        if value.size and value.data.device_id != self._device_index:
            raise BadInputError(
                f"Input {name!r} is on GPU {value.data.device_id}, but this model was loaded on "
                f"GPU {self._device_index}."
            )
        # The one place where running may compile: CuPy builds its copy kernel on first use.
        return value if value.flags.c_contiguous else self._arrays.ascontiguousarray(value)

    def _wrong_names(self, feed: object) -> BadInputError:
        if not isinstance(feed, Mapping):
            return self.refusal(f"Inputs must be a dict by name, not a {type(feed).__name__}.")
        names = [tensor.name for tensor in self._manifest.inputs]
        faults = [f"Input {name!r} is missing." for name in names if name not in feed]
        faults += [f"There is no input {name!r}." for name in feed if name not in names]
        return self.refusal(brief(" ".join(faults)))


def _numeric_type(tensor: TensorSpec) -> np.dtype | None:
    return np.dtype(tensor.dtype) if tensor.is_numeric and tensor.dtype else None


def _describe_tensor(tensor: TensorSpec) -> str:
    shape = "" if tensor.shape is None else f" {list(tensor.shape)}"
    return f"{tensor.name!r} as {tensor.dtype if tensor.is_numeric else tensor.type}{shape}"
