"""What the flow decides before it sends any work."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from prefect.logging import disable_run_logger

from gputune_flow.errors import BadInputError
from gputune_flow.options import DeviceOptions, ModelOptions, TuningOptions
from gputune_flow.orchestration.fleet.slots import Slot
from gputune_flow.orchestration.flows import model_flow
from gputune_flow.orchestration.flows.run_context import RunContext, in_context
from tests.orchestration.test_device_group import TASKS, Scripted


def test_a_card_without_the_precision_is_refused_before_it_tunes(monkeypatch, empty_home):
    monkeypatch.setattr(model_flow, "progress_bar", lambda _: nullcontext(lambda *_: None))
    monkeypatch.setattr(model_flow, "as_task", lambda _, work: work())
    monkeypatch.setattr(model_flow, "publish", lambda outcome: outcome)
    monkeypatch.setattr(model_flow, "_tasks_of", lambda _: TASKS)
    cards, dispatch = {"A100": "sm_80", "L4": "sm_89"}, Scripted()
    dispatch.slots = lambda: [
        Slot(name=name, target="cuda", kind=name, architecture=each) for name, each in cards.items()
    ]
    model = ModelOptions(model="net.onnx", precision="fp8")
    options = {"model": model, "tuning": TuningOptions(), "devices": DeviceOptions()}
    job = SimpleNamespace(name="net", release=None, out="", **options)
    refusal = pytest.raises(BadInputError, match=r"needs a GPU that has the type.*A100\.")
    with in_context(RunContext()) as context, disable_run_logger(), refusal:
        model_flow._run(job, dispatch)
    assert [order.slot.name for order in dispatch.done + dispatch.builds] == ["L4", "L4"]
    assert sorted(each.status for each in context.outcomes) == ["built", "failed"]
