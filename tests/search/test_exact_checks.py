"""A kernel for codes is checked alone, even in a build with no search."""

from types import SimpleNamespace

import pytest

from gputune_flow.devices.device import open_device
from gputune_flow.kernels.template import row
from gputune_flow.pipeline.build_run import run_build
from gputune_flow.search import exact_checks
from gputune_flow.search.results import Results
from gputune_flow.workloads import DeviceSpec, Task
from tests.kernels.code_samples import SAMPLES
from tests.measure.faults import inject
from tests.models.test_quantized_models import saved
from tests.runtime.building import extract_from

pytestmark = [pytest.mark.usefixtures("empty_store"), pytest.mark.extended]


@pytest.mark.parametrize("target", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_product_whose_defaults_are_wrong_goes_to_onnx_runtime(monkeypatch, tmp_path, target):
    inject(monkeypatch, lambda workload, _: workload.kind == "matmul" and "wrong_result")
    options = {"dim": ["n=1", "h=5"], "benchmark": False, "target": target}
    extracted = extract_from(saved("matmul of integers", tmp_path), **options)
    report = run_build(extracted, DeviceSpec(target), None, [], tmp_path)
    reasons = {node.op_type: node.reason for node in report.fallback_nodes}
    assert report.bundle and "wrong result" in reasons["MatMulInteger"]


def test_the_next_template_stands_in_and_nothing_is_checked_twice(monkeypatch):
    spec, tasks, tried = DeviceSpec("cpu"), [Task(SAMPLES["deep"])], []
    workload, device = tasks[0].workload, open_device(spec).info
    (template,) = exact_checks.templates_for(workload, device)
    knobs = [row(template.space(workload, device), index) for index in range(3)]
    rivals = [SimpleNamespace(NAME=template.NAME, default=lambda *_, x=x: x) for x in knobs]
    monkeypatch.setattr(exact_checks, "templates_for", lambda *_: rivals)

    def failure_of(candidate, config):
        tried.extend([config.knobs] * (candidate == workload))
        return config.knobs == knobs[0] and "fault"

    inject(monkeypatch, failure_of)
    for results in (Results(device), Results(device)):
        exact_checks.check_untried_codes(tasks, spec, results)
        assert tried == knobs[:2]
        assert results.best_configs(tasks)[workload.key].knobs == knobs[1]
        assert results.basis(tasks) == Results(device).basis(tasks)
