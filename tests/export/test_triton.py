import importlib.util
import json
import shutil
from dataclasses import replace

import pytest
from google.protobuf import text_format

from gputune_flow.export.exporting import LIBRARY_NAME, export_bundle
from gputune_flow.export.triton import config_text
from gputune_flow.ort.sessions import SessionSettings
from tests.compatibility.released import V1, on_x86
from tests.export.cases import open_export
from tests.runtime.building import assert_same, build, read_manifest, save_model


def config_of(bundle, repository):
    export = export_bundle(bundle, repository, for_triton=True)
    return (export.model.parents[1] / "config.pbtxt").read_text(), export.notes


def test_a_range_is_batched_and_other_models_stay(gputune, exported, tmp_path):
    case, other = exported("ranges"), tmp_path / "models" / "other"
    other.mkdir(parents=True)
    for _ in range(2):
        assert gputune("export", case.bundle, "--to", other.parent, "--triton").code == 0
    assert sorted(path.name for path in other.parent.iterdir()) == ["case", "other"]
    lines = (tmp_path / "models/case/config.pbtxt").read_text().splitlines()
    assert {"max_batch_size: 6", "dynamic_batching { }"} <= set(lines)
    assert 'input { name: "x" data_type: TYPE_FP32 dims: [64] }' in lines
    feed, outputs = case.runs[0]
    assert_same(open_export(tmp_path / "models/case/1").run(None, feed), outputs)


@pytest.mark.parametrize("name", ["any shape", "an empty input"])
def test_sizes_with_gaps_or_of_one_input_are_not_batched(exported, tmp_path, name):
    text, _ = config_of(exported(name).bundle, tmp_path)
    assert ("max_batch_size: 0" in text, "dynamic_batching" in text) == (True, False)
    assert "-1, " in text


def test_rows_that_affect_each_other_are_not_batched(tmp_path):
    text = "g (float[n, 8] x) => (float[n, 8] y) { y = Softmax<axis = 0>(x) }"
    bundle = build(save_model(tmp_path / "m.onnx", text), tmp_path / "b", dim=("n=1..3",))
    config, (note,) = config_of(bundle, tmp_path / "models")
    assert ("max_batch_size: 0" in config, "rows affect each other" in note) == (True, True)


def test_what_triton_has_no_type_for_is_refused(gputune, exported):
    bundle = exported("strings, sequences and maps").bundle
    ended = gputune("export", bundle, "--to", "models", "--triton")
    assert (ended.code, "'both', which is a seq(tensor(float))" in ended.err) == (2, True)


@on_x86
@pytest.mark.parametrize(("report", "instances"), [("shapes", 4), ("segment", 1)])
def test_instances_come_from_this_models_stream_sweep(tmp_path, report, instances):
    stored = json.loads((V1 / f"reports/{report}.json").read_text())
    for shape in stored["shapes"]:
        shape["throughput"] = [
            {"streams": streams, "tuned": {"mean": rate, "deviation": 1}}
            for streams, rate in {1: 100, 4: 300, 8: 250}.items()
        ]
    (tmp_path / "report.json").write_text(json.dumps(stored))
    shutil.copy(V1 / "bundles/shapes.gputune", tmp_path / "model.gputune")
    text, _ = config_of(tmp_path / "model.gputune", tmp_path / "models")
    assert f"instance_group {{ count: {instances} kind: KIND_CPU }}" in text


@pytest.mark.extended
def test_the_config_fits_tritons_own_schema(exported, unpacked):
    path = unpacked("tritonclient") / "tritonclient/grpc/model_config_pb2.py"
    spec = importlib.util.spec_from_file_location("model_config_pb2", path)
    spec.loader.exec_module(schema := importlib.util.module_from_spec(spec))
    manifest = read_manifest(exported("ranges").bundle)
    types = ["bool", "uint8", "int64", "float16", "bfloat16", "float", "double", "string"]
    inputs = [
        replace(manifest.inputs[0], name=f'a "{x}" }}\\\né', type=f"tensor({x})", shape=("n",))
        for x in types
    ]
    settings = SessionSettings("cuda", optimize=False, tf32=False)
    text = config_text(replace(manifest, inputs=inputs), LIBRARY_NAME, 6, 3, settings)
    config = text_format.Parse(text, schema.ModelConfig())
    assert [x.name for x in config.input] == [x.name for x in inputs]
    assert all(x.dims == [1] and x.HasField("reshape") for x in config.input)
    assert [x.dims for x in config.output] == [[128], [32]]
    assert (config.max_batch_size, config.HasField("dynamic_batching")) == (6, True)
    (group,) = config.instance_group
    assert (group.count, group.kind) == (3, group.KIND_GPU)
    assert config.model_operations.op_library_filename == [LIBRARY_NAME]
    (cuda,) = config.optimization.execution_accelerators.gpu_execution_accelerator
    assert (config.optimization.graph.level, dict(cuda.parameters)) == (2, {"use_tf32": "0"})
