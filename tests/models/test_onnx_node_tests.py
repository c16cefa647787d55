"""The ONNX project's own test of each operator, where ONNX Runtime runs it."""

import warnings
from functools import cache

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

from gputune_flow.graph.lowering import lower
from gputune_flow.graph.ops import TRANSLATIONS
from gputune_flow.source import load_source
from tests.graph.builder import assert_close
from tests.graph.interpreter import interpret, plain_session
from tests.graph.random_graphs import REJECTIONS
from tests.models.bundles import assert_bundle_is_right, extract_all

pytestmark = pytest.mark.extended

NEWEST_IR_THAT_RUNS = 11
OPSETS_THAT_RUN = (7, 25)
WITH_NO_CASE_THAT_IS_LOWERED = {
    *("Cast", "ConstantOfShape", "Einsum", "LayerNormalization", "Range", "ReduceLogSumExp"),
    *("GRU", "SimplifiedLayerNormalization", *(name for name in TRANSLATIONS if "." in name)),
}


@cache
def all_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases(None)


def runnable_cases(op_type, folder, fixed_from=None):
    """A file and its feeds for each. The inputs from number `fixed_from` on become constants."""
    for case in all_cases():
        graph = case.model.graph
        arrays = case.data_sets[0][0]
        is_numeric = all(isinstance(each, np.ndarray | np.generic) for each in arrays)
        if [node.op_type for node in graph.node] != [op_type] or not is_numeric:
            continue
        model = onnx.ModelProto.FromString(case.model.SerializeToString())
        model.ir_version = min(model.ir_version, NEWEST_IR_THAT_RUNS)
        model.opset_import[0].version = np.clip(model.opset_import[0].version, *OPSETS_THAT_RUN)
        feeds = {each.name: np.asarray(x) for each, x in zip(graph.input, arrays, strict=True)}
        for each in list(model.graph.input)[fixed_from or len(feeds) :]:
            model.graph.initializer.append(numpy_helper.from_array(feeds.pop(each.name), each.name))
            model.graph.input.remove(each)
        try:
            plain_session(model).run(None, feeds)
        except (*REJECTIONS, RuntimeError):
            continue
        path = folder / f"{case.name}_{fixed_from}.onnx"
        onnx.save(model, path)
        yield path, feeds


@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose", "Gemm", "MatMul"])
def test_products_are_right_on_the_cpu_target(tmp_path, op_type):
    cases = dict(runnable_cases(op_type, tmp_path))
    assert len(cases) >= 3
    for feeds, extracted in zip(cases.values(), extract_all(cases), strict=True):
        assert_bundle_is_right(extracted, feeds)


def test_every_translated_operator_is_lowered_right(tmp_path):
    lowered = set()
    for op_type in TRANSLATIONS:
        for path, feeds in runnable_cases(op_type, tmp_path, fixed_from=1):
            program = lower(load_source(str(path)).variants[0].model, "cpu", "fp32")
            if not program.fallback_nodes and all(tensor.pointer for tensor in program.outputs):
                truths = plain_session(path).run(None, feeds)
                assert_close(interpret(program, feeds), truths, 1e-5, path.name)
                lowered.add(op_type)
    assert TRANSLATIONS.keys() - lowered == WITH_NO_CASE_THAT_IS_LOWERED
