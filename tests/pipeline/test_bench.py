import numpy as np
import pytest

from gputune_flow.bundle.archive import open_bundle, write_bundle
from gputune_flow.bundle.checks import read_checks
from gputune_flow.devices.device import open_device
from gputune_flow.errors import BadInputError
from gputune_flow.evaluation.accuracy.stored_checks import verify
from gputune_flow.evaluation.timing.two_bundles import time_beside
from gputune_flow.kernels.catalog import default_config, templates_for
from gputune_flow.kernels.template import row
from gputune_flow.pipeline.bench import bench
from gputune_flow.pipeline.build import assemble, with_checks
from gputune_flow.workloads import Config, DeviceSpec
from tests.evaluation.short_timing import shorten_timing
from tests.runtime.building import (
    LAYER_WEIGHTS,
    LAYERS,
    TARGETS,
    extract_from,
    layers_feed,
    save_model,
    write_build,
)


@pytest.fixture(autouse=True)
def _short_timing(monkeypatch):
    shorten_timing(monkeypatch)


@pytest.fixture
def layers(tmp_path):
    return save_model(tmp_path / "layers.onnx", LAYERS, LAYER_WEIGHTS)


def other_config(workload, device):
    default = default_config(workload, device)
    space = templates_for(workload, device)[0].space(workload, device)
    ends = (Config.of(default.template, row(space, index)) for index in (0, -1))
    return next(config for config in ends if config != default)


@pytest.mark.parametrize("target", TARGETS)
def test_bench_with_streams_and_a_profile(layers, tmp_path, target):
    extracted = extract_from(layers, target, dim=("batch=16",))
    workload, device = extracted.tasks[0].workload, open_device(DeviceSpec(target)).info
    configs = {workload.key: other_config(workload, device)}
    bundle = write_build(extracted, tmp_path / "model.gputune", configs)
    report = bench(bundle, streams=(1, 2), profile=True)
    (shape,) = report.shapes
    assert report.speedup == pytest.approx(shape.baseline.median_ms / shape.tuned.median_ms)
    assert shape.untuned and all(x.untuned_us and x.gflops > 0 for x in shape.profile)
    assert all(x.floor_us > 0 for x in (*shape.profile, *report.tasks))
    assert [each.streams for each in shape.throughput] == [1, 2]
    assert all(each.tuned.mean > 0 and each.baseline.mean > 0 for each in shape.throughput)
    assert report.resources.weight_bytes >= 4 * (64 * 128 + 128 * 32)
    assert {"device", "libraries", "modules", "first inference"} <= report.startup.seconds.keys()


def test_bench_when_the_source_moved_changed_or_is_gone(layers, tmp_path):
    bundle = write_build(extract_from(layers, dim=("batch=1,2",)), tmp_path / "model.gputune")
    moved = layers.rename(tmp_path / "moved.onnx")
    alone = bench(bundle)
    assert (alone.verdict, alone.baseline) == (None, None)
    assert alone.tuned.median_ms > 0 and "--model" in alone.warnings[0]

    np.savez(tmp_path / "samples.npz", **layers_feed(4))
    beside = bench(bundle, model=str(moved), inputs=[str(tmp_path / "samples.npz")])
    assert [(x.accuracy.samples, bool(x.baseline)) for x in beside.shapes] == [(4, True), (2, True)]

    save_model(layers, LAYERS, LAYER_WEIGHTS, seed=9)
    assert "checksums differ" in bench(bundle).warnings[0]
    with pytest.raises(BadInputError, match="checksums differ"):
        bench(bundle, model=str(layers))


def test_verify_needs_no_source_and_finds_wrong_outputs(layers, tmp_path):
    extracted = extract_from(layers)
    other = extract_from(save_model(tmp_path / "other.onnx", LAYERS, LAYER_WEIGHTS, seed=7))
    good = write_build(extracted, tmp_path / "good")
    bad = tmp_path / "bad"
    with open_bundle(good) as opened:
        write_bundle(with_checks(assemble(other, DeviceSpec("cpu"), {}), read_checks(opened)), bad)
    layers.unlink()
    assert [result.correct for result in verify(good).values()] == [True]
    assert [result.correct for result in verify(bad).values()] == [False]
    assert (bench(bad).verdict, bench(bad).tuned) == ("incorrect", None)


def test_a_bundle_without_a_check_cannot_pass_for_verified(layers, tmp_path):
    write_bundle(assemble(extract_from(layers), DeviceSpec("cpu"), {}), tmp_path / "unchecked")
    with pytest.raises(BadInputError, match="no input to check"):
        verify(tmp_path / "unchecked")


def test_one_bundle_is_timed_beside_another_on_the_shapes_they_share(layers, tmp_path):
    light = write_build(extract_from(layers, dim=("batch=1,32",)), tmp_path / "light")
    wide = LAYERS.replace(
        "hidden = Relu(shifted)", "up = MatMul(shifted, a) hidden = MatMul(up, b)"
    )
    weights = LAYER_WEIGHTS | {"a": (128, 16384), "b": (16384, 128)}
    heavy_model = save_model(tmp_path / "heavy.onnx", wide, weights)
    heavy = write_build(extract_from(heavy_model, dim=("batch=32",)), tmp_path / "heavy")
    ratios = time_beside(light, heavy, DeviceSpec("cpu"))
    assert list(ratios) == ["x=32x64 shift=32x128"]
    assert all(ratio.value > 1 for ratio in ratios.values())
