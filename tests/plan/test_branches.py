"""Plans whose independent kernels run side by side."""

import pytest

import gputune_flow
from gputune_flow.plan.planner import ORDER, SIDE_BY_SIDE
from tests.runtime.building import (
    TARGETS,
    assert_same,
    extract_from,
    normal,
    read_manifest,
    save_model,
    truth,
    write_build,
)

DIAMOND = """g (float[96, 256] x) => (float[96, 96] y, float[96, 256] root) {
    root = MatMul(x, w)
    left = Softmax(root)
    right = LogSoftmax(root)
    turned = Transpose(right)
    y = MatMul(left, turned)
}"""


@pytest.mark.parametrize("target", TARGETS)
def test_each_kernel_waits_only_for_what_it_needs(tmp_path, target):
    source = save_model(tmp_path / "m.onnx", DIAMOND, {"w": (256, 256)})
    extracted, plans = extract_from(source, target), []
    for own in ({}, {ORDER: SIDE_BY_SIDE}):
        bundle = write_build(extracted, tmp_path / "m.gputune", own=own)
        plans += read_manifest(bundle).plans
    in_turn, branching = plans
    assert in_turn.launch_order == [(), *((at,) for at in range(in_turn.launch_count - 1))]
    assert [step.after for step in branching.steps] == [(), (0,), (0,), (1, 2)]
    assert len(set(branching.launch_order)) == branching.launch_count - 1
    model = gputune_flow.load(bundle)
    for seed in range(20):
        feed = {"x": normal(96, 256, seed=seed)}
        assert_same(model.run(None, feed), truth(source, feed), 1e-3)
