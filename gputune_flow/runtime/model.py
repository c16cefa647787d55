"""The Python interface: `load` a bundle, and `run` it like an ONNX Runtime session."""

import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gputune_flow.bundle.archive import BundleSource
from gputune_flow.bundle.manifest import ModelMetadata, TensorSpec
from gputune_flow.errors import BadInputError, GputuneError
from gputune_flow.runtime.bound_plan import BoundPlan
from gputune_flow.runtime.engine import Engine, load_engine
from gputune_flow.runtime.feeds import FeedReader
from gputune_flow.runtime.segment import SegmentError
from gputune_flow.runtime.stream_pool import Plans, StreamPool
from gputune_flow.workloads import TARGETS


@dataclass(frozen=True)
class Argument:
    """An input or output. A dimension that varies is a name, or None."""

    name: str
    type: str
    shape: list[int | str | None]


class Model:
    """A loaded bundle. Any number of threads may call `run`; each call takes one stream."""

    def __init__(self, engine: Engine) -> None:
        self._manifest = manifest = engine.manifest
        self._current_device = engine.device.current
        self._allocate_on_host = engine.device.allocate_on_host
        self._feeds = FeedReader(manifest, engine.device.arrays, engine.spec.index)
        self._all_outputs = tuple(range(len(manifest.outputs)))
        self._output_positions = {each.name: at for at, each in enumerate(manifest.outputs)}
        self._streams = StreamPool(engine.streams)
        self._latest_plan = 0
        self._other_shape_runs = Counter[int]()  # by thread, so that no lock is needed

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: None = None,
    ) -> list[Any]:
        """The named outputs, or all of them, as new arrays that are ready to use.

        They are CuPy arrays if any input is on the GPU, and NumPy arrays otherwise.
        """
        if run_options is not None:
            raise BadInputError("A bundle takes no run options.")
        if self._streams.refusal:
            raise GputuneError(self._streams.refusal)
        wanted = self._positions(output_names) if output_names else self._all_outputs
        with self._current_device():
            return self._streams.lend(self._run_on, input_feed, wanted)

    def pinned_array(self, shape: Sequence[int], dtype: DTypeLike) -> np.ndarray:
        """An unfilled NumPy array that `run` sends to the GPU with no copy on the host."""
        try:
            like = np.broadcast_to(np.empty((), dtype), shape)
        except (TypeError, ValueError) as error:
            raise BadInputError(f"No array has shape {shape} and type {dtype}: {error}") from error
        if like.dtype.hasobject:
            raise BadInputError(f"Only numbers can be pinned, not {like.dtype}.")
        with self._current_device():
            return np.ndarray(like.shape, like.dtype, self._allocate_on_host(like.nbytes).array)

    def get_inputs(self) -> list[Argument]:
        return [_argument(tensor) for tensor in self._manifest.inputs]

    def get_outputs(self) -> list[Argument]:
        return [_argument(tensor) for tensor in self._manifest.outputs]

    def get_modelmeta(self) -> ModelMetadata:
        return deepcopy(self._manifest.about)

    def get_providers(self) -> list[str]:
        """Those that an ONNX Runtime session on the same device has."""
        own = TARGETS[self._manifest.device.target]
        return list(dict.fromkeys((own.provider, TARGETS["cpu"].provider)))

    @property
    def dims(self) -> dict[str, range | tuple[int, ...]]:
        """For each of the model's open dimensions, the sizes that this bundle takes."""
        return self._manifest.dims

    @property
    def other_shape_runs(self) -> int:
        """How many calls had no plan for their shapes, and ran in ONNX Runtime (--any-shape)."""
        return self._other_shape_runs.total()

    def _run_on(self, plans: Plans, feed: Mapping[str, Any], wanted: tuple[int, ...]) -> list[Any]:
        guess = self._latest_plan
        started = plans[guess].start_early(feed) if wanted is self._all_outputs else None
        sizing, inputs, on_device = self._feeds.read(feed)
        self._latest_plan = at = sizing.plan
        if sizing is self._feeds.other_shapes:
            return self._run_other_shape(plans[at], inputs, wanted, on_device)
        # An array that was reshaped in place may need another plan than the one that has started.
        return plans[at].run(inputs, sizing, wanted, on_device, started if at == guess else None)

    def _run_other_shape(
        self, plan: BoundPlan, inputs: list[Any], wanted: tuple[int, ...], on_device: bool
    ) -> list[Any]:
        try:
            outputs = plan.run(inputs, self._feeds.other_shapes, wanted, on_device)
        except SegmentError as error:
            cause = f"The original model cannot run {self._feeds.describe(inputs)}. {error}\n"
            raise self._feeds.refusal(cause) from error
        self._other_shape_runs[threading.get_ident()] += 1
        return outputs

    def _positions(self, names: Sequence[str]) -> tuple[int, ...]:
        if isinstance(names, str):
            raise BadInputError(f"Output names must be a list, such as [{names!r}].")
        try:
            return tuple(self._output_positions[name] for name in names)
        except KeyError as error:
            gives = ", ".join(map(repr, self._output_positions))
            raise BadInputError(f"There is no output {error}. This bundle gives {gives}.") from None


def load(
    path: BundleSource,
    device: int = 0,
    *,
    streams: int = 1,
    gpu_share: int | None = None,
) -> Model:
    """Load a bundle from its path or its bytes. It holds native code: load only what you trust.

    `device` is the GPU's CUDA ordinal. `streams` is how many calls of `run` can overlap.
    `gpu_share` is a percentage of the GPU's SMs; by default, the one that the bundle was built for.
    """
    return Model(load_engine(path, device, streams, gpu_share))


def _argument(tensor: TensorSpec) -> Argument:
    shape = [size if isinstance(size, int | str) else None for size in tensor.shape or ()]
    return Argument(tensor.name, tensor.type, shape)
