"""The truth can be wrong too: how far it moves when shaken, and what float64 says."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from gputune_flow.devices.cpu.processor import usable_threads
from gputune_flow.evaluation.accuracy.rules import Values, judge
from gputune_flow.evaluation.baseline.isolation import CallFailedError, IsolatedCalls
from gputune_flow.evaluation.case import Case
from gputune_flow.scratch import scratch_folder
from gputune_flow.source.node_runner import OrtError, PlainSession

QUANTISED_SHAKE = 1e-5
QUANTISING_OPS = ("QuantizeLinear", "DynamicQuantize", "QLinear", "MatMulNBits")  # or their starts
LAST_BIT = float(np.finfo(np.float32).eps)
_DRAWS = 2
_FLOAT64_SECONDS = 60.0


def is_quantised(graph: ir.Graph) -> bool:
    """Whether it rounds activations to steps, where a last bit can become a whole step."""
    return any(node.op_type.startswith(QUANTISING_OPS) for node in graph.all_nodes())


def with_own_noise(path: Path, cases: Sequence[Case], shake: float) -> list[Case]:
    """Each limit is at least twice the truth's error with every float constant shaken so much."""
    limits = [dict(case.limits) for case in cases]
    for seed in range(_DRAWS if any(case.limits_may_rise for case in cases) else 0):
        try:
            session = _shaken(path, shake, np.random.default_rng(seed))
            for case, own in zip(cases, limits, strict=True):
                names, truth = case.truth.output_names, case.peers_truth
                results = (session.run(dict(each.inputs)) for each in truth.samples)
                named = (dict(zip(names, each, strict=True)) for each in results)
                for output in judge(truth, named, own).outputs:
                    if output.rule == "relative_l2" and not output.problem:
                        own[output.name] = max(own[output.name], 2 * output.error)
        except OrtError:  # a shaken constant was a size or a setting
            continue
    return [replace(case, limits=own) for case, own in zip(cases, limits, strict=True)]


def in_float64(path: Path, case: Case) -> Case | None:
    """With the outputs that ONNX's reference gives in float64. None where it cannot, in time."""
    calls, samples = IsolatedCalls(), case.truth.samples
    try:
        inputs = [sample.inputs for sample in samples]
        results = calls.call(run_in_float64, path, inputs, timeout=_FLOAT64_SECONDS)
    except CallFailedError:
        return None
    finally:
        calls.close()
    exact = {}
    for sample, found in zip(samples, results, strict=True):
        outputs = dict(sample.outputs)
        for name, array in zip(sample.outputs, found, strict=True):
            if _is_float32(outputs[name]) and np.shape(array) == outputs[name].shape:
                outputs[name] = np.asarray(array, np.float32)
        exact[id(sample)] = replace(sample, outputs=outputs)
    truth = replace(case.truth, samples=list(exact.values()))
    return replace(case, truth=truth, timed=[exact[id(sample)] for sample in case.timed])


def run_in_float64(path: Path, inputs: Sequence[Values]) -> list[list[Any]]:
    from onnx.reference import ReferenceEvaluator

    model = ir.load(path)
    _change_constants(model, lambda array: array.astype(np.float64))
    for node in model.graph.all_nodes():
        if node.op_type == "Cast" and node.attributes.get_int("to") == ir.DataType.FLOAT:
            node.attributes.add(ir.AttrInt64("to", ir.DataType.DOUBLE))
    evaluator = ReferenceEvaluator(ir.to_proto(model))
    widened = (
        {k: x.astype(np.float64) if _is_float32(x) else x for k, x in y.items()} for y in inputs
    )
    return [list(evaluator.run(None, feed)) for feed in widened]


def _shaken(path: Path, shake: float, random: np.random.Generator) -> PlainSession:
    def shaken(array: np.ndarray) -> np.ndarray:
        if np.array_equal(array * 2, np.rint(array * 2)):  # an exponent, a scale or a count
            return array
        signs = random.integers(-1, 2, array.shape, np.int8)
        return np.asarray(array + array * signs * np.float32(shake), np.float32)

    model = ir.load(path)
    with np.errstate(all="ignore"):
        _change_constants(model, shaken)
    with tempfile.TemporaryDirectory(dir=scratch_folder()) as folder:
        copy = Path(folder, "shaken.onnx")
        ir.save(model, copy, external_data="shaken.data", size_threshold_bytes=1 << 16)
        return PlainSession(copy, usable_threads())


def _change_constants(model: ir.Model, change: Callable[[np.ndarray], np.ndarray]) -> None:
    for graph in (model.graph, *model.graph.subgraphs()):
        for value in graph.initializers.values():
            if value.const_value is not None and value.const_value.dtype == ir.DataType.FLOAT:
                value.const_value = ir.Tensor(change(value.const_value.numpy()), name=value.name)
        for node in graph:
            found = node.attributes.get("value") if node.op_type.startswith("Constant") else None
            if found is not None and found.value.dtype == ir.DataType.FLOAT:
                node.attributes.add(ir.AttrTensor("value", ir.Tensor(change(found.value.numpy()))))


def _is_float32(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == np.float32
