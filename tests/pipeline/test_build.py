import zipfile

import numpy as np
import onnx
import pytest

import gputune_flow
from gputune_flow.devices.device import open_device
from gputune_flow.kernels.catalog import templates_for
from gputune_flow.kernels.template import row
from gputune_flow.pipeline.build import assemble
from gputune_flow.runtime.engine import Engine
from gputune_flow.runtime.model import Model
from gputune_flow.workloads import Config, DeviceSpec
from tests.runtime.building import (
    LAYER_WEIGHTS,
    LAYERS,
    assert_same,
    build,
    extract_from,
    layers_feed,
    normal,
    read_manifest,
    save_model,
    truth,
    write_build,
)

SPEC = DeviceSpec("cpu")


def test_shapes_share_the_weights_of_kernels_and_segments(tmp_path):
    text = """both (float[batch, 8, 1, 3, 3, 3] x) => (float[batch, 64] y) {
        volume = Conv(x, filters)
        flat = Flatten(volume)
        y = MatMul(flat, matrix)
    }"""
    source = save_model(
        tmp_path / "m.onnx", text, {"filters": (32, 8, 1, 3, 3, 3), "matrix": (32, 64)}
    )
    bundle = build(source, tmp_path / "m.gputune", dim=("batch=32,64",))
    small, large = read_manifest(bundle).plans
    assert len(small.weights) == len(small.segments[0].model.tensors) == 1
    assert small.weights == large.weights
    assert small.segments[0].model.tensors == large.segments[0].model.tensors
    with zipfile.ZipFile(bundle) as archive:
        assert len(set(archive.namelist())) == len(archive.namelist())
    model = gputune_flow.load(bundle)
    for feed in ({"x": normal(batch, 8, 1, 3, 3, 3)} for batch in (32, 64)):
        assert_same(model.run(None, feed), truth(source, feed))


def test_given_configs_are_used_and_equal_builds_give_equal_files(tmp_path):
    source = save_model(tmp_path / "m.onnx", LAYERS, LAYER_WEIGHTS)
    extracted = extract_from(source)
    workload, device = extracted.tasks[0].workload, open_device(SPEC).info
    template = templates_for(workload, device)[0]
    configs = {workload.key: Config.of(template.NAME, row(template.space(workload, device), -1))}
    manifest = read_manifest(write_build(extracted, tmp_path / "a", configs))
    write_build(extract_from(source), tmp_path / "b", configs)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert manifest.tasks[workload.key].config == configs[workload.key]
    assert (manifest.source.location, manifest.source.sha256) == (
        str(source),
        extracted.source.sha256,
    )
    in_memory = Model(Engine(assemble(extracted, SPEC, configs), SPEC))
    assert_same(in_memory.run(None, layers_feed(1)), truth(source, layers_feed(1)))


@pytest.mark.extended
def test_a_model_over_2_gb(tmp_path):
    rows, width = 2**19 + 2**15, 1024
    text = f"""lookup (int64[batch] at) => (float[batch, {width}] y) {{
        found = Gather(table, at)
        y = Neg(found)
    }}"""
    source = save_model(tmp_path / "m.onnx", text)
    table = np.memmap(tmp_path / "table.data", np.float32, "w+", shape=(rows, width))
    table[-2:] = normal(2, width)
    table.flush()
    model = onnx.load(source)
    tensor = model.graph.initializer.add(name="table", data_type=1, dims=table.shape)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="table.data")
    onnx.save(model, source)
    bundle = build(source, tmp_path / "m.gputune", any_shape=True)
    try:
        assert 2**31 < bundle.stat().st_size < table.nbytes * 1.01
        loaded = gputune_flow.load(bundle)
        for at in (np.array([rows - 1]), np.array([0, rows - 2])):
            assert_same(loaded.run(None, {"at": at}), [-np.asarray(table[at])])
    finally:
        bundle.unlink()
