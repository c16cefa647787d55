"""ONNX Runtime, set up in one way and ready to be timed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gputune_flow.devices.device import Device, Memory
from gputune_flow.evaluation.accuracy.rules import Sample, Values
from gputune_flow.evaluation.timing.interleaving import Inference, in_turn
from gputune_flow.ort.sessions import SessionError, SessionSettings, make_session
from gputune_flow.workloads import DeviceSpec, Precision


@dataclass(frozen=True)
class Setup:
    path: Path
    precision: Precision
    rewrite: str = ""  # what was done to the original file, in words
    bound: bool = True
    cuda_graph: bool = False
    prefer_nhwc: bool = False
    guess_convs: bool = False  # it searches again whenever a conv's shape changes
    optimize: bool = True
    dimensions: tuple[tuple[str, int], ...] = ()
    tensorrt_cache: Path | None = None  # set to use the TensorRT provider

    def describe(self) -> str:
        features = {
            "TensorRT provider": self.tensorrt_cache,
            self.rewrite: self.rewrite,
            "graph optimisation off": not self.optimize,
            "fixed dimensions": self.dimensions,
            "I/O binding": self.bound,
            "CUDA graph": self.cuda_graph,
            "prefer_nhwc": self.prefer_nhwc,
            "heuristic conv search": self.guess_convs,
        }
        return ", ".join(name for name, used in features.items() if used) or "default settings"


class BaselineSession:
    """Use it from the thread that made it: ONNX Runtime keeps a CUDA graph for each thread."""

    run: Inference  # on the timed samples in turn; ONNX Runtime synchronises by itself

    def __init__(
        self,
        setup: Setup,
        spec: DeviceSpec,
        device: Device,
        timed: Sequence[Sample],
        threads: int = 0,
    ) -> None:
        self.setup = setup
        self._spec, self._device = spec, device
        self._stream = device.new_stream()
        shared_stream = self._stream.handle if spec.share < 100 else None
        threads = threads or (device.info.units if spec.traits.uses_host_cores else 0)
        self._session = make_session(setup.path, _settings(setup, spec, shared_stream, threads))
        self._bindings: dict[str, tuple[Inference, dict[str, Memory], dict[str, Memory]]] = {}
        self.run = in_turn([self._inference(sample) for sample in timed])
        for sample in timed:
            self._upload(sample)
        self.infer(timed[0])  # the first run plans memory and captures the graph

    def __del__(self) -> None:
        self.__dict__.pop("run", None)
        memory = [each[1:] for each in self.__dict__.pop("_bindings", {}).values()]
        self.__dict__.pop("_session", None)  # before the stream and the memory that it uses
        memory.clear()

    def infer(self, sample: Sample) -> Values:
        """Of the sample's outputs, only the shapes are used."""
        run = self._inference(sample)
        if not self.setup.bound:
            return dict(zip(sample.outputs, _checked(run), strict=True))
        self._upload(sample)
        _checked(run)
        results = self._bindings[sample.sizes][2]
        outputs = {name: np.empty(x.shape, x.dtype) for name, x in sample.outputs.items()}
        for name, array in outputs.items():
            if array.size:
                self._stream.download(array.reshape(-1), results[name].address)
        return outputs

    def from_host(self, timed: Sequence[Sample]) -> Inference:
        """Like `run`, but from and to NumPy arrays."""
        return in_turn([partial(self.infer, sample) for sample in timed])

    def _upload(self, sample: Sample) -> None:
        for name, array in sample.inputs.items() if self.setup.bound else ():
            if array.size:
                address = self._bindings[sample.sizes][1][name].address
                self._stream.upload(address, np.ascontiguousarray(array))
        self._stream.synchronize()

    def _inference(self, sample: Sample) -> Inference:
        if not self.setup.bound:
            return partial(self._session.run, list(sample.outputs), dict(sample.inputs))
        if sample.sizes not in self._bindings:
            binding = self._session.io_binding()
            self._bindings[sample.sizes] = (
                partial(self._session.run_with_iobinding, binding),
                self._bound(sample.inputs, binding.bind_input),
                self._bound(sample.outputs, binding.bind_output),
            )
        return self._bindings[sample.sizes][0]

    def _bound(self, arrays: Values, bind: Callable[..., None]) -> dict[str, Memory]:
        memories = {name: self._device.allocate(max(x.nbytes, 1)) for name, x in arrays.items()}
        place = (self._spec.target, self._spec.index)
        for name, array in arrays.items():
            bind(name, *place, array.dtype.type, list(array.shape), memories[name].address)
        return memories


def _checked(run: Inference) -> Any:
    try:
        return run()
    except Exception as error:  # its error types share no other base
        raise SessionError(f"ONNX Runtime cannot run the model: {error}") from error


def _settings(setup: Setup, spec: DeviceSpec, stream: int | None, threads: int) -> SessionSettings:
    tensorrt = None
    if setup.tensorrt_cache:
        tensorrt = {
            "device_id": spec.index,
            "trt_fp16_enable": setup.precision == "fp16",
            "trt_cuda_graph_enable": setup.cuda_graph,
            "trt_engine_cache_enable": True,
            "trt_engine_cache_path": setup.tensorrt_cache,
        } | ({} if stream is None else {"user_compute_stream": stream})
    return SessionSettings(
        target=spec.target,
        optimize=setup.optimize,
        threads=threads,
        dimensions=setup.dimensions,
        device_index=spec.index,
        stream=stream,
        tf32=setup.precision != "fp32",
        prefer_nhwc=setup.prefer_nhwc,
        guess_convs=setup.guess_convs,
        cuda_graph=setup.cuda_graph and not tensorrt,
        tensorrt=tuple((name, str(value)) for name, value in tensorrt.items())
        if tensorrt
        else None,
    )
