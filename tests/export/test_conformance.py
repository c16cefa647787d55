"""The same cases through `load`, and through the export in plain ONNX Runtime."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from fastapi.testclient import TestClient

import gputune_flow
from gputune_flow.errors import BadInputError
from gputune_flow.export.exporting import MODEL_NAME, export_bundle
from gputune_flow.ort.sessions import SessionSettings, make_session
from gputune_flow.source import random_inputs
from gputune_flow.workloads import TARGETS as TRAITS
from tests.compatibility.released import V1, on_x86
from tests.export.cases import CASES, LOOKUPS, documented, open_export
from tests.graph.builder import TOLERANCES, assert_close
from tests.models.bundles import SETTINGS, extract_all
from tests.models.range_graphs import drawn_blocks, drawn_feed, save_blocks
from tests.models.test_valid_cases import PATHS
from tests.runtime.building import (
    TARGETS,
    assert_same,
    build,
    normal,
    save_model,
    truth,
    write_build,
)

EXACTLY = ("CUDAExecutionProvider", {"use_tf32": "0"})


def both_ways(bundle, folder, target="cpu"):
    providers = [EXACTLY] if target == "cuda" else [TRAITS[target].provider]
    return gputune_flow.load(bundle), open_export(folder, providers)


def described(model):
    return [(x.name, x.type) for x in (*model.get_inputs(), *model.get_outputs())]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", CASES)
def test_a_case_is_right_both_ways(exported, name, target):
    case = exported(name, target)
    loaded, session = both_ways(case.bundle, case.folder, target)
    assert described(session) == described(loaded)
    assert [x.shape for x in session.get_inputs()] == [x.shape for x in loaded.get_inputs()]
    assert session.get_providers() == loaded.get_providers()
    for feed, outputs in case.runs:
        assert_same(loaded.run(None, feed), outputs)
        assert_same(session.run(None, feed), outputs)


@pytest.mark.parametrize(
    ("name", "op_types"),
    [
        ("ranges", ["RunOnCpu"]),
        ("segment", ["RunOnCpu", "LpNormalization", "RunOnCpu"]),
        ("a segment for each shape", ["RunOnCpu", "Shape", "Gather", "Cast", "Less", "If"]),
    ],
)
def test_plans_share_their_nodes_where_they_can(exported, name, op_types):
    model = onnx.load(exported(name).folder / MODEL_NAME, load_external_data=False)
    assert [node.op_type for node in model.graph.node] == op_types


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", ["ranges", "segment"])
def test_runs_overlap(exported, name, target):
    case = exported(name, target)
    _, session = both_ways(case.bundle, case.folder, target)
    runs = case.runs * 100
    with ThreadPoolExecutor(4) as threads:
        results = threads.map(lambda run: session.run(None, run[0]), runs)
        assert_same(list(results), [outputs for _, outputs in runs])


@pytest.mark.parametrize("name", ["segment", "only a segment", "a segment for each shape"])
@pytest.mark.parametrize("rows", [0, 7])
def test_a_size_out_of_range_is_told_what_the_bundle_takes(exported, name, rows):
    case = exported(name)
    cause = rf"no plan for 'x' of shape \[{rows}, 16\]\. This bundle takes 'x' as float32"
    for model in both_ways(case.bundle, case.folder):
        with pytest.raises(Exception, match=cause):
            model.run(None, {"x": normal(rows, 16)})
        assert_same(model.run(None, case.runs[0][0]), case.runs[0][1])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("name", "wrong"), [*((name, 999999) for name in LOOKUPS), ("lookups around a segment", 16)]
)
def test_an_index_out_of_range_fails_that_run_only(exported, name, wrong, target):
    case = exported(name, target)
    loaded, session = both_ways(case.bundle, case.folder, target)
    feed, outputs = case.runs[0]
    bad = {"ids": np.append(feed["ids"][1:], wrong)}
    with pytest.raises(BadInputError, match="out of range at the node") as refusal:
        loaded.run(None, bad)

    def take_turns(_):
        with pytest.raises(Exception, match=f"INVALID_ARGUMENT.*{re.escape(str(refusal.value))}"):
            session.run(None, bad)
        assert_same(session.run(None, feed), outputs)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(take_turns, range(100)))


def test_inputs_must_agree_on_a_dimension(exported):
    with pytest.raises(Exception, match=r"INVALID_ARGUMENT.*with batch=1\.\.6"):
        open_export(exported("ranges").folder).run(
            None, {"x": normal(2, 64), "shift": normal(3, 128)}
        )


def test_metadata_and_odd_names_are_kept(tmp_path):
    source = save_model(tmp_path / "m.onnx", "net (float[n] x) => (float[n] y) { y = Tanh(x) }")
    model = onnx.load(source)
    model.graph.input[0].name = model.graph.node[0].input[0] = "gputune/0/weights"
    model.graph.output[0].name = model.graph.node[0].output[0] = '%s%n "größe"\n'
    model.producer_name, model.domain, model.model_version = "maker", "org.example", 7
    model.doc_string, model.graph.doc_string = "about the model", "about the graph"
    onnx.helper.set_model_props(model, {"labels": '{"0": "café"}'})
    onnx.save(model, source)
    bundle = build(source, tmp_path / "m.gputune", dim=("n=1..2",))
    export_bundle(bundle, tmp_path / "export")
    original = make_session(source, SessionSettings())
    for served in both_ways(bundle.read_bytes(), tmp_path / "export"):
        assert described(served) == described(original)
        assert [x.shape for x in served.get_outputs()] == [["n"]]
        for field in vars(gputune_flow.load(bundle).get_modelmeta()):
            assert getattr(served.get_modelmeta(), field) == getattr(
                original.get_modelmeta(), field
            )


@pytest.mark.parametrize(("end", "cause"), [(0, "is not a bundle"), (-9, "damaged or truncated")])
def test_bad_bytes_are_refused_without_being_printed(exported, end, cause):
    with pytest.raises(BadInputError, match=f"<bytes> (is )?{cause}"):
        gputune_flow.load(memoryview(exported("ranges").bundle.read_bytes())[:end])


def test_the_documented_web_service(exported, tmp_path, monkeypatch):
    case, service = exported("ranges"), {}
    (tmp_path / "out").symlink_to(case.bundle.parent)
    monkeypatch.chdir(tmp_path)
    exec(documented("python", "FastAPI"), service)
    client = TestClient(service["app"])
    feed, outputs = case.runs[2]
    answer = client.post("/predict", json={name: x.tolist() for name, x in feed.items()})
    assert_same([np.float32(answer.json()[name]) for name in ("hidden", "y")], outputs)
    refusal = client.post("/predict", json={"x": [[1]], "shift": [[1]]})
    assert (refusal.status_code, "This bundle takes" in refusal.text) == (422, True)


SERVE = """
import importlib.util, numpy, onnxruntime
assert not any(map(importlib.util.find_spec, ["gputune_flow", "onnx", "pydantic"]))
options = onnxruntime.SessionOptions()
options.register_custom_ops_library("./moved/libgputune.so")
session = onnxruntime.InferenceSession("moved/model.onnx", options)
numpy.save("y.npy", session.run(None, {"x": numpy.load("x.npy")})[0])
"""


@on_x86
@pytest.mark.extended
def test_only_onnx_runtime_and_numpy_are_needed(tmp_path):
    here, python = {"cwd": tmp_path, "check": True}, tmp_path / "venv/bin/python"
    subprocess.run(["uv", "venv", "-q", "-p", sys.executable, "venv"], **here)
    subprocess.run(["uv", "pip", "install", "-q", "-p", python, "onnxruntime", "numpy"], **here)
    export_bundle(V1 / "bundles/segment.gputune", tmp_path / "export")
    (tmp_path / "export").rename(tmp_path / "moved")
    np.save(tmp_path / "x.npy", x := normal(1, 64))
    subprocess.run([python, "-c", SERVE], env={"PATH": "", "TMPDIR": "/nowhere"}, **here)
    assert_same([np.load(tmp_path / "y.npy")], truth(V1 / "segment.onnx", {"x": x}))


def assert_export_is_right(extracted, feeds, folder):
    bundle = write_build(extracted, folder / "model.gputune")
    export_bundle(bundle, folder / "export")
    loaded, session = both_ways(bundle, folder / "export", extracted.target)
    for feed in feeds:
        outputs, tolerance = session.run(None, feed), TOLERANCES[extracted.precision]
        assert_close(outputs, truth(extracted.source.path, feed), tolerance, "the truth")
        assert_close(outputs, loaded.run(None, feed), tolerance, "load")


@pytest.mark.extended
@pytest.mark.parametrize("setting", SETTINGS)
def test_the_models_that_break_compilers(tmp_path, setting):
    for extracted in extract_all(PATHS, *setting):
        assert_export_is_right(extracted, [random_inputs(extracted.source.variants[0])], tmp_path)


@pytest.mark.extended
@pytest.mark.parametrize("setting", SETTINGS[:2])
@pytest.mark.parametrize("seed", range(8))
def test_drawn_graphs_at_drawn_sizes(tmp_path, setting, seed):
    family, names = drawn_blocks(seed)
    path, dim = save_blocks(tmp_path / "model.onnx", family, names)
    (extracted,) = extract_all([path], *setting, dim=dim)
    assert_export_is_right(extracted, [drawn_feed(family, each) for each in range(12)], tmp_path)
