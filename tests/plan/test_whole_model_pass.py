import time

import pytest

from gputune_flow.bundle.memory_blobs import MemoryBlobs
from gputune_flow.devices.device import open_device
from gputune_flow.kernels.catalog import default_config
from gputune_flow.measure.compile_pool import CompilePool
from gputune_flow.plan import kernel_library as kernels
from gputune_flow.plan.live_model import LiveModel
from gputune_flow.plan.whole_model_pass import whole_model_pass
from gputune_flow.runtime.device_assets import DeviceAssets
from gputune_flow.workloads import Config, DeviceSpec
from tests.plan.handicaps import handicapped_kernel
from tests.runtime.building import LAYER_WEIGHTS, LAYERS, extract_from, layers_feed, save_model

SPEC = DeviceSpec("cpu")


def count_launches(model, configs):
    """Stands in for the clock, so that the pass's decisions do not depend on this machine."""
    kernels = (model.library.request(x, configs[key]) for key, x in model.workloads.items())
    launches = sum(len(kernel.launches) for kernel in kernels)
    return lambda: float(launches)


@pytest.fixture
def run_pass(tmp_path, monkeypatch):
    """Takes each task's extra knobs, best first. Gives the chosen extras, and the result."""
    monkeypatch.setattr(kernels, "make_kernel", handicapped_kernel)
    monkeypatch.setattr(LiveModel, "timer", count_launches)
    extracted = extract_from(save_model(tmp_path / "m.onnx", LAYERS, LAYER_WEIGHTS))
    device = open_device(SPEC).info
    defaults = {x.workload.key: default_config(x.workload, device) for x in extracted.tasks}

    def run(*extras, seconds=600):
        rankings = {
            key: [(Config.of(config.template, config.knobs | each), 1e-6) for each in ranked]
            for (key, config), ranked in zip(defaults.items(), extras, strict=True)
        }
        start = {key: ranked[0][0] for key, ranked in rankings.items()}
        with CompilePool("cpu", device.architecture) as pool:
            library = kernels.KernelLibrary(device, pool, MemoryBlobs())
            shared = (library, DeviceAssets(open_device(SPEC), library.blobs))
            model = LiveModel(extracted.buckets[0], *shared, start, SPEC, "fp32", layers_feed(1))
            model.overlaps = (0, 1, 2)
            result = whole_model_pass(model, start, start, rankings, time.monotonic() + seconds)
        chosen = [
            dict(set(result.configs[key].settings) - set(config.settings))
            for key, config in defaults.items()
        ]
        return chosen, result

    return run


def test_only_a_runner_up_that_wins_in_the_model_is_kept(run_pass):
    winner = {"scratch": 1 << 20}  # for which the arena has to grow
    chosen, result = run_pass([{"slow": 1}, {"slow": 2}, winner], [{}, {"slow": 1}])
    assert chosen == [winner, {}]
    assert result.trials == 3
    assert result.after_seconds < result.before_seconds


def test_overlap_is_tried_on_all_tasks_at_once(run_pass, monkeypatch):
    monkeypatch.setattr("gputune_flow.plan.whole_model_pass.PATIENCE", 0)  # no drawn changes
    chosen, result = run_pass([{"overlap": 0}], [{"overlap": 0}])
    assert chosen == [{"overlap": 1}] * 2
    assert result.trials == 2


def test_a_rival_that_wins_only_with_another_overlap_is_drawn(run_pass, monkeypatch):
    def seconds(model, configs):
        knobs = [config.knobs for config in configs.values()]
        return lambda: 1.0 if any(x.get("slow") and x["overlap"] == 2 for x in knobs) else 2.0

    monkeypatch.setattr(LiveModel, "timer", seconds)
    chosen, _ = run_pass([{"overlap": 1}, {"slow": 1, "overlap": 1}], [{}])
    assert chosen == [{"slow": 1, "overlap": 2}, {}]


def test_a_change_that_loses_a_little_is_followed_up(run_pass, monkeypatch):
    def seconds(model, configs):
        first, second = (configs[key].knobs for key in model.workloads)
        steps = (first.get("slow") == 1) + (first["overlap"] == 2) + (second.get("slow") == 1)
        return lambda: (1.0, 1.002, 1.001, 0.5)[steps] + 0.5 * (second["overlap"] != 1)

    monkeypatch.setattr(LiveModel, "timer", seconds)
    monkeypatch.setattr("gputune_flow.plan.whole_model_pass.PATIENCE", 30)
    rivals = [{"overlap": 1}, {"slow": 1, "overlap": 1}]
    chosen, _ = run_pass(rivals, rivals)
    assert chosen == [{"slow": 1, "overlap": 2}, {"slow": 1, "overlap": 1}]


def test_a_rival_that_is_wrong_or_does_not_compile_is_passed_over(run_pass):
    chosen, _ = run_pass([{}], [{"slow": 1}, {"wrong": 1}, {"broken": 1}])
    assert chosen == [{}, {"slow": 1}]


def test_with_no_time_nothing_is_tried(run_pass):
    chosen, result = run_pass([{"slow": 1}, {}], [{}], seconds=0)
    assert (chosen, result.trials, result.before_seconds) == ([{"slow": 1}, {}], 0, None)
